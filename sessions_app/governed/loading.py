"""A call's state, from its own checked events. The length of its session makes no difference."""

from datetime import UTC, datetime
from uuid import UUID

from events_app import store
from events_app.common.actors import Principal
from events_app.common.errors import NotFound
from events_app.envelope import Event
from events_app.payloads.governed import CallReceived
from events_app.replay import Replay
from events_app.store import sql
from sessions_app.governed import rules
from sessions_app.governed.rules import Call

Loaded = Replay[Call]


def find(call_id: UUID, *, or_erased: bool = False) -> Loaded | None:
    place = "SELECT session_id, sequence, last_sequence FROM governed_calls WHERE id = %s"
    for stored_id, sequence, last in sql.prepared(place, [call_id]):
        session_id = sql.as_uuid(stored_id)
        events = store.load(session_id, after=sequence - 1, until=last, or_erased=or_erased)
        first = events[0].payload if events else None
        if not isinstance(first, CallReceived) or first.call_id != str(call_id):
            raise store.TamperedLog(session_id, sequence, f"call {call_id} is not there")
        loaded = from_events(events)
        # Stopping early is safe only once the call has an outcome, whatever the table says.
        return loaded if last is None or events[0].is_erased or loaded.state.ending else loaded.caught_up()
    return None


def from_events(events: list[Event]) -> Loaded:
    first = events[0]
    assert isinstance(first.payload, CallReceived)
    return Replay(first.session_id, rules.evolve, Call(first.session_id, first.payload, first.actor)).after(
        events
    )


def own(principal: Principal, call_id: UUID, *, or_erased: bool = False) -> Loaded:
    """Someone else's call is refused exactly as one that does not exist."""
    loaded = find(call_id, or_erased=or_erased)
    if loaded is None or not loaded.state.starter.is_same_person(principal.actor):
        raise NotFound(f"There is no call {call_id}.")
    return loaded


def attend(call_id: UUID) -> None:
    """Note that someone still waits for a call, or is running it."""
    newer = "ON CONFLICT (id) DO UPDATE SET at = excluded.at"
    with store.writing():
        sql.insert("governed_signs_of_life", ("id", "at"), [(call_id, datetime.now(UTC))], otherwise=newer)
