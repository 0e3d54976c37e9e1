"""Threads that run jobs by key: one job for a key at a time, and none lost."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from uuid import UUID

from django.db import connection

logger = logging.getLogger(__name__)

IDLE_SECONDS = 5


class Pool:
    """Not a `ThreadPoolExecutor`, whose threads never retire and would keep a stopping process alive."""

    def __init__(self, job: Callable[[UUID], None], size: int) -> None:
        self._job, self._size = job, size
        self._changed = threading.Condition()
        self._queue: deque[UUID] = deque()
        # For each key that is queued or running, whether it must run once more afterwards.
        self._again: dict[UUID, bool] = {}
        self._threads: set[threading.Thread] = set()
        self._idle = 0
        self.is_stopping = False

    def submit(self, key: UUID, *, even_if_running: bool) -> None:
        with self._changed:
            if self.is_stopping:
                return
            if key in self._again:
                self._again[key] |= even_if_running
                return
            self._again[key] = False
            self._queue.append(key)
            if len(self._queue) > self._idle and len(self._threads) < self._size:
                thread = threading.Thread(target=self._work, name="correx-session", daemon=True)
                thread.start()
                self._threads.add(thread)
            self._changed.notify()

    def stop(self, grace_seconds: float) -> bool:
        """Whether every job ended in time."""
        with self._changed:
            self.is_stopping = True
            self._changed.notify_all()
            threads = list(self._threads)
        logger.info("Finishing the steps under way.")
        deadline = time.monotonic() + grace_seconds
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))
        return not any(thread.is_alive() for thread in threads)

    def _work(self) -> None:
        key = None
        while key := self._next(finished=key):
            self._job(key)
        connection.close()

    def _next(self, finished: UUID | None) -> UUID | None:
        with self._changed:
            if finished and self._again[finished]:
                self._queue.append(finished)
            elif finished:
                del self._again[finished]
            self._idle += 1
            self._changed.wait_for(lambda: self._queue or self.is_stopping, IDLE_SECONDS)
            self._idle -= 1
            if self.is_stopping or not self._queue:
                self._threads.discard(threading.current_thread())
                return None
            key = self._queue.popleft()
            self._again[key] = False
            return key
