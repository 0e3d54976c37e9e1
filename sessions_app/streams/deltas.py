"""Model text as it is written. It is never stored, and may be lost: the whole text follows as an event."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from uuid import UUID

from events_app.cleaning import Secrets, clean, current_secrets

logger = logging.getLogger(__name__)

Listener = Callable[[UUID, str], None]

_listeners: list[Listener] = []


def listen(listener: Listener) -> Callable[[], None]:
    """Call `listener(session_id, text)`, on any thread, until the returned function is called."""
    _listeners.append(listener)
    return lambda: _listeners.remove(listener)


@contextmanager
def writer(session_id: UUID) -> Iterator[Callable[[str], None]]:
    """Give the function to call with each chunk of one model reply. It never raises."""
    held = ""

    def publish(chunk: str, *, is_last: bool = False) -> None:
        nonlocal held
        try:
            text = held + chunk
            cut = len(text) if is_last else safe_length(text, current_secrets())
            held = text[cut:]
            if cut:
                _deliver(session_id, clean(text[:cut]))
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


def _deliver(session_id: UUID, text: str) -> None:
    for listener in tuple(_listeners):
        listener(session_id, text)
