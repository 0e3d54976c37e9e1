"""A session's state, folded from its checked events."""

import threading
from collections import OrderedDict
from uuid import UUID

from events_app.common.errors import NotFound
from events_app.replay import Replay
from sessions_app.hosted.rules.evolve import evolve
from sessions_app.hosted.rules.state import SessionState

# A short session loads quickly, so remembering only long ones keeps waiting sessions out of memory.
WORTH_REMEMBERING = 200
MOST_REMEMBERED = 64

_remembered: OrderedDict[UUID, Replay[SessionState]] = OrderedDict()
_lock = threading.Lock()


def load(session_id: UUID, *, until: int | None = None) -> Replay[SessionState]:
    replay = Replay(session_id, evolve, SessionState()).caught_up(until=until)
    if replay.state.started is None:
        raise NotFound(f"There is no session {session_id}.")
    return replay


def load_state(session_id: UUID, until: int | None = None) -> SessionState:
    return load(session_id, until=until).state


def recall(session_id: UUID) -> Replay[SessionState]:
    """Like `load`, but from where this process left off, so that waking costs the same at any length."""
    with _lock:
        known = _remembered.pop(session_id, None)
    return known.caught_up() if known else load(session_id)


def remember(replay: Replay[SessionState]) -> None:
    if replay.sequence < WORTH_REMEMBERING or replay.state.has_ended:
        return
    with _lock:
        _remembered[replay.session_id] = replay
        if len(_remembered) > MOST_REMEMBERED:
            _remembered.popitem(last=False)


def root_of(session_id: UUID, state: SessionState) -> UUID:
    ancestry = state.origin.ancestry
    return ancestry[0].session_id if ancestry else session_id
