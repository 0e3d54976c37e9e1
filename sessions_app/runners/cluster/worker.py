"""A Procrastinate worker that outlasts a restart of the database, and takes over from dead workers.

Only this file and `claims.py` rely on Procrastinate's internals.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, LiteralString, TypeVar
from uuid import UUID

import psycopg
from procrastinate import App, JobContext, PsycopgConnector
from procrastinate.connector import BaseConnector, Notify
from procrastinate.contrib.django.utils import connector_params
from procrastinate.exceptions import ConnectorException, UniqueViolation
from procrastinate.jobs import Job, Status
from procrastinate.manager import JobManager
from procrastinate.worker import Worker
from psycopg_pool import AsyncConnectionPool

from sessions_app.runners.base import STALLED_AFTER
from sessions_app.runners.cluster.claims import ADVANCE, Claims

logger = logging.getLogger(__name__)

CONNECTIONS = 3
HOUR = 3600
STOP_CHECK_SECONDS = 0.25
HEARTBEAT_SECONDS = 1
# After an outage or a freeze every heartbeat looks old. Peers get this long to send a new one.
STEADY_SECONDS = 5

Result = TypeVar("Result")


async def work(
    advance: Callable[[UUID], Awaitable[None]],
    concurrency: int,
    is_stopping: Callable[[], bool],
    claims: Claims,
) -> None:
    """Call `advance` for each job's session. Once told to stop, return when the calls under way have."""
    running = claims.running

    async def run_job(context: JobContext, session_id: str) -> None:
        running.add(context.job.id)
        try:
            await advance(UUID(session_id))
        finally:
            running.discard(context.job.id)

    app = App(connector=PatientConnector())
    app.job_manager = TolerantJobs(app.connector, is_stopping)
    app.task(name=ADVANCE, pass_context=True)(run_job)
    worker = Worker(
        app,
        concurrency=concurrency,
        delete_jobs="always",
        install_signal_handlers=False,
        fetch_job_polling_interval=1,
        abort_job_polling_interval=HOUR,
        # `_keep_watch` beats and judges. This only bounds how long a dead worker's row is kept.
        update_heartbeat_interval=HOUR,
        stalled_worker_timeout=HOUR,
    )
    # Procrastinate tells nobody when a lock comes free, and would notice only at its next poll.
    claims.fetch_now = partial(asyncio.get_running_loop().call_soon_threadsafe, worker._new_job_event.set)
    while not is_stopping():
        try:
            async with app.open_async():
                await _work_until_stopped(worker, claims, is_stopping)
        except Exception as error:
            is_fault = not isinstance(error, ConnectorException)
            logger.error("The worker starts again: %s", error.__cause__ or error, exc_info=is_fault)
            await asyncio.sleep(1)


async def _work_until_stopped(worker: Worker, claims: Claims, is_stopping: Callable[[], bool]) -> None:
    watch = asyncio.create_task(_keep_watch(worker, claims.running))
    working = asyncio.create_task(worker.run())
    while not working.done():
        claims.worker_id = None if is_stopping() or watch.done() else worker.worker_id
        # Procrastinate waits only for the jobs that it fetched before it gives up the worker's row.
        if (is_stopping() and not claims.running) or watch.done():
            worker.stop()
        await asyncio.wait([working], timeout=STOP_CHECK_SECONDS)
    claims.worker_id = None
    watch.cancel()
    with suppress(asyncio.CancelledError):
        await watch
    await working


async def _keep_watch(worker: Worker, running: Collection[int | None]) -> None:
    """Send this worker's heartbeat, and free the sessions of workers whose heartbeat has stopped.

    Procrastinate's own heartbeat stops as soon as a shutdown begins, while steps are still finishing.
    """
    jobs = worker.app.job_manager
    steady_since = last_beat = time.monotonic()
    unclaimed: set[int | None] = set()
    while True:
        await asyncio.sleep(HEARTBEAT_SECONDS)
        if (worker_id := worker.worker_id) is None:
            continue
        await jobs.update_heartbeat(worker_id)
        stalled = await jobs.get_stalled_jobs(seconds_since_heartbeat=STALLED_AFTER.total_seconds())
        now = time.monotonic()
        if now - last_beat > STEADY_SECONDS:
            steady_since = now
        last_beat = now
        if now - steady_since >= STEADY_SECONDS:
            await _free(worker, list(stalled))
        # A fetch can commit although its connection broke, leaving a job that is ours and never ran.
        idle = [
            job
            for job in await jobs.list_jobs_async(status="doing", worker_id=worker_id)
            if job.id not in running
        ]
        await _free(worker, [job for job in idle if job.id in unclaimed])
        unclaimed = {job.id for job in idle}


async def _free(worker: Worker, abandoned: list[Job]) -> None:
    """Delete the jobs, to be made anew. A retried one keeps its id, so a thawed worker could finish it."""
    for job in abandoned:
        logger.warning("Taking over session %s from worker %s", job.lock, job.worker_id)
        await worker.app.job_manager.finish_job(job, Status.FAILED, delete_job=True)


class PatientConnector(PsycopgConnector):
    """A worker stops at its first database error, and then its healthy sessions would look crashed."""

    def __init__(self) -> None:
        super().__init__(
            kwargs=connector_params(),
            pool_factory=_unchecked_pool,
            configure=_configure,
            min_size=1,
            max_size=CONNECTIONS,
            timeout=2,
            reconnect_timeout=2,
        )

    async def execute_query_async(self, query: LiteralString, **arguments: Any) -> None:
        await _patiently(partial(super().execute_query_async, query, **arguments))

    async def execute_query_one_async(self, query: LiteralString, **arguments: Any) -> dict[str, Any]:
        return dict(await _patiently(partial(super().execute_query_one_async, query, **arguments)))

    async def execute_query_all_async(self, query: LiteralString, **arguments: Any) -> list[dict[str, Any]]:
        return list(await _patiently(partial(super().execute_query_all_async, query, **arguments)))

    async def listen_notify(self, on_notification: Notify, channels: Iterable[str]) -> None:
        await _patiently(partial(super().listen_notify, on_notification, list(channels)))


class TolerantJobs(JobManager):
    def __init__(self, connector: BaseConnector, is_stopping: Callable[[], bool]) -> None:
        super().__init__(connector)
        self._is_stopping = is_stopping

    async def fetch_job(self, queues: Iterable[str] | None, worker_id: int) -> Job | None:
        if self._is_stopping():
            return None
        # Two jobs for one session can commit out of order, and then two workers each see theirs as first.
        with suppress(UniqueViolation):
            return await super().fetch_job(queues, worker_id)
        return None

    async def finish_job(self, job: Job, status: Status, delete_job: bool) -> None:
        # A peer that took this worker for dead has removed the job already.
        with suppress(ConnectorException):
            await super().finish_job(job, status, delete_job)


async def _patiently(query: Callable[[], Awaitable[Result]]) -> Result:
    while True:
        try:
            return await query()
        except ConnectorException as error:
            if not isinstance(error.__cause__, psycopg.OperationalError):
                raise
            logger.debug("The job queue waits for the database: %s", error.__cause__)
            await asyncio.sleep(0.5)


def _unchecked_pool(**options: Any) -> AsyncConnectionPool[Any]:
    """A broken connection is tried again anyway, so testing each one first would only double the queries."""
    options["check"] = None
    return AsyncConnectionPool(**options)


async def _configure(connection: psycopg.AsyncConnection[Any]) -> None:
    # So that a frozen worker holds no lock on a job.
    await connection.set_autocommit(True)
    # Jobs can be made again from the log, and a step's own commit syncs the claim on its job with it.
    await connection.execute("SET synchronous_commit = off")
