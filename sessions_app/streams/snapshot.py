"""Where things stand as of one event id, for a client that then follows the events after it."""

from collections.abc import Iterator
from contextlib import contextmanager
from uuid import UUID

from django.db import connection

from approvals_app import selectors as approvals
from events_app import canonical, store
from events_app import selectors as log
from events_app.common.actors import Principal
from events_app.common.values import JsonObject
from sessions_app import selectors
from sessions_app.inference import registry as providers
from sessions_app.models import ACTIVE
from workflows_app import selectors as workflows
from workflows_app.replies import summarise

MAX_SESSIONS = 200
MAX_APPROVALS = 200
RECENT_EVENTS = 20
# Shared between the sessions. Many clients refuse a frame above 1 MB.
RECENT_BYTES = 400_000


def take(principal: Principal) -> JsonObject:
    outside_the_log = {
        "providers": providers.health(),
        "workflows": [summarise(entry) for entry in workflows.entries(principal)],
    }
    with _one_moment():
        last_event_id = store.last_id()
        active = list(selectors.sessions(principal).filter(status__in=ACTIVE)[: MAX_SESSIONS + 1])
        pending = approvals.describe_all(list(approvals.pending(principal)[: MAX_APPROVALS + 1]))
        sessions = [
            dict(
                selectors.summarise(row),
                recent_events=_recent(principal, row.id, RECENT_BYTES // len(active)),
            )
            for row in active[:MAX_SESSIONS]
        ]
    return outside_the_log | {
        "sessions": sessions,
        "approvals": pending[:MAX_APPROVALS],
        "truncated": len(active) > MAX_SESSIONS or len(pending) > MAX_APPROVALS,
        "last_event_id": last_event_id,
    }


def _recent(principal: Principal, session_id: UUID, room: int) -> list[JsonObject]:
    """The session's last events, as many of them as fit."""
    recent = []
    for event in reversed(log.last(log.stream(principal, session_id), RECENT_EVENTS)):
        room -= len(canonical.dumps(shown := event.as_json()))
        if room < 0:
            break
        recent.append(shown)
    return recent[::-1]


@contextmanager
def _one_moment() -> Iterator[None]:
    # Not `atomic`, which on SQLite takes the write lock, and on PostgreSQL sees each later commit.
    is_sqlite = connection.vendor == "sqlite"
    with connection.cursor() as cursor:
        cursor.execute("BEGIN DEFERRED" if is_sqlite else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        try:
            yield
        finally:
            cursor.execute("ROLLBACK")
