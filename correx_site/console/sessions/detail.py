from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django.http import HttpRequest
from django.template.response import TemplateResponse
from django.utils.safestring import SafeString

from approvals_app.models import Approval
from approvals_app.models import Status as ApprovalStatus
from correx_site.console import timeline
from correx_site.console.approvals.rows import describe_rows
from correx_site.console.frame import console_page, cursor, needs_a_model, typed
from correx_site.console.sessions import event_window
from events_app.common.actors import Principal
from events_app.common.errors import BadInput, CorrexError, NotFound
from events_app.common.web.parsing import validated
from events_app.payloads.inference import TasksUpdated
from events_app.payloads.sessions import FailureTicketOpened, SessionStarted
from sessions_app import services
from sessions_app.bodies import MessageRequest
from sessions_app.guided.models import GuidedSession
from sessions_app.models import ACTIVE, Session, Status
from workflows_app import versions
from workflows_app.diagram import graph, svg
from workflows_app.guided import versions as guided_versions

MOST_LISTED = 20
# More would push the timeline off a phone's screen.
MOST_BANNERS = 3


def _steer(request: HttpRequest, principal: Principal, session_id: UUID) -> str:
    match request.POST.get("do"):
        case "cancel":
            services.cancel_session(principal, session_id)
        case "resume":
            services.resume_session(principal, session_id)
        case "send":
            message = {"text": typed(request, "text"), "route": request.POST.get("route") or None}
            services.send_message(principal, session_id, validated(MessageRequest, message))
        case _:
            raise BadInput("do must be cancel, resume or send.")
    return request.path


@console_page("sessions", on_post=_steer)
def session(request: HttpRequest, session_id: UUID) -> TemplateResponse:
    row = _find(session_id)
    page = event_window.window(session_id, cursor(request, "until"))
    is_active = row.status in ACTIVE
    children = Session.objects.filter(parent_id=session_id, root_id=row.root_id).order_by("started_event_id")
    waiting = _waiting_requests(row) if is_active else Approval.objects.none()
    started = event_window.event_at(session_id, 1).payload
    context = {
        "session": row,
        "is_active": is_active,
        "ancestry": started.ancestry if isinstance(started, SessionStarted) else (),
        "window": page,
        "entries": timeline.entries(page.events, everything=bool(request.GET.get("all"))),
        "is_writing": is_active and page.is_latest and timeline.awaits_model(page.events),
        "requests": describe_rows(list(waiting[:MOST_BANNERS])),
        "more_requests": max(waiting.count() - MOST_BANNERS, 0),
        "graph": _drawing(row),
        "tasks": [
            task for _, listed in event_window.latest(session_id, TasksUpdated) for task in listed.tasks
        ],
        "children": children[:MOST_LISTED],
        "child_count": children.count(),
        "guided": GuidedSession.objects.filter(id=session_id).first() if row.kind == "guided" else None,
        "draft": typed(request, "text"),
        **(_failure(row) if row.status == Status.FAILED else {}),
    }
    return TemplateResponse(request, "sessions/detail.html", context)


@console_page("sessions")
def event(request: HttpRequest, session_id: UUID, sequence: int) -> TemplateResponse:
    row, events = _find(session_id), event_window.leading_to(session_id, sequence)
    context = {"session": row, "entry": timeline.last_in_full(events), "raw": events[-1].as_json()}
    return TemplateResponse(request, "sessions/event.html", context)


def _find(session_id: UUID) -> Session:
    row = Session.objects.filter(id=session_id).first()
    if row is None:
        raise NotFound(f"There is no session {session_id}.")
    return row


def _waiting_requests(row: Session) -> QuerySet[Approval]:
    """Its own and its descendants', as it waits for those too."""
    family = Approval.objects.filter(status=ApprovalStatus.PENDING, root_id=row.root_id)
    if row.parent_id is not None:
        parents = dict(Session.objects.filter(root_id=row.root_id).values_list("id", "parent_id"))
        line, generation = set[UUID](), {row.id}
        while generation:
            line |= generation
            generation = {child for child, parent in parents.items() if parent in generation}
        family = family.filter(session_id__in=line)
    return family.order_by("requested_event_id")


def _drawing(row: Session) -> SafeString | None:
    pinned = row.workflow_hash
    try:
        shape = guided_versions.graph_of(pinned) if row.kind == "guided" else graph.of(versions.load(pinned))
    except CorrexError:
        # The record stays readable even when this release cannot load the version that it ran on.
        return None
    current = None if row.status == Status.COMPLETED else row.stage
    return SafeString(svg.svg(shape, *event_window.path_taken(row.id), current=current))


def _failure(row: Session) -> dict[str, Any]:
    return {
        "causes": event_window.latest(row.id, FailureTicketOpened, MOST_LISTED),
        "needs_a_model": row.failure_reason == "provider_not_configured" and needs_a_model(),
    }
