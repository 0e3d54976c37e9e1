"""Model text as it is written. It is never stored, and may be lost: the whole text follows as an event.

A chunk is only put by. If anybody may be listening, all replies' chunks are masked and sent together.
"""

import asyncio
import logging
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from uuid import UUID

from events_app.common.masking import Secrets, clean, current_secrets
from sessions_app import background
from sessions_app.live.layer import Topic

logger = logging.getLogger(__name__)

BATCH_SECONDS = 0.05


class Delta(NamedTuple):
    session_id: UUID
    text: str
    # How many characters of the reply came before it.
    offset: int
    # The event that it follows; 0 if that is not known.
    after: int


class _Reply:
    def __init__(self, session_id: UUID, after: int) -> None:
        self._session_id, self._after = str(session_id), after
        self._chunks: list[str] = []
        self._offset = 0

    def write(self, chunk: str) -> None:
        with _lock:
            self._chunks.append(chunk)
            if self not in _unsent and _topic.may_be_heard():
                if not _unsent:
                    background.submit(_flush_soon())
                _unsent.add(self)

    def take(self, secrets: Secrets, *, is_whole: bool) -> list[Any] | None:
        """Give the note for the text that is safe to send, and keep what could be the start of a secret."""
        text = "".join(self._chunks)
        cut = len(text) if is_whole else safe_length(text, secrets)
        self._chunks = [text[cut:]]
        masked, offset = clean(text[:cut], secrets), self._offset
        self._offset += len(masked)
        return [self._session_id, masked, offset, self._after] if masked else None


_topic = Topic("deltas")
_unsent: set[_Reply] = set()
_lock = threading.Lock()

settle = _topic.settle


def subscribe(subscriber: Callable[[list[Delta]], object]) -> Callable[[], None]:
    """Call `subscriber` with each batch, on the background loop, until the result is called."""
    return _topic.listen(lambda notes: subscriber([Delta(UUID(note[0]), *note[1:]) for note in notes]))


@contextmanager
def writer(session_id: UUID, *, after: int = 0) -> Iterator[Callable[[str], None]]:
    """Give the function to call with each chunk of the reply to the event `after`. It never raises."""
    reply, is_whole = _Reply(session_id, after), False
    try:
        yield reply.write
        # Not after an error: a reply that was cut short may end in most of a secret.
        is_whole = True
    finally:
        # The rest is sent now, or the event that ends the reply would overtake it.
        with _lock:
            _send([reply], is_whole=is_whole)


def flush() -> None:
    """Send the text that waits for the next batch."""
    with _lock:
        _send(_unsent)
        _unsent.clear()


async def _flush_soon() -> None:
    await asyncio.sleep(BATCH_SECONDS)
    flush()


def _send(replies: Collection[_Reply], *, is_whole: bool = False) -> None:
    try:
        if _topic.may_be_heard():
            secrets = current_secrets()
            _topic.send([note for reply in replies if (note := reply.take(secrets, is_whole=is_whole))])
    except Exception:
        logger.exception("Model text could not be streamed")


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
