"""Seeing a session through to its end, whether this process advances it or a server does."""

import signal
from collections import deque
from contextlib import ExitStack, suppress
from types import FrameType
from typing import Self
from uuid import UUID

from events_app.common.actors import Principal
from events_app.common.errors import Conflict
from events_app.envelope import Event
from events_app.payloads.approvals import ApprovalEdited, ApprovalRequested
from events_app.payloads.sessions import SessionCancelled, SessionCompleted, SessionFailed
from sessions_app import runners, selectors, services
from sessions_app.replies import SessionReply
from sessions_app.terminal.displays import Display
from sessions_app.terminal.feed import Feed
from sessions_app.terminal.prompts import Prompter

POLL_SECONDS = 0.2


class Interruption:
    """Notes the first Ctrl-C or SIGTERM, so that it cannot break off a write. A second ends the process."""

    def __init__(self) -> None:
        self.signal: int | None = None

    def __enter__(self) -> Self:
        self._before = {
            number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)
        }
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.signal = number
        for handled in (signal.SIGINT, signal.SIGTERM):
            signal.signal(handled, signal.SIG_DFL)


def follow(
    principal: Principal, session_id: UUID, display: Display, interruption: Interruption, *, after: int = 0
) -> SessionReply:
    """Show the events whose id is above `after`, until the session ends."""
    prompter = Prompter(principal, lambda: interruption.signal is not None)
    to_ask: deque[UUID] = deque()
    with ExitStack() as running:
        feed = running.enter_context(Feed(principal, session_id, after))
        running.callback(runners.start(only=session_id).stop)
        while not _show_news(feed, display, session_id, to_ask):
            if interruption.signal:
                # It may have ended by itself in the meantime.
                with suppress(Conflict):
                    services.cancel_session(principal, session_id)
            elif to_ask:
                display.pause()
                prompter.ask(to_ask.popleft())
            else:
                feed.wait(POLL_SECONDS)
    session = selectors.describe(principal, session_id)
    display.finish(session)
    return session


def _show_news(feed: Feed, display: Display, session_id: UUID, to_ask: deque[UUID]) -> bool:
    """Whether the session has ended."""
    has_ended = False
    for item in feed.read():
        display.show(item)
        match item.payload if isinstance(item, Event) else None:
            case ApprovalRequested(approval_id=asked) | ApprovalEdited(approval_id=asked) if (
                asked not in to_ask
            ):
                to_ask.append(asked)
            case SessionCompleted() | SessionFailed() | SessionCancelled() if item.session_id == session_id:
                has_ended = True
    return has_ended
