"""Waiting for news of a held call on the event loop, with no thread and no database connection."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from uuid import UUID

from events_app.common.web.api import off_loop
from events_app.envelope import Event
from events_app.payloads.approvals import ApprovalResolved
from events_app.payloads.brake import BrakeApplied
from events_app.payloads.sessions import SessionCancelled, SessionCompleted
from events_app.store import tail

_NEWS = {kind.type_name for kind in (ApprovalResolved, SessionCancelled, SessionCompleted)}


@asynccontextmanager
async def news_of(session_id: UUID) -> AsyncIterator[Callable[[float], Awaitable[bool]]]:
    """Yields a function that waits, for so many seconds at most, until a session's calls may have changed.

    It gives whether they have. Its first wait ends at once, as news may have come just before.
    """
    loop, changed = asyncio.get_running_loop(), asyncio.Event()
    changed.set()

    def is_news(event: Event) -> bool:
        return event.type == BrakeApplied.type_name or (
            event.type in _NEWS and event.session_id == session_id
        )

    def notice(events: Sequence[Event]) -> None:
        if any(map(is_news, events)):
            loop.call_soon_threadsafe(changed.set)

    async def wait(seconds: float) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(changed.wait(), seconds)
        has_news = changed.is_set()
        changed.clear()
        return has_news

    following = asyncio.ensure_future(off_loop(tail.follow)(notice))
    try:
        await asyncio.shield(following)
        yield wait
    finally:
        # As a callback, because a client can leave while the subscription is still being made.
        following.add_done_callback(lambda done: None if done.exception() else done.result()())
