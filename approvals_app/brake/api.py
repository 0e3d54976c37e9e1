"""The REST routes for the brake."""

from datetime import datetime

from pydantic import Field
from rest_framework.request import Request
from rest_framework.response import Response

from approvals_app.brake import services
from events_app.common.actors import Principal
from events_app.common.values import Value
from events_app.common.web.api import ApiView, documented, parse_body
from events_app.common.web.parsing import Body


class UnpauseRequest(Body):
    workflow_id: str | None = Field(None, min_length=1, max_length=200, description="Omit it for everything.")


class PauseRequest(UnpauseRequest):
    reason: str = Field(max_length=services.MAX_REASON)


class PauseReply(Value):
    workflow_id: str | None
    reason: str
    paused_by: str
    paused_at: datetime


class BrakeReply(Value):
    pauses: list[PauseReply] = Field(description="Those in force, oldest first.")


class Pausing(ApiView):
    @documented(replies={200: BrakeReply})
    def get(self, request: Request) -> Response:
        """List the pauses in force."""
        return _brake(self.principal)

    @documented(body=PauseRequest, replies={200: BrakeReply}, errors=[404])
    def post(self, request: Request) -> Response:
        """Stop new model and tool calls from starting. Needs the admin role."""
        body = parse_body(request, PauseRequest)
        services.pause(self.principal, body.reason, body.workflow_id)
        return _brake(self.principal)


class Unpausing(ApiView):
    @documented(body=UnpauseRequest, replies={200: BrakeReply}, errors=[409])
    def post(self, request: Request) -> Response:
        """End a pause. Needs the admin role, and a token that can approve."""
        services.unpause(self.principal, parse_body(request, UnpauseRequest).workflow_id)
        return _brake(self.principal)


def _brake(principal: Principal) -> Response:
    pauses = [
        PauseReply(
            workflow_id=row.workflow_id or None,
            reason=row.reason,
            paused_by=row.paused_by,
            paused_at=row.paused_at,
        )
        for row in services.in_force(principal)
    ]
    return Response(BrakeReply(pauses=pauses))
