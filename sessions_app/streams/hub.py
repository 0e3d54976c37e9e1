"""Hands the log's new events, and deltas, to the sockets of this process."""

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from uuid import UUID
from weakref import WeakKeyDictionary

from django.db import Error as DatabaseError

from events_app import store
from events_app.common.web.api import off_loop
from events_app.envelope import Event
from events_app.long_poll import CHANGES_OF_ACCESS
from events_app.payloads.teams import SessionsRestricted
from events_app.store import tail
from sessions_app.live import deltas, wakeups
from sessions_app.live.deltas import Delta
from sessions_app.streams import frames
from sessions_app.streams.access import Audiences
from sessions_app.streams.frames import Frame

MAX_QUEUED_BYTES = 1024 * 1024
MAX_EARLY_DELTAS = 1000
REPLIES_REMEMBERED = 1000

_CHANGES_ACCESS = {SessionsRestricted.type_name, *CHANGES_OF_ACCESS}


class Mailbox:
    """What waits for one socket. When it overflows it is emptied, and the socket goes back to the log."""

    def __init__(self, session_id: UUID | None, *, wants_deltas: bool) -> None:
        self.session_id, self.wants_deltas = session_id, wants_deltas
        self.has_news = asyncio.Event()
        self.is_behind = True
        self.is_access_in_doubt = False
        self.audiences = Audiences()
        self._frames: list[Frame] = []
        self._size = 0

    def put(self, new: Sequence[Frame], size: int) -> None:
        self._frames += new
        self._size += size
        if self._size > MAX_QUEUED_BYTES:
            self.fall_behind()
        self.has_news.set()

    def fall_behind(self) -> None:
        self.take()
        self.is_behind = True
        self.has_news.set()

    def take(self) -> list[Frame]:
        taken, self._frames, self._size = self._frames, [], 0
        return taken

    def drop_deltas(self, sessions: set[UUID | None]) -> None:
        self._frames = [
            frame for frame in self._frames if not (frame.is_delta and frame.session_id in sessions)
        ]

    def doubt_access(self) -> None:
        self.is_access_in_doubt = True
        self.has_news.set()


@asynccontextmanager
async def subscribed(mailbox: Mailbox) -> AsyncIterator[None]:
    """While this is open, every event that is committed reaches the mailbox."""
    hub = _hubs.setdefault(asyncio.get_running_loop(), _Hub())
    hub.join(mailbox)
    try:
        await hub.start()
        yield
    finally:
        hub.leave(mailbox)


class _Hub:
    def __init__(self) -> None:
        # By session; None for those that follow all.
        self.mailboxes: dict[UUID | None, set[Mailbox]] = defaultdict(set)
        self._audiences = Audiences()
        self._starting = asyncio.Lock()
        self._sources: ExitStack | None = None
        self._wanting_deltas = 0
        self._stop_deltas: Callable[[], None] = lambda: None
        self._position = 0
        self._early: deque[Frame] = deque(maxlen=MAX_EARLY_DELTAS)
        self._reply_ended_at: dict[UUID | None, int] = {}

    def join(self, mailbox: Mailbox) -> None:
        self.mailboxes[mailbox.session_id].add(mailbox)
        mailbox.audiences = self._audiences
        if mailbox.wants_deltas and not self._wanting_deltas:
            loop = asyncio.get_running_loop()
            self._stop_deltas = deltas.subscribe(
                lambda batch: loop.call_soon_threadsafe(self._hand_out_deltas, batch)
            )
        self._wanting_deltas += mailbox.wants_deltas

    async def start(self) -> None:
        # Shielded, so that a socket which leaves meanwhile cannot strand a subscription.
        await asyncio.shield(self._start())

    def leave(self, mailbox: Mailbox) -> None:
        self.mailboxes[mailbox.session_id].discard(mailbox)
        if not self.mailboxes[mailbox.session_id]:
            del self.mailboxes[mailbox.session_id]
        self._wanting_deltas -= mailbox.wants_deltas
        if mailbox.wants_deltas and not self._wanting_deltas:
            self._stop_deltas()
        self._stop_if_unwanted()

    async def _start(self) -> None:
        async with self._starting:
            if self._sources is None:
                self._sources, position = await off_loop(self._connect)(asyncio.get_running_loop())
                self._advance_to(position)
                self._stop_if_unwanted()

    def _stop_if_unwanted(self) -> None:
        if self._sources and not self.mailboxes:
            self._sources.close()
            self._sources = None
            self._audiences.forget()

    def _connect(self, loop: asyncio.AbstractEventLoop) -> tuple[ExitStack, int]:
        def on_events(events: Sequence[Event]) -> None:
            if any(event.type in frames.REPLY_ENDINGS for event in events):
                # The last words of a reply may still be on their way through the channel layer.
                deltas.settle()
            if any(event.type == SessionsRestricted.type_name for event in events):
                self._audiences.forget()
            if None in self.mailboxes:
                # Once here, and not in a thread for each socket. If it fails, each socket tries for itself.
                with suppress(DatabaseError):
                    self._audiences.learn({event.session_id for event in events})
            # The reader waits for the loop, so that pages cannot pile up between the two.
            asyncio.run_coroutine_threadsafe(self._hand_out(events), loop).result()

        with ExitStack() as sources:
            sources.callback(tail.follow(on_events))
            sources.callback(wakeups.listen(tail.wake))
            position = store.last_id()
            return sources.pop_all(), position

    async def _hand_out(self, events: Sequence[Event]) -> None:
        if any(event.type in _CHANGES_ACCESS for event in events):
            for mailbox in set().union(*self.mailboxes.values()):
                mailbox.doubt_access()
        wanted = (event for event in events if None in self.mailboxes or event.session_id in self.mailboxes)
        try:
            new = [frames.of_event(event) for event in wanted]
        except ValueError:
            # An altered row that is no longer JSON. Each socket meets it in the log, and is told.
            for mailbox in set().union(*self.mailboxes.values()):
                mailbox.fall_behind()
            return
        self._put(new)
        self._advance_to(events[-1].id)
        for ending in (frame for frame in new if frame.ends_a_reply):
            self._reply_ended_at.pop(ending.session_id, None)
            self._reply_ended_at[ending.session_id] = ending.place
        while len(self._reply_ended_at) > REPLIES_REMEMBERED:
            del self._reply_ended_at[next(iter(self._reply_ended_at))]

    def _advance_to(self, position: int) -> None:
        self._position = max(self._position, position)
        waited, self._early = self._early, deque(maxlen=MAX_EARLY_DELTAS)
        for frame in waited:
            self._hand_out_delta(frame)

    def _hand_out_deltas(self, batch: list[Delta]) -> None:
        for delta in batch:
            if None in self.mailboxes or delta.session_id in self.mailboxes:
                self._hand_out_delta(frames.of_delta(delta))

    def _hand_out_delta(self, frame: Frame) -> None:
        """Deltas take their own road, and can arrive before their reply starts or after it ends."""
        if frame.place > self._position:
            self._early.append(frame)
        elif not 0 < frame.place < self._reply_ended_at.get(frame.session_id, 0):
            for mailbox in (*self.mailboxes.get(None, ()), *self.mailboxes.get(frame.session_id, ())):
                if mailbox.wants_deltas:
                    mailbox.put([frame], len(frame.content))

    def _put(self, new: list[Frame]) -> None:
        by_audience: dict[UUID | None, list[Frame]] = defaultdict(list, {None: new})
        for frame in new:
            by_audience[frame.session_id].append(frame)
        for audience, batch in by_audience.items():
            size = sum(len(frame.content) for frame in batch)
            for mailbox in self.mailboxes.get(audience, ()):
                mailbox.put(batch, size)


_hubs: WeakKeyDictionary[asyncio.AbstractEventLoop, _Hub] = WeakKeyDictionary()
