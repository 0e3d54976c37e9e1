"""Guided sessions from their checked events. A process remembers those in use, and reads only what is new."""

import threading
import time
from collections import OrderedDict
from functools import reduce
from typing import Any, NamedTuple
from uuid import UUID

from django.db import connection

from events_app import store
from events_app.common.errors import NotFound
from events_app.payloads.sessions import SessionStarted
from events_app.store import sql
from sessions_app.guided import evolve
from sessions_app.guided.state import State

REMEMBERED = 1024
RECHECK_SECONDS = 300

# A row for each trigger in force. Changing history means lifting one first, which changes the rows.
_TRIGGERS = {
    "sqlite": "SELECT name, schema_version FROM sqlite_master, pragma_schema_version "
    "WHERE type = 'trigger' AND name GLOB '*_no_*' AND tbl_name IN ('events', 'artifacts')",
    "postgresql": "SELECT oid, xmin::text FROM pg_trigger WHERE NOT tgisinternal AND tgenabled IN ('O', 'A') "
    "AND tgrelid IN ('events'::regclass, 'artifacts'::regclass) ORDER BY oid",
}
_TRIGGER_COUNT = {"sqlite": 6, "postgresql": 2}


class UnknownSession(NotFound):
    code = "unknown_session"


class _Checked(NamedTuple):
    state: State
    stamp: Any
    until: float


_remembered: OrderedDict[UUID, _Checked] = OrderedDict()
_lock = threading.Lock()


def by_index(index: str) -> State:
    found = sql.fetch('SELECT id FROM guided_sessions WHERE "index" = %s', [index])
    state = by_id(sql.as_uuid(found[0][0])) if found else None
    if state is None or state.index != index:
        raise UnknownSession(f"There is no session with the session_index {index}.")
    return state


def by_slug(slug: str) -> State | None:
    found = sql.fetch("SELECT id FROM guided_sessions WHERE slug = %s", [slug])
    state = by_id(sql.as_uuid(found[0][0])) if found else None
    if state and state.slug != slug:
        raise UnknownSession(
            f"The table of sessions disagrees with the log on {slug!r}. Run `correx rebuild`."
        )
    return state


def by_id(session_id: UUID) -> State:
    stamp, now = sql.fetch(_TRIGGERS[connection.vendor]), time.monotonic()
    is_guarded = len(stamp) >= _TRIGGER_COUNT[connection.vendor]
    known = _remembered.get(session_id)
    if is_guarded and known and known.stamp == stamp and now < known.until:
        known = known._replace(state=caught_up(known.state))
    else:
        known = _Checked(from_start(session_id), stamp, now + RECHECK_SECONDS)
    # What a transaction reads may yet be rolled back.
    if not connection.in_atomic_block:
        with _lock:
            _remembered[session_id] = known
            _remembered.move_to_end(session_id)
            if len(_remembered) > REMEMBERED:
                _remembered.popitem(last=False)
    return known.state


def caught_up(state: State) -> State:
    return reduce(evolve.evolve, store.load(state.session_id, after=state.sequence), state)


def from_start(session_id: UUID, *, until: int | None = None) -> State:
    events = store.load(session_id, until=until)
    started = events[0].payload if events else None
    if not isinstance(started, SessionStarted) or started.kind != "guided":
        raise UnknownSession(f"The log has no guided session {session_id}.")
    return reduce(evolve.evolve, events[1:], evolve.begin(events[0], started))
