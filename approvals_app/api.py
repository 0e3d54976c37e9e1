"""The REST routes for requests, grants and notifications."""

from datetime import UTC, datetime
from functools import partial
from typing import Literal
from uuid import UUID

from pydantic import Field
from rest_framework.request import Request
from rest_framework.response import Response

from approvals_app import selectors, services
from approvals_app.bodies import Decision, GrantRequest, OutsideRequest
from approvals_app.replies import (
    ApprovalReply,
    DeliveryReply,
    DeliveryState,
    GrantPreview,
    GrantReply,
    UseReply,
)
from approvals_app.requests import outside
from events_app.common.actors import Principal
from events_app.common.web.api import ApiView, documented, paginate, parse_body, parse_query
from events_app.common.web.parsing import Body
from events_app.long_poll import LongPoll, Wait
from events_app.payloads.approvals import ApprovalEdited, ApprovalKind, ApprovalResolved

_CHANGES = (ApprovalResolved.type_name, ApprovalEdited.type_name)


class ApprovalFilter(Body):
    status: Literal["pending", "approved", "rejected", "expired", "withdrawn"] | None = None
    session_id: UUID | None = None
    root_id: UUID | None = Field(None, description="A session together with all its descendants.")
    workflow_id: str | None = None
    kind: ApprovalKind | None = None


class GrantFilter(Body):
    status: Literal["active", "expired", "revoked"] | None = None
    workflow_id: str | None = None


class DeliveryFilter(Body):
    status: DeliveryState | None = None
    target: str | None = None


class Approvals(ApiView):
    @documented(query=ApprovalFilter, page_of=ApprovalReply)
    def get(self, request: Request) -> Response:
        """List requests, newest first."""
        rows = selectors.requests(self.principal).filter(
            **parse_query(request, ApprovalFilter).model_dump(exclude_none=True)
        )
        return paginate(request, rows, "-requested_event_id", selectors.describe_all)

    @documented(body=OutsideRequest, replies={201: ApprovalReply, 200: ApprovalReply}, errors=[409])
    def post(self, request: Request) -> Response:
        """Ask for a person's approval of something that you will do yourself. Needs the operator role."""
        approval_id, created = outside.ask(self.principal, parse_body(request, OutsideRequest))
        return Response(selectors.describe(self.principal, approval_id), status=201 if created else 200)


class OneApproval(ApiView):
    @documented(query=Wait, replies={200: ApprovalReply}, errors=[404])
    def get(self, request: Request, id: UUID) -> Response:
        """Read a request or, with `wait`, wait for its outcome."""
        return LongPoll(
            self,
            partial(_as_it_stands, id),
            parse_query(request, Wait).wait,
            is_news=lambda reply, event: event.type in _CHANGES and event.data["approval_id"] == str(id),
            changes_at=lambda reply: reply.expires_at,
        )


def _as_it_stands(approval_id: UUID, principal: Principal) -> ApprovalReply:
    reply = selectors.describe(principal, approval_id)
    if reply.status == "pending" and reply.expires_at <= datetime.now(UTC):
        services.expire(approval_id)
        return selectors.describe(principal, approval_id)
    return reply


class Decisions(ApiView):
    @documented(body=Decision, replies={200: ApprovalReply}, errors=[404, 409])
    def post(self, request: Request, id: UUID) -> Response:
        """Approve, reject, or edit and approve. Needs the approver role, and a token that can approve."""
        services.decide(self.principal, id, parse_body(request, Decision))
        return Response(selectors.describe(self.principal, id))


class GrantPreviews(ApiView):
    @documented(query=GrantRequest, replies={200: GrantPreview}, errors=[404, 409])
    def get(self, request: Request, id: UUID) -> Response:
        """Show exactly what a grant given with this request would allow. Nothing is saved."""
        return Response(selectors.preview_grant(self.principal, id, parse_query(request, GrantRequest)))


class Grants(ApiView):
    @documented(query=GrantFilter, page_of=GrantReply)
    def get(self, request: Request) -> Response:
        """List grants with their uses, newest first."""
        wanted = parse_query(request, GrantFilter).model_dump(exclude_none=True)
        rows = selectors.grants(self.principal, wanted.pop("status", None)).filter(**wanted)
        return paginate(
            request, rows, "-created_event_id", partial(selectors.describe_grants, self.principal)
        )


class OneGrant(ApiView):
    @documented(replies={200: GrantReply}, errors=[404])
    def get(self, request: Request, id: UUID) -> Response:
        """Read a grant."""
        return Response(selectors.describe_grant(self.principal, id))

    @documented(replies={200: GrantReply}, errors=[404])
    def delete(self, request: Request, id: UUID) -> Response:
        """Revoke a grant; its record stays. Needs the approver role, and a token that can approve."""
        services.revoke_grant(self.principal, id)
        return Response(selectors.describe_grant(self.principal, id))


class GrantUses(ApiView):
    @documented(page_of=UseReply, errors=[404])
    def get(self, request: Request, id: UUID) -> Response:
        """List every call that a grant let through, newest first."""
        uses = selectors.uses(self.principal).filter(grant=selectors.find_grant(self.principal, id))
        return paginate(request, uses, "-event_id", lambda rows: list(map(UseReply.taken_from, rows)))


class Notifications(ApiView):
    @documented(query=DeliveryFilter, page_of=DeliveryReply)
    def get(self, request: Request) -> Response:
        """List notifications and webhook messages with their attempts, newest first."""
        rows = selectors.deliveries(self.principal).filter(
            **parse_query(request, DeliveryFilter).model_dump(exclude_none=True)
        )
        return paginate(request, rows, "-id", lambda page: list(map(DeliveryReply.taken_from, page)))
