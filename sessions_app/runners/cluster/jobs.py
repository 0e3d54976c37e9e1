"""Putting sessions in Procrastinate's queue. A job only names a session: the log says the rest."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from uuid import UUID

from django.db import OperationalError
from django.db.models import Exists, OuterRef, TextField
from django.db.models.functions import Cast, Now
from procrastinate.contrib.django import app
from procrastinate.contrib.django.models import ProcrastinateJob, ProcrastinateWorker
from procrastinate.exceptions import ConnectorException

from events_app.envelope import Event
from sessions_app.hosted.rules.status import wakes
from sessions_app.runners.base import STALLED_AFTER, Statistics
from sessions_app.runners.cluster.claims import ADVANCE, Claims
from sessions_app.runners.job import due

# Those of the worker in this process, if it takes any.
own_claims: list[Claims] = []


def enqueue(session_id: UUID, *, after_seconds: float | None = None) -> None:
    # `lock` allows one job for a session at a time. A `queueing_lock` would drop wake-ups.
    at = datetime.now(UTC) + timedelta(seconds=after_seconds) if after_seconds else None
    job = app.configure_task(ADVANCE, lock=str(session_id), schedule_at=at)
    try:
        job.defer(session_id=str(session_id))
    except ConnectorException as error:
        raise OperationalError(str(error)) from error


def enqueue_woken(events: Sequence[Event]) -> None:
    """Runs inside the events' transaction, so a wake-up is committed with its cause or not at all."""
    if wakes(events) and not any(claims.claim(events) for claims in own_claims):
        enqueue(events[0].session_id)


def enqueue_due() -> None:
    """Fire timers, and replace the jobs of workers that stopped or died. A spare job does no harm."""
    has_job = ProcrastinateJob.objects.filter(
        lock=Cast(OuterRef("id"), TextField()), status__in=("todo", "doing")
    )
    for session_id in due().filter(~Exists(has_job)):
        enqueue(session_id)


def statistics() -> Statistics:
    return Statistics(
        queue_depth=ProcrastinateJob.objects.filter(status="todo").count(),
        live_workers=ProcrastinateWorker.objects.filter(last_heartbeat__gte=Now() - STALLED_AFTER).count(),
    )
