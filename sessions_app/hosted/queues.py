"""The queues in which this process's sessions wait, in order, under a `concurrency` limit."""

import asyncio
import threading
from collections import defaultdict, deque
from concurrent.futures import Future

TOOLS = "tools"

_lock = threading.Lock()


def of_provider(name: str) -> str:
    return f"provider:{name}"


class _Queue:
    def __init__(self) -> None:
        self.limit = self.admitted = 0
        self.waiting: deque[Future[None]] = deque()

    def admit(self) -> None:
        while self.waiting and self.admitted < self.limit:
            self.admitted += 1
            self.waiting.popleft().set_result(None)


_queues: defaultdict[str, _Queue] = defaultdict(_Queue)


class Place:
    """Where one session stands. It is in one queue at most, and keeps its place while it decides again."""

    def __init__(self) -> None:
        self._name: str | None = None
        self._turn: Future[None] = Future()

    def take(self, name: str, limit: int | None) -> bool:
        """Join the queue unless already in it, and give whether the session may make its call now."""
        if limit is None or name != self._name:
            self.close()
        if limit is None:
            return True
        with _lock:
            queue = _queues[name]
            if self._name is None:
                self._name, self._turn = name, Future()
                queue.waiting.append(self._turn)
            queue.limit = limit
            queue.admit()
            return self._turn.done()

    async def reached(self) -> None:
        """Wait on the background loop. Giving up the wait does not give up the place."""
        await asyncio.shield(asyncio.wrap_future(self._turn))

    def close(self) -> None:
        """Leave the queue, or give up the turn."""
        if self._name is None:
            return
        with _lock:
            queue, self._name = _queues[self._name], None
            if self._turn.done():
                queue.admitted -= 1
                queue.admit()
            else:
                queue.waiting.remove(self._turn)
