"""A Procrastinate worker, on a thread of its own."""

import asyncio
import logging
import threading
from concurrent.futures import Future
from contextlib import suppress
from uuid import UUID

from django.conf import settings

from sessions_app.hosted.writer import DATABASE_TROUBLE
from sessions_app.runners import job
from sessions_app.runners.cluster import jobs, worker
from sessions_app.runners.periodic import SCHEDULES, SHARED, Chores
from sessions_app.runners.scheduler import Scheduler

logger = logging.getLogger(__name__)

CONCURRENCY = 10_000
POLL_SECONDS = 0.25


class ClusterRunner:
    def __init__(self, *, concurrency: int | None = None) -> None:
        self._is_stopping = False
        self._scheduler = Scheduler()
        working = worker.work(self._advance, concurrency or CONCURRENCY, lambda: self._is_stopping)
        self._thread = threading.Thread(target=asyncio.run, args=[working], name="correx-worker", daemon=True)
        self._thread.start()
        self._chores = Chores((jobs.enqueue_due, POLL_SECONDS), *SHARED, SCHEDULES)

    def is_healthy(self) -> bool:
        return self._thread.is_alive() and self._chores.are_running()

    def stop(self) -> None:
        self._is_stopping = True
        logger.info("Finishing the steps under way.")
        self._thread.join(settings.CORREX_STOP_SECONDS)
        self._scheduler.wait_until_empty(0)
        self._chores.stop()

    async def _advance(self, session_id: UUID) -> None:
        """The job lasts as long as this does, whichever threads step the session, and it is the claim."""
        finished: Future[None] = Future()
        self._scheduler.start(self._run(session_id, finished))
        await asyncio.wrap_future(finished)

    async def _run(self, session_id: UUID, finished: Future[None]) -> None:
        try:
            if pause := await job.run(session_id, lambda: self._is_stopping):
                with suppress(*DATABASE_TROUBLE):
                    jobs.enqueue(session_id, after_seconds=pause)
        finally:
            finished.set_result(None)


class StandbyRunner:
    """Leaves sessions to the workers, and becomes one as soon as none is alive."""

    def __init__(self) -> None:
        self._own: ClusterRunner | None = None
        self._chores = Chores((self._step_in, POLL_SECONDS))

    def is_healthy(self) -> bool:
        return (self._own is None or self._own.is_healthy()) and self._chores.are_running()

    def stop(self) -> None:
        self._chores.stop()
        if self._own:
            self._own.stop()

    def _step_in(self) -> None:
        if self._own is None and not jobs.statistics().live_workers:
            self._own = ClusterRunner()
