"""A Procrastinate worker, on a thread of its own."""

import asyncio
import logging
import threading
from concurrent.futures import Future
from contextlib import suppress
from uuid import UUID

from django.conf import settings
from django.db import connection
from procrastinate import App, JobContext
from procrastinate.exceptions import ConnectorException
from procrastinate.worker import Worker

from sessions_app.hosted.writer import DATABASE_TROUBLE
from sessions_app.runners import job
from sessions_app.runners.cluster import jobs, takeover
from sessions_app.runners.cluster.connector import PatientConnector, TolerantJobs
from sessions_app.runners.periodic import SHARED, Chores

logger = logging.getLogger(__name__)

CONCURRENCY = 32
POLL_SECONDS = 0.25
HOUR = 3600


class ClusterRunner:
    def __init__(self, *, concurrency: int | None = None) -> None:
        app = App(connector=PatientConnector())
        app.job_manager = TolerantJobs(app.connector)
        app.task(name=jobs.ADVANCE, pass_context=True)(self._advance)
        self._worker = Worker(
            app,
            concurrency=concurrency or CONCURRENCY,
            delete_jobs="always",
            install_signal_handlers=False,
            fetch_job_polling_interval=1,
            abort_job_polling_interval=HOUR,
            # `takeover` beats and judges. This only bounds how long a dead worker's row is kept.
            update_heartbeat_interval=HOUR,
            stalled_worker_timeout=HOUR,
        )
        self._running: set[int] = set()
        self._is_stopping = False
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._work()), name="correx-worker", daemon=True
        )
        self._thread.start()
        self._chores = Chores((jobs.enqueue_due, POLL_SECONDS), *SHARED)

    def is_healthy(self) -> bool:
        return self._thread.is_alive() and self._chores.are_running()

    def stop(self) -> None:
        self._is_stopping = True
        logger.info("Finishing the steps under way.")
        self._thread.join(settings.CORREX_STOP_SECONDS)
        self._chores.stop()

    async def _work(self) -> None:
        while not self._is_stopping:
            try:
                async with self._worker.app.open_async():
                    await self._work_until_stopped()
            except Exception as error:
                is_fault = not isinstance(error, ConnectorException)
                logger.error("The worker starts again: %s", error.__cause__ or error, exc_info=is_fault)
                await asyncio.sleep(1)

    async def _work_until_stopped(self) -> None:
        watch = asyncio.create_task(takeover.keep_watch(self._worker, self._running))
        working = asyncio.create_task(self._worker.run())
        while not working.done():
            if self._is_stopping or watch.done():
                self._worker.stop()
            await asyncio.wait([working], timeout=POLL_SECONDS)
        watch.cancel()
        with suppress(asyncio.CancelledError):
            await watch
        await working

    async def _advance(self, context: JobContext, session_id: str) -> None:
        assert context.job.id is not None
        finished: Future[None] = Future()
        self._running.add(context.job.id)
        try:
            # Not the loop's executor, which is small and would keep a stopping process alive.
            threading.Thread(target=self._run, args=(UUID(session_id), finished), daemon=True).start()
            await asyncio.wrap_future(finished)
        finally:
            self._running.discard(context.job.id)

    def _run(self, session_id: UUID, finished: Future[None]) -> None:
        try:
            if pause := job.run(session_id, lambda: self._is_stopping):
                with suppress(*DATABASE_TROUBLE):
                    jobs.enqueue(session_id, after_seconds=pause)
        finally:
            connection.close()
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
