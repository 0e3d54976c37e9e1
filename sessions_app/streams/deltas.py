"""Model text as it is written. It is never stored, and may be lost: the whole text follows as an event."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple
from uuid import UUID

from events_app.common.masking import Secrets, clean, current_secrets
from sessions_app.streams import relay

logger = logging.getLogger(__name__)


class Delta(NamedTuple):
    session_id: UUID
    text: str
    # How many characters of the reply came before it.
    offset: int
    # The event that it follows; 0 if that is not known.
    after: int


_subscribers: list[Callable[[Delta], None]] = []


def listen(listener: Callable[[UUID, str], None]) -> Callable[[], None]:
    """Call `listener(session_id, text)`, on any thread, until the returned function is called."""
    return subscribe(lambda delta: listener(delta.session_id, delta.text))


def subscribe(subscriber: Callable[[Delta], None]) -> Callable[[], None]:
    """This process's deltas and, with Redis, those of the others."""
    _subscribers.append(subscriber)
    stop_relayed = relay.receive("delta", lambda note: subscriber(Delta(UUID(note[0]), *note[1:])))

    def stop() -> None:
        _subscribers.remove(subscriber)
        stop_relayed()

    return stop


@contextmanager
def writer(session_id: UUID, *, after: int = 0) -> Iterator[Callable[[str], None]]:
    """Give the function to call with each chunk of the reply to the event `after`. It never raises."""
    held, offset = "", 0

    def publish(chunk: str, *, is_last: bool = False) -> None:
        nonlocal held, offset
        try:
            text = held + chunk
            cut = len(text) if is_last else safe_length(text, current_secrets())
            held = text[cut:]
            if cut:
                delta = Delta(session_id, clean(text[:cut]), offset, after)
                offset += len(delta.text)
                _deliver(delta)
        except Exception:
            logger.exception("Model text could not be streamed")

    yield publish
    # Not after an error: a reply that was cut short may end in most of a secret.
    publish("", is_last=True)


def safe_length(text: str, secrets: Secrets) -> int:
    """How much of `text` can be masked and sent now, whatever follows it."""
    values = [value for value in secrets.values() if value]
    cut = len(text)
    for value in values:
        start = text.find(value[0], max(len(text) - len(value) + 1, 0))
        while start != -1 and not value.startswith(text[start:]):
            start = text.find(value[0], start + 1)
        if start != -1:
            cut = min(cut, start)
    # Nor may the cut fall inside a whole secret, whose end can look like the start of another.
    while straddling := [
        start
        for value in values
        if (start := text.find(value, max(cut - len(value) + 1, 0), cut + len(value) - 1)) != -1
    ]:
        cut = min(straddling)
    return cut


def _deliver(delta: Delta) -> None:
    relay.send("delta", [str(delta.session_id), *delta[1:]])
    for subscriber in tuple(_subscribers):
        subscriber(delta)
