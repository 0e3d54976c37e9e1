"""A session's state, folded from its checked events."""

from collections.abc import Sequence
from uuid import UUID

from events_app.common.errors import NotFound
from events_app.envelope import Event
from events_app.payloads.sessions import SessionStarted
from events_app.replay import Cache, Replay
from sessions_app.hosted.rules.evolve import evolve
from sessions_app.hosted.rules.state import SessionState

# A short session loads quickly, so remembering only long ones keeps waiting sessions out of memory.
WORTH_REMEMBERING = 200


def load(session_id: UUID, *, until: int | None = None) -> Replay[SessionState]:
    replay = _empty(session_id).caught_up(until=until)
    if replay.state.started is None:
        raise NotFound(f"There is no session {session_id}.")
    return replay


def just_started(events: Sequence[Event]) -> Replay[SessionState] | None:
    """If these events, all of one stream, are just a session's start, its state with no reading of the log.

    Whatever was appended since, the loop meets at its first commit. Only a checkout would come before that.
    """
    match [event.payload for event in events]:
        case [SessionStarted(kind="hosted") as started] if not started.workspace.awaits_checkout:
            return _empty(events[0].session_id).after(events)
    return None


def _empty(session_id: UUID) -> Replay[SessionState]:
    return Replay(session_id, lambda state, event: evolve(state, event.payload), SessionState(session_id))


def load_state(session_id: UUID, until: int | None = None) -> SessionState:
    return load(session_id, until=until).state


_cache = Cache(load, size=64)


def recall(session_id: UUID) -> Replay[SessionState]:
    """Take the session out of the cache, so that after a job that fails the next one reads all of its log."""
    return _cache.recall(session_id, forget=True)


def remember(replay: Replay[SessionState]) -> None:
    if replay.sequence >= WORTH_REMEMBERING and not replay.state.has_ended:
        _cache.remember(replay)


def root_of(session_id: UUID, state: SessionState) -> UUID:
    ancestry = state.origin.ancestry
    return ancestry[0].session_id if ancestry else session_id
