"""What a runner does over and over. Each chore has a thread, so that a slow one delays no other."""

import logging
import threading
from collections.abc import Callable

from django.db import connection

from approvals_app import notifications
from approvals_app.services import expire_due
from events_app import replay
from events_app.store import DATABASE_TROUBLE, sql
from sessions_app import restricting
from sessions_app.erasure import cleanup, retention, unborn
from sessions_app.governed import upkeep
from sessions_app.hosted import cancellation
from sessions_app.tools.sandbox import journal
from sessions_app.triggers.scheduler import run_schedules

logger = logging.getLogger(__name__)

Chore = tuple[Callable[[], object], float]

# Each is safe in any number of processes at once. The number is the seconds between two runs.
SHARED: tuple[Chore, ...] = (
    (expire_due, 0.5),
    (notifications.deliver_due, 0.5),
    (cancellation.poll, 0.25),
    (restricting.follow_workflows, 1),
    (journal.recover_all, 10),
    (upkeep.close_abandoned_calls, 2),
    (upkeep.end_silent_sessions, 60),
    (cleanup.finish_due, 5),
    (unborn.remove_abandoned, 60),
    (replay.drop_erased, 5),
    (retention.enforce, 1),
)
# Not for the runner of `correx run`, which would start sessions and then leave them.
SCHEDULES: Chore = (run_schedules, 0.5)


class Chores:
    def __init__(self, *chores: Chore) -> None:
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._repeat, args=chore, name=f"correx-{chore[0].__name__}", daemon=True)
            for chore in chores
        ]
        for thread in self._threads:
            thread.start()

    def are_running(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    def stop(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join(timeout=5)
        notifications.wait_for_senders(5)

    def _repeat(self, chore: Callable[[], object], interval: float) -> None:
        is_failing = False
        while not self._stopping.is_set():
            try:
                chore()
                is_failing = False
            except Exception as error:
                if not is_failing:
                    is_fault = not isinstance(error, DATABASE_TROUBLE)
                    logger.error("%s keeps being tried: %s", chore.__name__, error, exc_info=is_fault)
                is_failing = True
                connection.close()
            sql.release_connection()
            self._stopping.wait(interval)
        connection.close()
