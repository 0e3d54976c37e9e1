"""The runner for SQLite: a scheduler in this process, and file locks between processes."""

import fcntl
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from uuid import UUID

from django.conf import settings
from filelock import FileLock, Timeout

from events_app.envelope import Event
from events_app.store import listeners
from sessions_app.hosted.rules.status import wakes
from sessions_app.runners import job
from sessions_app.runners.base import Statistics
from sessions_app.runners.periodic import SCHEDULES, SHARED, Chores
from sessions_app.runners.scheduler import Scheduler

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.25


class EmbeddedRunner:
    """A server advances sessions while it holds the runner's lock, and keeps trying for it otherwise.

    A runner for `only` one family of sessions advances them while no server does.
    """

    def __init__(self, *, only: UUID | None = None) -> None:
        self._only = only
        self._leadership = _leadership()
        self._may_advance = False
        self._session_locks = (settings.CORREX_DATA_DIR / "sessions.lock").open("a")
        self._paused_until: dict[UUID, float] = {}
        self._scheduler, self._lock, self._is_stopping = Scheduler(), threading.Lock(), False
        # For each session that is being advanced, whether it was woken meanwhile and must run once more.
        self._again: dict[UUID, bool] = {}
        self._unsubscribe = listeners.subscribe(self._on_commit)
        self._chores = Chores((self._find_work, POLL_SECONDS), *SHARED, *([] if only else [SCHEDULES]))

    def is_healthy(self) -> bool:
        return self._chores.are_running()

    def stop(self) -> None:
        self._unsubscribe()
        with self._lock:
            self._is_stopping = True
        logger.info("Finishing the steps under way.")
        is_quiet = self._scheduler.wait_until_empty(settings.CORREX_STOP_SECONDS)
        self._chores.stop()
        # A step that is still running keeps its locks until the process ends.
        if is_quiet:
            self._session_locks.close()
            self._leadership.release(force=True)

    def _find_work(self) -> None:
        if self._only:
            self._may_advance = not _is_served()
        elif not self._may_advance:
            with suppress(Timeout):
                self._leadership.acquire(blocking=False)
                self._may_advance = True
        if self._may_advance:
            now = time.monotonic()
            paused = self._paused_until = {
                key: at for key, at in self._paused_until.copy().items() if at > now
            }
            for session_id in job.due().filter(root_id=self._only) if self._only else job.due():
                if session_id not in paused:
                    self._submit(session_id, even_if_running=False)

    def _on_commit(self, events: Sequence[Event]) -> None:
        if self._may_advance:
            by_session = defaultdict(list)
            for event in events:
                by_session[event.session_id].append(event)
            for session_id, own in by_session.items():
                if wakes(own) and self._only in (None, own[0].row.correlation_id):
                    self._submit(session_id, own, even_if_running=True)

    def _submit(self, session_id: UUID, woken_by: Sequence[Event] = (), *, even_if_running: bool) -> None:
        with self._lock:
            if session_id in self._again:
                self._again[session_id] |= even_if_running
            elif not self._is_stopping:
                self._again[session_id] = False
                self._scheduler.start(self._advance_while_woken(session_id, woken_by))

    async def _advance_while_woken(self, session_id: UUID, woken_by: Sequence[Event]) -> None:
        try:
            await self._advance(session_id, woken_by)
        finally:
            with self._lock:
                was_woken = self._again.pop(session_id)
        if was_woken:
            self._submit(session_id, even_if_running=False)

    async def _advance(self, session_id: UUID, woken_by: Sequence[Event]) -> None:
        # One byte of the file for each session, so that a server and `correx run` never both advance it.
        offset = session_id.int % (2**61 - 1)
        try:
            fcntl.lockf(self._session_locks, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
        except OSError:
            return
        try:
            if pause := await job.run(
                session_id, lambda: self._is_stopping or not self._may_advance, woken_by
            ):
                self._paused_until[session_id] = time.monotonic() + pause
        finally:
            fcntl.lockf(self._session_locks, fcntl.LOCK_UN, 1, offset)


def statistics() -> Statistics:
    return Statistics(queue_depth=job.due().exclude(status="running").count(), live_workers=int(_is_served()))


def _leadership() -> FileLock:
    return FileLock(settings.CORREX_DATA_DIR / "runner.lock", thread_local=False)


def _is_served() -> bool:
    try:
        with _leadership().acquire(blocking=False):
            return False
    except Timeout:
        return True
