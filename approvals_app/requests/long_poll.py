"""Waiting for a request's outcome on the event loop, with no thread and no database connection."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from uuid import UUID

from approvals_app import selectors, services
from approvals_app.replies import ApprovalReply
from events_app.common.actors import Principal
from events_app.common.web.api import off_loop
from events_app.common.web.principals import current_principal
from events_app.envelope import Event
from events_app.store import tail

_CHANGES = ("approval.resolved", "approval.edited")


async def settled(principal: Principal, approval_id: UUID, seconds: float) -> ApprovalReply:
    """The request once it has an outcome or, failing that, as it stands after `seconds`."""
    reply = await off_loop(_as_it_stands)(principal, approval_id)
    if reply.status != "pending" or not seconds:
        return reply
    loop, changed = asyncio.get_running_loop(), asyncio.Event()
    give_up_at = loop.time() + seconds

    def notice(events: Sequence[Event]) -> None:
        if any(event.type in _CHANGES and event.data["approval_id"] == str(approval_id) for event in events):
            loop.call_soon_threadsafe(changed.set)

    following = asyncio.ensure_future(off_loop(tail.follow)(notice))
    try:
        await asyncio.shield(following)
        while True:
            # Cleared before the read, so that a decision made just after it still ends the wait.
            changed.clear()
            principal = await off_loop(_with_current_groups)(principal)
            reply = await off_loop(_as_it_stands)(principal, approval_id)
            left = give_up_at - loop.time()
            if reply.status != "pending" or left <= 0:
                return reply
            to_deadline = (reply.expires_at - datetime.now(UTC)).total_seconds()
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), min(left, max(to_deadline, 0.05)))
    finally:
        # As a callback, because a client can leave while the subscription is still being made.
        following.add_done_callback(_stop_following)


def _stop_following(following: "asyncio.Future[Callable[[], None]]") -> None:
    if not following.cancelled() and not following.exception():
        following.result()()


def _with_current_groups(principal: Principal) -> Principal:
    """The caller may leave a team while they wait."""
    current = current_principal(principal.actor) if principal.groups else None
    return replace(principal, groups=current.groups if current else frozenset())


def _as_it_stands(principal: Principal, approval_id: UUID) -> ApprovalReply:
    reply = selectors.describe(principal, approval_id)
    if reply.status == "pending" and reply.expires_at <= datetime.now(UTC):
        services.expire(approval_id)
        return selectors.describe(principal, approval_id)
    return reply
