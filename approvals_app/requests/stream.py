"""A request's state, folded from its checked events. The table only says where they start."""

from dataclasses import dataclass
from typing import Self
from uuid import UUID

from approvals_app.models import Approval
from approvals_app.requests import rules
from approvals_app.requests.rules import Request
from events_app import audiences, store
from events_app.common.actors import Actor
from events_app.envelope import Event
from events_app.payloads import Payload
from events_app.payloads.approvals import ApprovalRequested
from events_app.replay import Replay
from events_app.selectors import one


@dataclass(frozen=True, kw_only=True)
class History(Replay[Request]):
    requested_event_id: int

    @property
    def request(self) -> Request:
        return self.state

    @property
    def stream_id(self) -> UUID:
        return self.session_id

    @classmethod
    def of(cls, approval_id: UUID) -> Self:
        row = one(Approval.objects.only("stream_id", "sequence", "audience"), approval_id, "approval")
        stream_id, sequence = row.stream_id, row.sequence
        events = store.load(stream_id, after=sequence - 1)
        asked = events[0].payload if events else None
        if not isinstance(asked, ApprovalRequested) or asked.approval_id != approval_id:
            raise store.TamperedLog(stream_id, sequence, f"request {approval_id} is not there")
        return cls(
            stream_id,
            _evolve,
            Request(asked, asked.terms, teams=audiences.teams_in(row.audience)),
            requested_event_id=events[0].id,
        ).after(events)

    def appended(self, *payloads: Payload, actor: Actor) -> Self:
        cause = self.requested_event_id
        return self.after(
            store.append(self.stream_id, payloads, actor=actor, after=self.sequence, caused_by=cause)
        )


def _evolve(request: Request, event: Event) -> Request:
    # The session's other events share the stream, and need not be parsed.
    return (
        rules.evolve(request, event.actor, event.payload) if event.type.startswith("approval.") else request
    )
