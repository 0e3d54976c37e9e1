"""Guided sessions from their checked events. A process remembers those in use, and reads only what is new."""

from uuid import UUID

from events_app import audiences, store
from events_app.common.actors import Principal
from events_app.common.errors import Conflict, NotFound
from events_app.payloads.sessions import SessionStarted
from events_app.replay import Cache, Replay
from events_app.store import sql
from sessions_app.guided import evolve
from sessions_app.guided.state import State


class UnknownSession(NotFound):
    code = "unknown_session"


def by_index(principal: Principal, index: str) -> State:
    found = sql.fetch('SELECT id FROM guided_sessions WHERE "index" = %s', [index])
    state = by_id(sql.as_uuid(found[0][0])) if found else None
    if state is None or state.index != index or not is_shown(principal, state.session_id):
        raise UnknownSession(f"There is no session with the session_index {index}.")
    return state


def by_slug(principal: Principal, slug: str) -> State | None:
    found = sql.fetch("SELECT id FROM guided_sessions WHERE slug = %s", [slug])
    state = by_id(sql.as_uuid(found[0][0])) if found else None
    if state and state.slug != slug:
        raise UnknownSession(
            f"The table of sessions disagrees with the log on {slug!r}. Run `correx rebuild`."
        )
    if state and not audiences.belongs(principal, audiences.of_stream(state.session_id)):
        # Slugs name folders, so a second session cannot have this one.
        raise Conflict(f"The planning slug {slug!r} is in use. Choose another.")
    return state


def is_shown(principal: Principal, session_id: UUID) -> bool:
    return audiences.sees(principal, audiences.of_stream(session_id))


def by_id(session_id: UUID) -> State:
    replay = _cache.recall(session_id)
    _cache.remember(replay)
    return replay.state


def caught_up(state: State) -> State:
    return _going_on_from(state).caught_up().state


def from_start(session_id: UUID, *, until: int | None = None) -> Replay[State]:
    events = store.load(session_id, until=until)
    started = events[0].payload if events else None
    if not isinstance(started, SessionStarted) or started.kind != "guided":
        raise UnknownSession(f"The log has no guided session {session_id}.")
    return _going_on_from(evolve.begin(events[0], started)).after(events[1:])


def _going_on_from(state: State) -> Replay[State]:
    return Replay(state.session_id, evolve.evolve, state, state.sequence)


_cache = Cache(from_start, size=1024)
