"""Holding back a reply while it is pending. The wait takes no thread and no database connection."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from pydantic import Field
from rest_framework.response import Response

from events_app.common.actors import Actor, Principal
from events_app.common.web.access_log import audited
from events_app.common.web.api import ApiView, off_loop
from events_app.common.web.errors import error_response, explain
from events_app.common.web.parsing import Body
from events_app.common.web.principals import reauthenticated
from events_app.envelope import Event
from events_app.payloads import accounts
from events_app.store import tail

LONGEST_WAIT = 60

CHANGES_OF_ACCESS = {
    accounts.TokenRevoked.type_name,
    accounts.UserDisabled.type_name,
    accounts.UserGroupsChanged.type_name,
    accounts.UserPasswordChanged.type_name,
    accounts.UserRolesChanged.type_name,
}


class Wait(Body):
    wait: float = Field(
        0, ge=0, le=LONGEST_WAIT, description="Seconds to hold the reply while it is pending."
    )


class LongPoll(Response):
    """A view's reply, which the server reads again for as long as its `status` is `pending`.

    It is read after each event that `is_news`, at the time that `changes_at` gives, and when the `seconds`
    are over. Both of those functions take the reply.

    The server awaits `finish` once the view's thread is free. An async view could wait as well, but it makes
    every request slower, and most never wait.
    """

    def __init__(
        self,
        view: ApiView,
        read: Callable[[Principal], Any],
        seconds: float,
        *,
        is_news: Callable[[Any, Event], bool],
        changes_at: Callable[[Any], datetime] | None = None,
    ) -> None:
        super().__init__(read(view.principal))
        self._view, self._read, self._is_news, self._changes_at = view, read, is_news, changes_at
        self._give_up_at = time.monotonic() + seconds
        self.is_waiting = seconds > 0 and self.data.status == "pending"
        if self.is_waiting:
            # The call's line in the server's log is written by `finish`, which knows how it ended.
            view.call.level = logging.DEBUG

    async def finish(self) -> None:
        request = self._view.request
        with audited("rest", f"{request.method} {request.path}", self._view.principal.actor) as call:
            try:
                async with news(self._view.principal.actor, partial(self._is_news, self.data)) as wait:
                    while self.data.status == "pending" and time.monotonic() < self._give_up_at:
                        await wait(self._seconds_to_next_read())
                        self.data = await off_loop(lambda: self._read(self._caller_now()))()
                self.content = self.rendered_content
            except Exception as error:
                if (known := explain(error)) is None:
                    raise
                refusal, call.outcome = error_response(known), known.code
                self.status_code, self.content = refusal.status_code, refusal.content
                for name, value in refusal.items():
                    self[name] = value
            call.status, self["Content-Length"] = self.status_code, len(self.content)

    def _seconds_to_next_read(self) -> float:
        left = self._give_up_at - time.monotonic()
        if self._changes_at is None:
            return left
        return min(left, max((self._changes_at(self.data) - datetime.now(UTC)).total_seconds(), 0.05))

    def _caller_now(self) -> Principal:
        """The caller may lose their token, their account, a role or a team while they wait."""
        return reauthenticated(self._view.request, agents=self._view.admits_agents)


@asynccontextmanager
async def news(
    caller: Actor, is_news: Callable[[Event], bool]
) -> AsyncIterator[Callable[[float], Awaitable[bool]]]:
    """Yields a function that waits for such an event, for so many seconds at most, and says if one came.

    A change of the caller's access counts too. The first wait ends at once, as one may have come just before.
    """
    loop, changed = asyncio.get_running_loop(), asyncio.Event()
    changed.set()

    def changes_access(event: Event) -> bool:
        return event.type in CHANGES_OF_ACCESS and event.data["user_id"] == caller.id

    def notice(events: Sequence[Event]) -> None:
        if any(is_news(event) or changes_access(event) for event in events):
            loop.call_soon_threadsafe(changed.set)

    async def wait(seconds: float) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(changed.wait(), seconds)
        has_news = changed.is_set()
        # Cleared before the caller reads, so that an event just after its read ends the next wait.
        changed.clear()
        return has_news

    following = asyncio.ensure_future(off_loop(tail.follow)(notice))
    try:
        await asyncio.shield(following)
        yield wait
    finally:
        # As a callback, because a client can leave while the subscription is still being made.
        following.add_done_callback(_stop_following)


def _stop_following(following: "asyncio.Future[Callable[[], None]]") -> None:
    if not following.cancelled() and not following.exception():
        following.result()()
