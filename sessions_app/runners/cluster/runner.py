"""A Procrastinate worker, on a thread of its own."""

import asyncio
import logging
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from uuid import UUID

from django.conf import settings

from events_app.envelope import Event
from events_app.store import DATABASE_TROUBLE
from sessions_app.runners import job
from sessions_app.runners.cluster import jobs, worker
from sessions_app.runners.cluster.claims import Claims
from sessions_app.runners.periodic import SCHEDULES, SHARED, Chores
from sessions_app.runners.scheduler import Scheduler

logger = logging.getLogger(__name__)

CONCURRENCY = 10_000
POLL_SECONDS = 0.25


class ClusterRunner:
    def __init__(self, *, concurrency: int | None = None) -> None:
        self._is_stopping = False
        self._scheduler = Scheduler()
        self._claims = Claims(lambda *claim: self._scheduler.start(self._run_claimed(*claim)))
        # Procrastinate counts only the jobs that it fetches, so a worker with a limit claims none.
        if concurrency is None:
            jobs.own_claims.append(self._claims)
        limit = concurrency or CONCURRENCY
        working = worker.work(self._advance, limit, lambda: self._is_stopping, self._claims)
        self._thread = threading.Thread(target=asyncio.run, args=[working], name="correx-worker", daemon=True)
        self._thread.start()
        self._chores = Chores((jobs.enqueue_due, POLL_SECONDS), *SHARED, SCHEDULES)

    def is_healthy(self) -> bool:
        return self._thread.is_alive() and self._chores.are_running()

    def stop(self) -> None:
        self._is_stopping = True
        with suppress(ValueError):
            jobs.own_claims.remove(self._claims)
        logger.info("Finishing the steps under way.")
        self._thread.join(settings.CORREX_STOP_SECONDS)
        self._scheduler.wait_until_empty(0)
        self._chores.stop()

    async def _advance(self, session_id: UUID) -> None:
        """The job lasts as long as this does, whichever threads step the session, and it is the claim."""
        finished: Future[None] = Future()
        self._scheduler.start(self._run_fetched(session_id, finished))
        await asyncio.wrap_future(finished)

    async def _run_fetched(self, session_id: UUID, finished: Future[None]) -> None:
        try:
            await self._run(session_id)
        finally:
            finished.set_result(None)

    async def _run_claimed(self, waking: Sequence[Event], job_id: int) -> None:
        session_id = waking[0].session_id
        try:
            await self._run(session_id, waking)
        except Exception:
            logger.exception("Session %s could not be put back in the queue", session_id)
        with suppress(*DATABASE_TROUBLE):
            await self._claims.finish(session_id, job_id)

    async def _run(self, session_id: UUID, woken_by: Sequence[Event] = ()) -> None:
        if pause := await job.run(session_id, lambda: self._is_stopping, woken_by):
            with suppress(*DATABASE_TROUBLE):
                jobs.enqueue(session_id, after_seconds=pause)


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
