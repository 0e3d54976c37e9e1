"""The one way to fold a stream's checked events into state, and the cache of such states."""

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Self, TypeVar
from uuid import UUID
from weakref import WeakSet

from django.db import connection

from events_app import store
from events_app.common.values import copy_with
from events_app.envelope import Event
from events_app.models import StoredEvent
from events_app.payloads.erasure import ContentErased
from events_app.store import triggers

State = TypeVar("State")

RECHECK_SECONDS = 300


@dataclass(frozen=True)
class Replay(Generic[State]):
    """A stream's state as of `sequence`, which is what an append that depends on it must name."""

    session_id: UUID
    evolve: Callable[[State, Event], State]
    state: State
    sequence: int = 0
    last_event_id: int | None = None
    # When its first event was checked, and the stamp that the log's triggers had just before.
    checked_at: float = field(default_factory=time.monotonic)
    stamp: object = None

    def caught_up(self, *, until: int | None = None) -> Self:
        return self.after(store.load(self.session_id, after=self.sequence, until=until))

    def after(self, events: Iterable[Event], *, giving: State | None = None) -> Self:
        """The replay once `events` have happened. A writer that has folded them already passes `giving`."""
        state, last = self.state, None
        for last in events:
            state = self.evolve(state, last) if giving is None else giving
        return copy_with(self, state=state, sequence=last.sequence, last_event_id=last.id) if last else self


class Cache(Generic[State]):
    """Keeps replays in memory, so that a stream in use costs the same to read at any length.

    A kept replay holds only checked events. Its stream is still checked from the start again, so that
    tampering is noticed: when a trigger of the log is missing or was touched, and after `RECHECK_SECONDS`.
    """

    def __init__(self, load: Callable[[UUID], Replay[State]], *, size: int) -> None:
        self._load, self._size, self._lock = load, size, threading.Lock()
        self._kept: dict[UUID, Replay[State]] = {}
        _caches.add(self)

    def recall(self, session_id: UUID, *, forget: bool = False) -> Replay[State]:
        stamp = triggers.stamp()
        with self._lock:
            kept = self._kept.pop(session_id, None) if forget else self._kept.get(session_id)
        if kept and stamp and kept.stamp == stamp and time.monotonic() < kept.checked_at + RECHECK_SECONDS:
            return kept.caught_up()
        return replace(self._load(session_id), stamp=stamp)

    def drop(self, session_id: UUID) -> None:
        with self._lock:
            self._kept.pop(session_id, None)

    def remember(self, replay: Replay[State]) -> None:
        # What a transaction reads may yet be rolled back.
        if not connection.in_atomic_block:
            with self._lock:
                self._kept.pop(replay.session_id, None)
                self._kept[replay.session_id] = replay
                if len(self._kept) > self._size:
                    del self._kept[next(iter(self._kept))]


_caches: WeakSet[Cache[Any]] = WeakSet()
_dropped_to = 0


def drop_erased() -> None:
    """A cache already refuses an erased stream. This takes its content out of this process's memory too."""
    global _dropped_to
    erasures = StoredEvent.objects.filter(type=ContentErased.type_name, id__gt=_dropped_to).order_by("id")
    for event_id, stream_id in erasures.values_list("id", "session_id").iterator():
        for cache in _caches:
            cache.drop(stream_id)
        _dropped_to = event_id
