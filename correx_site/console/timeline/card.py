from collections.abc import Sequence
from dataclasses import dataclass, field
from uuid import UUID

from correx_site.console.timeline.blocks import Block
from events_app.envelope import Event
from events_app.payloads import approvals, governed, tools


@dataclass(frozen=True)
class Card:
    title: str
    icon: str = "dot"
    tone: str = "plain"
    subject: str = ""
    notes: Sequence[str] = ()
    body: Sequence[Block] = ()
    # What a model thought first. It is always folded.
    reasoning: str = ""
    link: tuple[str, str] | None = None
    folded: bool = False
    # Bookkeeping, or said better by a later event. It is shown only to someone who asks for every event.
    minor: bool = False


@dataclass
class Around:
    """What the other events of the page say about one."""

    started: dict[str, tools.ToolStarted] = field(default_factory=dict)
    received: dict[str, governed.CallReceived] = field(default_factory=dict)
    ended: set[str] = field(default_factory=set)
    # Each settled request's closing comment.
    settled: dict[UUID, str] = field(default_factory=dict)
    questions: set[UUID] = field(default_factory=set)

    @classmethod
    def of(cls, events: Sequence[Event]) -> "Around":
        around = cls()
        for event in events:
            match event.payload:
                case tools.ToolStarted() as started:
                    around.started[started.call_id] = started
                case governed.CallReceived() as received:
                    around.received[received.call_id] = received
                case tools.ToolCompleted(call_id=call_id) | tools.ToolFailed(call_id=call_id):
                    around.ended.add(call_id)
                case approvals.ApprovalRequested(approval_id=key, kind="question"):
                    around.questions.add(key)
                case approvals.ApprovalResolved(approval_id=key, comment=comment):
                    around.settled[key] = comment
        return around
