"""The REST routes for agents."""

from importlib import resources
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe
from rest_framework.request import Request
from rest_framework.response import Response

from events_app.common.web.api import ApiView, documented, parse_body, parse_query
from events_app.long_poll import LongPoll, Wait
from sessions_app.governed import client, rules, services
from sessions_app.governed.bodies import (
    CallerReply,
    CallRecord,
    CallReply,
    CallRequest,
    CallResult,
    EndReply,
    RunName,
)


class AgentView(ApiView):
    admits_agents = True


class Calls(AgentView):
    @documented(body=CallRequest, query=Wait, replies={200: CallReply}, errors=[409])
    def post(self, request: Request) -> Response:
        """Ask before running a tool. Send the same body again, with `wait`, while the reply is `pending`."""
        body, seconds = parse_body(request, CallRequest), parse_query(request, Wait).wait
        return LongPoll(
            self,
            lambda principal: services.ask(principal, body),
            seconds,
            is_news=lambda reply, event: rules.is_news_for(reply.session_id, event),
        )


class OneCall(AgentView):
    @documented(replies={200: CallRecord}, errors=[404])
    def get(self, request: Request, id: UUID) -> Response:
        """Read what became of one of your own calls."""
        return Response(services.describe(self.principal, id))


class Results(AgentView):
    @documented(body=CallResult, replies={200: CallRecord}, errors=[404, 409])
    def post(self, request: Request, id: UUID) -> Response:
        """Report the result or the error of a call that was allowed."""
        return Response(services.report(self.principal, id, parse_body(request, CallResult)))


class End(AgentView):
    @documented(body=RunName, replies={200: EndReply})
    def post(self, request: Request) -> Response:
        """End a governed session. Its waiting calls are withdrawn, and those with no result are unknown."""
        return Response(EndReply(session_id=services.end(self.principal, parse_body(request, RunName))))


class Caller(AgentView):
    @documented(replies={200: CallerReply})
    def get(self, request: Request) -> Response:
        """Say whose token this is, and which roles it carries."""
        return Response(CallerReply(name=self.principal.actor.name, roles=sorted(self.principal.roles)))


@require_safe
def download(request: HttpRequest, name: str) -> HttpResponse:
    """The files for an agent's machine. They are the same for everyone, so no token is needed."""
    source = resources.files(client).joinpath(f"{name}.py").read_bytes()
    return HttpResponse(source, content_type="text/plain; charset=utf-8")
