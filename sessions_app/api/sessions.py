from uuid import UUID

from pydantic import Field
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from events_app import selectors as log
from events_app.common.actors import Principal
from events_app.common.web.api import ApiView, documented, paginate, parse_body, parse_query
from events_app.common.web.parsing import Body
from events_app.payloads.chat import MessageReceived
from sessions_app import selectors, services, signals
from sessions_app.bodies import ForkRequest, MessageRequest, SignalRequest, StartRequest
from sessions_app.forks.services import fork_session
from sessions_app.guided.arguments import INDEX_PATTERN
from sessions_app.guided.models import GuidedSession
from sessions_app.models import Status
from sessions_app.replies import EventPage, SessionReply, SessionSummary

EVENTS_PER_PAGE = 500


class SessionFilter(Body):
    status: Status | None = None
    workflow_id: str | None = Field(None, max_length=200)
    parent_id: UUID | None = Field(None, description="Only the children of this session.")
    root_id: UUID | None = Field(None, description="Only this session and its descendants.")
    session_index: str | None = Field(None, pattern=INDEX_PATTERN, description="Of a guided session.")


class EventQuery(Body):
    after: int = Field(0, ge=0, lt=2**63, description="Only events whose `id` is above this.")
    limit: int = Field(EVENTS_PER_PAGE, ge=1, le=EVENTS_PER_PAGE)


class Sessions(ApiView):
    @documented(query=SessionFilter, page_of=SessionSummary)
    def get(self, request: Request) -> Response:
        """List sessions, newest first."""
        wanted = parse_query(request, SessionFilter).model_dump(exclude_none=True)
        if index := wanted.pop("session_index", None):
            wanted["id__in"] = GuidedSession.objects.filter(index=index).values("id")
        rows = selectors.sessions(self.principal).filter(**wanted)
        return paginate(request, rows, "-started_event_id", lambda page: list(map(selectors.summarise, page)))

    @documented(body=StartRequest, replies={201: SessionReply, 200: SessionReply}, errors=[409])
    def post(self, request: Request) -> Response:
        """Start a session. Needs the operator role.

        With your own `session_id` it is safe to send again: the same body gives 200, and another 409.
        """
        body, traceparent = parse_body(request, StartRequest), request.headers.get("traceparent", "")
        return _started(self.principal, services.start_session(self.principal, body, traceparent=traceparent))


def _started(principal: Principal, started: services.Started) -> Response:
    return Response(
        selectors.describe(principal, started.session_id),
        status=201 if started.created else 200,
        headers={"Location": f"/sessions/{started.session_id}"},
    )


class OneSession(ApiView):
    @documented(replies={200: SessionReply}, errors=[404])
    def get(self, request: Request, session_id: UUID) -> Response:
        """Read a session's status, outputs, usage and failure."""
        return Response(selectors.describe(self.principal, session_id))

    @documented(replies={200: SessionReply}, errors=[404, 409])
    def delete(self, request: Request, session_id: UUID) -> Response:
        """Cancel a session and its descendants. Needs the operator role.

        Its open requests are withdrawn, and its record stays. One that has completed or failed gives 409.
        """
        services.cancel_session(self.principal, session_id)
        return Response(selectors.describe(self.principal, session_id))


class SessionEvents(ApiView):
    @documented(query=EventQuery, replies={200: EventPage}, errors=[404])
    def get(self, request: Request, session_id: UUID) -> Response:
        """List a session's events, oldest first.

        The nil UUID names the system stream, which needs the auditor role.
        """
        query = parse_query(request, EventQuery)
        events = log.page(self.principal, session_id, after=query.after, limit=query.limit + 1)
        page, following = events[: query.limit], None
        if len(events) > len(page):
            following = replace_query_param(request.build_absolute_uri(), "after", page[-1].id)
        return Response({"results": [event.as_json() for event in page], "next": following})


class SessionMessages(ApiView):
    @documented(body=MessageRequest, replies={200: MessageReceived}, errors=[404, 409])
    def post(self, request: Request, session_id: UUID) -> Response:
        """Write to a live session. Needs the operator role.

        It steers the agent at its next turn, or is answered as a question. It never decides a request.
        """
        return Response(
            services.send_message(self.principal, session_id, parse_body(request, MessageRequest))
        )


class SessionSignal(ApiView):
    @documented(body=SignalRequest, replies={200: signals.SignalReply}, errors=[404, 409])
    def post(self, request: Request, session_id: UUID, name: str) -> Response:
        """Send a signal, which releases one `wait` stage. Needs the operator role.

        One that comes early is kept. It never decides a request.
        """
        body = parse_body(request, SignalRequest)
        return Response(signals.send_signal(self.principal, session_id, name, body))


class SessionFork(ApiView):
    @documented(body=ForkRequest, replies={201: SessionReply, 200: SessionReply}, errors=[404, 409])
    def post(self, request: Request, session_id: UUID) -> Response:
        """Start a new session that reuses an ended one's outputs up to a stage. Needs the operator role.

        It has the same inputs, and runs on the workflow as it is now. With your own `session_id` it is safe
        to send again.
        """
        body, traceparent = parse_body(request, ForkRequest), request.headers.get("traceparent", "")
        return _started(
            self.principal, fork_session(self.principal, session_id, body, traceparent=traceparent)
        )


class SessionResume(ApiView):
    @documented(replies={200: SessionReply}, errors=[400, 404, 409])
    def post(self, request: Request, session_id: UUID) -> Response:
        """Retry a failed session from its failed stage. Needs the operator role.

        It takes no settings. A session that could only fail the same way gives 409.
        """
        parse_body(request, Body)
        services.resume_session(self.principal, session_id)
        return Response(selectors.describe(self.principal, session_id))
