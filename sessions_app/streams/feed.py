"""The sending half of a socket: every event after a cursor, once and in order."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar
from uuid import UUID

from events_app import store
from events_app.common.web.api import off_loop
from events_app.common.web.errors import Unavailable, explain
from sessions_app.streams import frames
from sessions_app.streams.access import Access
from sessions_app.streams.frames import Frame
from sessions_app.streams.hub import Mailbox
from sessions_app.streams.transport import Wire

Result = TypeVar("Result")

PAGE_BYTES = 512 * 1024
PAGE_EVENTS = 200
RETRY_SECONDS = 1
# Expiry and signing out leave no event, so they are noticed by asking.
RECHECK_SECONDS = 30


class Feed:
    def __init__(self, wire: Wire, mailbox: Mailbox, access: Access, cursor: int) -> None:
        self.wire, self.mailbox, self.access, self.cursor = wire, mailbox, access, cursor
        # Cleared while a client's frame is handled, so that its `ack` precedes the events that it causes.
        self.may_send = asyncio.Event()
        self.may_send.set()

    async def run(self) -> None:
        while True:
            self.mailbox.has_news.clear()
            if self.mailbox.is_behind:
                await self._catch_up()
            else:
                waiting = self.mailbox.take()
                if any(frame.is_delta for frame in waiting):
                    waiting.sort(key=lambda frame: (frame.place, frame.is_delta))
                await self._send(waiting)
                await self.mailbox.has_news.wait()

    async def recheck_access(self) -> None:
        while True:
            await asyncio.sleep(RECHECK_SECONDS)
            self.mailbox.doubt_access()

    async def _catch_up(self) -> None:
        # Whatever the mailbox has lost so far is committed, and so is read here.
        self.mailbox.is_behind = False
        limit, is_last = PAGE_EVENTS // 4, False
        while not is_last:
            await self.wire.room()
            page, is_last = await patiently(off_loop(_read_page), self.mailbox.session_id, self.cursor, limit)
            # Text that waited meanwhile may belong to a reply that this page ends.
            self.mailbox.drop_deltas({frame.session_id for frame in page if frame.ends_a_reply})
            # The page may be ahead of the hub, and so of a change of access that the hub has yet to see.
            self.mailbox.is_access_in_doubt |= bool(page)
            await self._send(page)
            limit = min(2 * len(page), PAGE_EVENTS)

    async def _send(self, waiting: list[Frame]) -> None:
        await self.wire.room()
        cursor, chosen = self.cursor, None
        new = [frame for frame in waiting if frame.place > cursor or frame.is_delta]
        # Choosing may wait for the database, and access can change meanwhile.
        while chosen is None or self.mailbox.is_access_in_doubt or not self.may_send.is_set():
            await self.may_send.wait()
            if self.mailbox.is_access_in_doubt:
                self.mailbox.is_access_in_doubt = False
                await patiently(self.access.refresh)
                await patiently(self.access.require_reader)
            chosen = await patiently(self.access.choose, new, self.mailbox.audiences)
        self.cursor = max((frame.place for frame in new if not frame.is_delta), default=cursor)
        await self.wire.write(chosen)


async def patiently(call: Callable[..., Awaitable[Result]], *arguments: object) -> Result:
    """Wait out a database that is away."""
    while True:
        try:
            return await call(*arguments)
        except Exception as error:
            if not isinstance(explain(error), Unavailable):
                raise
        await asyncio.sleep(RETRY_SECONDS)


def _read_page(session_id: UUID | None, after: int, limit: int) -> tuple[list[Frame], bool]:
    """The next frames, and whether they reach the end of the log."""
    page, size = [], 0
    for event in store.read(after=after, session_id=session_id, limit=limit):
        page.append(frames.of_event(event))
        size += len(page[-1].content)
        if size > PAGE_BYTES:
            return page, False
    return page, len(page) < limit
