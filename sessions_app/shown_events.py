"""The few events that describe a session, found without reading all of it again each time that it is polled.

Only ids are kept in memory, so there is nothing here for an erasure to remove.
"""

import json
from dataclasses import dataclass, field
from functools import lru_cache
from threading import Lock
from uuid import UUID

from events_app import store
from events_app.envelope import Event
from events_app.payloads.inference import TasksUpdated
from events_app.payloads.sessions import FailureTicketOpened, SessionStarted
from events_app.payloads.stages import StageCompleted
from events_app.store import sql
from events_app.store.reading import PAGE

_KINDS = [kind.type_name for kind in (SessionStarted, TasksUpdated, FailureTicketOpened, StageCompleted)]
_FROM_SEQUENCE = f"""
    SELECT sequence, hash, id, type, CASE WHEN type = '{StageCompleted.type_name}' THEN payload END
    FROM events WHERE session_id = %s AND sequence >= %s ORDER BY sequence LIMIT {PAGE}
"""


@dataclass
class _Found:
    sequence: int = 0
    hash: bytes = b""
    # The newest event's id, for each thing of which only the newest is shown.
    ids: dict[object, int] = field(default_factory=dict)
    lock: Lock = field(default_factory=Lock)


def of(session_id: UUID) -> list[Event]:
    """Its start, its tickets, its newest task list, and each stage's newest output."""
    found = _found(session_id)
    with found.lock:
        _catch_up(session_id, found)
        ids = list(found.ids.values())
    pages = (store.read_ids(ids[start : start + PAGE]) for start in range(0, len(ids), PAGE))
    events = {event.id: event for page in pages for event in page}
    return [events[event_id] for event_id in ids]


@lru_cache(maxsize=2048)
def _found(session_id: UUID) -> _Found:
    return _Found()


def _catch_up(session_id: UUID, found: _Found) -> None:
    while True:
        rows = sql.prepared(_FROM_SEQUENCE, [session_id, found.sequence])
        if found.sequence and not (rows and rows[0][1] == found.hash):
            # The database was restored.
            found.sequence, found.ids = 0, {}
            continue
        for sequence, event_hash, event_id, kind, completion in rows:
            found.sequence, found.hash = sequence, event_hash
            if completion:
                # An erased completion does not name its stage here.
                found.ids[kind, json.loads(completion).get("stage", event_id)] = event_id
            elif kind in _KINDS:
                found.ids[kind if kind == TasksUpdated.type_name else event_id] = event_id
        if len(rows) < PAGE:
            return
