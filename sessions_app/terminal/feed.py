"""The events of one session and its descendants, in order, with the model text that is on its way."""

import heapq
import itertools
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Self
from uuid import UUID

from events_app import store
from events_app.envelope import Event
from events_app.models import StoredEvent
from events_app.store import listeners
from sessions_app import selectors
from sessions_app.live import deltas
from sessions_app.live.deltas import Delta

# With Redis every session's text arrives, also while a question holds up the reading.
MAX_WAITING = 10_000


class Feed:
    def __init__(self, root_id: UUID) -> None:
        self._root_id = root_id
        self._cursor = selectors.find(root_id).started_event_id - 1
        self._deltas: deque[Delta] = deque(maxlen=MAX_WAITING)
        self._news = threading.Event()
        self._subscriptions = ExitStack()

    def __enter__(self) -> Self:
        self._subscriptions.callback(listeners.subscribe(lambda events: self._news.set()))
        self._subscriptions.callback(deltas.subscribe(self._on_text))
        return self

    def __exit__(self, *error: object) -> None:
        self._subscriptions.close()

    def wait(self, seconds: float) -> None:
        """Returns early on news from this process. Another's is found by reading."""
        self._news.wait(seconds)

    def read(self) -> Iterator[Event | Delta]:
        self._news.clear()
        # Taken before the events are read, so that each one's `inference.started` comes before it.
        written = [self._deltas.popleft() for _ in range(len(self._deltas))]
        yield from self._events()
        yield from written

    def _events(self) -> Iterator[Event]:
        after, self._cursor = self._cursor, store.last_id()
        if after == self._cursor:
            return
        new = StoredEvent.objects.filter(id__gt=after, id__lte=self._cursor, correlation_id=self._root_id)
        streams = [
            store.read_everything(after=after, session_id=session_id)
            for session_id in new.values_list("session_id", flat=True).distinct()
        ]
        merged = heapq.merge(*streams, key=lambda event: event.id)
        yield from itertools.takewhile(lambda event: event.id <= self._cursor, merged)

    def _on_text(self, batch: list[Delta]) -> None:
        self._deltas.extend(batch)
        self._news.set()
