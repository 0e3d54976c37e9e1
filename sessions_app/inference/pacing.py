"""Reads replies less often when many are streaming, since a read costs more than the chunk that it brings."""

import asyncio
import time
from collections.abc import AsyncIterable, AsyncIterator

# Below this many chunks a second in the whole process, each is read as soon as it comes.
BUSY = 2000
# Above it, the rest between reads grows with the traffic, and is at its longest from this many on.
BUSIEST = 10_000
LONGEST_REST_SECONDS = 0.25
# A chunk that took longer than this to get was not in a buffer already.
_WAITED_SECONDS = 0.001
# A reply that arrives faster than this between rests would fall behind.
_FULL_READ_BYTES = 32 * 1024


class Traffic:
    """Counts chunks by the second."""

    def __init__(self) -> None:
        self._second = self._count = self._before = 0

    def add(self, now: float) -> None:
        if (second := int(now)) != self._second:
            self._before = self._count if second == self._second + 1 else 0
            self._second, self._count = second, 0
        self._count += 1

    @property
    def rest_seconds(self) -> float:
        return LONGEST_REST_SECONDS * min(self._before / BUSIEST, 1) if self._before > BUSY else 0


_traffic = Traffic()


async def paced(chunks: AsyncIterable[bytes], traffic: Traffic = _traffic) -> AsyncIterator[bytes]:
    """The same chunks. Use it on the background loop only."""
    asked_at, size = time.monotonic(), 0
    async for chunk in chunks:
        traffic.add(now := time.monotonic())
        size += len(chunk)
        yield chunk
        if now - asked_at > _WAITED_SECONDS:
            if size < _FULL_READ_BYTES and (rest := traffic.rest_seconds):
                await asyncio.sleep(rest)
            size = 0
        asked_at = time.monotonic()
