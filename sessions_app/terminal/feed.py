"""The events of one session and its descendants, in order, with the model text that is on its way."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Self
from uuid import UUID

from events_app import selectors as log
from events_app import store
from events_app.common.actors import Principal
from events_app.envelope import Event
from events_app.store import listeners
from events_app.store.reading import PAGE
from sessions_app import selectors
from sessions_app.live import deltas
from sessions_app.live.deltas import Delta

# With Redis every session's text arrives, also while a question holds up the reading.
MAX_WAITING = 10_000


class Feed:
    def __init__(self, principal: Principal, root_id: UUID, after: int = 0) -> None:
        self._family = log.events(principal).filter(correlation_id=root_id)
        self._cursor = max(after, selectors.find(principal, root_id).started_event_id - 1)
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
        new = self._family.filter(id__lte=self._cursor).order_by("id")
        while ids := list(new.filter(id__gt=after).values_list("id", flat=True)[:PAGE]):
            yield from store.read_ids(ids)
            after = ids[-1]

    def _on_text(self, batch: list[Delta]) -> None:
        self._deltas.extend(batch)
        self._news.set()
