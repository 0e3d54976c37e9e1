"""State folded from a stream's checked events."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, Self, TypeVar
from uuid import UUID

from events_app import store
from events_app.envelope import Event
from events_app.payloads import Payload

State = TypeVar("State")


@dataclass(frozen=True)
class Replay(Generic[State]):
    """A stream's state as of `sequence`, which is what an append that depends on it must name."""

    session_id: UUID
    evolve: Callable[[State, Payload], State]
    state: State
    sequence: int = 0
    last_event_id: int | None = None

    def caught_up(self, *, until: int | None = None) -> Self:
        return self.after(store.load(self.session_id, after=self.sequence, until=until))

    def after(self, events: Iterable[Event], *, giving: State | None = None) -> Self:
        """The replay once `events` have happened. A writer that has folded them already passes `giving`."""
        state, sequence, last_event_id = self.state, self.sequence, self.last_event_id
        for event in events:
            state = self.evolve(state, event.payload) if giving is None else giving
            sequence, last_event_id = event.sequence, event.id
        return type(self)(self.session_id, self.evolve, state, sequence, last_event_id)
