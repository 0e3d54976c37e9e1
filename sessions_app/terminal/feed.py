"""The events of one session and its descendants, in order, with the model text that is on its way."""

import heapq
import itertools
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self
from uuid import UUID

from events_app import dispatcher, store
from events_app.envelope import Event
from events_app.models import StoredEvent
from events_app.payloads.inference import InferenceStarted
from sessions_app import selectors
from sessions_app.streams import deltas


@dataclass(frozen=True)
class Delta:
    session_id: UUID
    # The id of its `inference.started`, or None if another process makes the call.
    attempt: int | None
    text: str


class Feed:
    def __init__(self, root_id: UUID) -> None:
        self._root_id = root_id
        self._cursor = selectors.find(root_id).started_event_id - 1
        self._attempts: dict[UUID, int] = {}
        self._deltas: deque[Delta] = deque()
        self._news = threading.Event()
        self._subscriptions = ExitStack()

    def __enter__(self) -> Self:
        self._subscriptions.callback(dispatcher.subscribe(self._on_commit))
        self._subscriptions.callback(deltas.listen(self._on_text))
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

    def _on_commit(self, events: Sequence[Event]) -> None:
        for event in events:
            if event.type == InferenceStarted.type_name:
                self._attempts[event.session_id] = event.id
        self._news.set()

    def _on_text(self, session_id: UUID, text: str) -> None:
        self._deltas.append(Delta(session_id, self._attempts.get(session_id), text))
        self._news.set()
