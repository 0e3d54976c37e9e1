"""Tells a running tool or model call that its session was cancelled."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from uuid import UUID

from events_app.envelope import Event
from events_app.payloads.sessions import SessionCancelled
from sessions_app.models import Session, Status

_watched: dict[UUID, threading.Event] = {}


@contextmanager
def watching(session_id: UUID) -> Iterator[Callable[[], bool]]:
    cancelled = _watched[session_id] = threading.Event()
    try:
        yield cancelled.is_set
    finally:
        _watched.pop(session_id, None)


def poll() -> None:
    """Notice what other processes have cancelled. A runner calls this as it ticks."""
    if watched := list(_watched):
        for session_id in Session.objects.filter(id__in=watched, status=Status.CANCELLED).values_list("id"):
            _notice(*session_id)


def _notice(session_id: UUID) -> None:
    if cancelled := _watched.get(session_id):
        cancelled.set()


def notice_committed(events: Sequence[Event]) -> None:
    for event in events:
        if event.type == SessionCancelled.type_name:
            _notice(event.session_id)
