"""What operators wrote to a request's session, which whoever decides must not miss."""

from typing import NamedTuple

from approvals_app import inbox
from approvals_app.models import Approval, Status
from correx_site.console.sessions import messages
from correx_site.console.sessions.messages import Message
from events_app import selectors as log
from events_app.common.actors import Principal
from events_app.payloads.sessions import SessionStarted

MOST_SHOWN = 10


class Written(NamedTuple):
    latest: list[Message]
    earlier: int
    # For someone who is named on the request, and may not read its session.
    is_withheld: bool


def written_to(principal: Principal, row: Approval) -> Written:
    """Those sent while it waited and those that no agent had read by then, to its session or one above it."""
    readable = log.events(principal)
    streams = [row.stream_id]
    for event in log.last(readable.filter(session_id=row.stream_id, sequence=1), 1):
        if isinstance(event.payload, SessionStarted):
            streams += [ancestor.session_id for ancestor in event.payload.ancestry]
    if row.resolved_event_id:
        readable = readable.filter(id__lt=row.resolved_event_id)
    found = [
        message
        for stream_id in streams
        for message in messages.sent_to(readable.filter(session_id=stream_id))
        if not message.event.is_erased
        and (message.event.id > row.requested_event_id or message.was_unread_at(row.requested_event_id))
    ]
    found.sort(key=lambda message: message.event.id)
    is_withheld = not found and row.status == Status.PENDING and inbox.was_written_to(row)
    return Written(found[-MOST_SHOWN:], max(len(found) - MOST_SHOWN, 0), is_withheld)
