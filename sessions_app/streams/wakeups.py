"""Tells other processes that this one has committed, so that they need not wait for their next poll."""

from collections.abc import Callable, Sequence

from events_app.envelope import Event
from sessions_app.streams import relay


def announce(events: Sequence[Event]) -> None:
    relay.send("commit", events[-1].id)


def listen(listener: Callable[[], None]) -> Callable[[], None]:
    """Call `listener` soon after another process commits, if Redis is there, until the result is called."""
    return relay.receive("commit", lambda last_id: listener())
