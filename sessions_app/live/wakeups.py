"""Tells other processes that this one has committed, so that they need not wait for their next poll."""

from collections.abc import Callable, Sequence

from django.conf import settings

from events_app.envelope import Event
from sessions_app.live.layer import THIS_PROCESS, Topic

_topic = Topic("wake-ups")


def announce(events: Sequence[Event]) -> None:
    # The in-memory layer reaches only this process, whose reader the commit itself has woken.
    if settings.REDIS_URL:
        _topic.send([THIS_PROCESS])


def listen(listener: Callable[[], None]) -> Callable[[], None]:
    """Call `listener` soon after another process commits, until the result is called."""
    return _topic.listen(lambda writers: listener() if set(writers) != {THIS_PROCESS} else None)
