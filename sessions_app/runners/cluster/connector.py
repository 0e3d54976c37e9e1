"""Procrastinate's view of the database, made to outlast a restart of it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, LiteralString, TypeVar

import psycopg
from procrastinate import PsycopgConnector
from procrastinate.connector import Notify
from procrastinate.contrib.django.utils import connector_params
from procrastinate.exceptions import ConnectorException, UniqueViolation
from procrastinate.jobs import Job, Status
from procrastinate.manager import JobManager
from psycopg_pool import AsyncConnectionPool

logger = logging.getLogger(__name__)

CONNECTIONS = 3

Result = TypeVar("Result")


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
    async def fetch_job(self, queues: Iterable[str] | None, worker_id: int) -> Job | None:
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
