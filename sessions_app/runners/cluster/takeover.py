"""A worker's heartbeat, and freeing the sessions of workers whose heartbeat has stopped."""

import asyncio
import logging
import time
from collections.abc import Collection

from procrastinate.jobs import Job, Status
from procrastinate.worker import Worker

from sessions_app.runners.base import STALLED_AFTER

logger = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 1
# After an outage or a freeze every heartbeat looks old. Peers get this long to send a new one.
STEADY_SECONDS = 5


async def keep_watch(worker: Worker, running: Collection[int]) -> None:
    """Procrastinate's own heartbeat stops as soon as a shutdown begins, while steps are still finishing."""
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
    """Removed and later made anew, not retried: a thawed worker would finish a job that kept its id."""
    for job in abandoned:
        logger.warning("Taking over session %s from worker %s", job.lock, job.worker_id)
        await worker.app.job_manager.finish_job(job, Status.FAILED, delete_job=True)
