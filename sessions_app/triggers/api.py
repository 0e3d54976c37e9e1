from typing import Any, Literal
from uuid import UUID, uuid4

from pydantic import BaseModel, Field
from rest_framework.request import Request
from rest_framework.response import Response

from events_app.common.web.api import ApiView, OpenView, documented, parse_body
from events_app.common.web.parsing import Body
from sessions_app import selectors as sessions
from sessions_app.replies import SessionReply
from sessions_app.triggers import selectors, services
from sessions_app.triggers.deliveries import Delivery
from sessions_app.triggers.selectors import TriggerReply


class TriggerList(BaseModel):
    results: list[TriggerReply]
    next: None = None


class WebhookReply(BaseModel):
    """A sender is told only which session it started, since its secret gives no right to read one."""

    outcome: Literal["started", "repeated", "ignored", "pong"]
    id: UUID | None = Field(description="The session's id.")


class RunRequest(Body):
    body: Any = Field({}, description="What a webhook's templates see as `body`.")
    session_id: UUID | None = Field(None, description="Makes the request safe to send again.")


class Triggers(ApiView):
    @documented(replies={200: TriggerList})
    def get(self, request: Request) -> Response:
        """List the triggers, each with its next time and its recent starts and skips."""
        listed = selectors.visible(self.principal)
        return Response(TriggerList(results=[selectors.describe(self.principal, found) for found in listed]))


class TriggerWebhook(OpenView):
    @documented(replies={201: WebhookReply, 200: WebhookReply}, errors=[400, 401, 409, 413, 503])
    def post(self, request: Request, workflow_id: str, name: str) -> Response:
        """Deliver a webhook, signed as its trigger's `verify` says.

        It gives 201 for a new session, and 200 for a repeat, a ping or a false `when`.
        """
        headers = {header.lower(): value for header, value in request.headers.items()}
        outcome, session_id = services.receive(workflow_id, name, Delivery(request.body, headers))
        return Response({"outcome": outcome, "id": session_id}, status=201 if outcome == "started" else 200)


class TriggerRun(ApiView):
    @documented(body=RunRequest, replies={201: SessionReply, 200: SessionReply}, errors=[409])
    def post(self, request: Request, workflow_id: str, name: str) -> Response:
        """Run a trigger now, as its starter. Needs the operator role."""
        given = parse_body(request, RunRequest)
        started = services.run_by_hand(
            self.principal, workflow_id, name, given.body, given.session_id or uuid4()
        )
        reply = sessions.describe(self.principal, started.session_id)
        return Response(reply, status=201 if started.created else 200)


class TriggerPause(ApiView):
    @documented(replies={200: TriggerReply})
    def post(self, request: Request, workflow_id: str, name: str) -> Response:
        """Pause a trigger. Needs the operator role."""
        parse_body(request, Body)
        return self._set(workflow_id, name, is_paused=True)

    @documented(replies={200: TriggerReply})
    def delete(self, request: Request, workflow_id: str, name: str) -> Response:
        """Unpause a trigger, which catches nothing up. Needs the operator role."""
        return self._set(workflow_id, name, is_paused=False)

    def _set(self, workflow_id: str, name: str, *, is_paused: bool) -> Response:
        services.set_paused(self.principal, workflow_id, name, is_paused=is_paused)
        return Response(selectors.describe(self.principal, selectors.find(self.principal, workflow_id, name)))
