"""A request's state, folded from its checked events. The table only says where they start."""

from dataclasses import dataclass, replace
from typing import Self
from uuid import UUID

from approvals_app.errors import UnknownApproval
from approvals_app.models import Approval
from approvals_app.requests import rules
from approvals_app.requests.rules import Request
from events_app import store
from events_app.common.actors import Actor
from events_app.envelope import Event
from events_app.payloads import Payload
from events_app.payloads.approvals import ApprovalRequested


@dataclass(frozen=True)
class History:
    request: Request
    stream_id: UUID
    sequence: int
    requested_event_id: int

    @classmethod
    def of(cls, approval_id: UUID) -> Self:
        place = Approval.objects.filter(id=approval_id).values_list("stream_id", "sequence").first()
        if place is None:
            raise UnknownApproval(approval_id)
        stream_id, sequence = place
        events = store.load(stream_id, after=sequence - 1)
        asked = events[0].payload if events else None
        if not isinstance(asked, ApprovalRequested) or asked.approval_id != approval_id:
            raise store.TamperedLog(stream_id, sequence, f"request {approval_id} is not there")
        return cls(Request(asked, asked.terms), stream_id, sequence, events[0].id)._after(events)

    def caught_up(self) -> Self:
        return self._after(store.load(self.stream_id, after=self.sequence))

    def appended(self, *payloads: Payload, actor: Actor) -> Self:
        return self._after(
            store.append(
                self.stream_id, payloads, actor=actor, after=self.sequence, caused_by=self.requested_event_id
            )
        )

    def _after(self, events: list[Event]) -> Self:
        request = self.request
        for event in events:
            if event.type.startswith("approval."):
                request = rules.evolve(request, event.actor, event.payload)
        return replace(self, request=request, sequence=events[-1].sequence if events else self.sequence)
