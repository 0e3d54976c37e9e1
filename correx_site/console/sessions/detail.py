from dataclasses import replace
from uuid import UUID, uuid4

from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.safestring import SafeString

from approvals_app import selectors as approvals
from correx_site.console import timeline
from correx_site.console.approvals.rows import describe_rows
from correx_site.console.frame import Context, console_page, cursor, needs_a_model, typed
from correx_site.console.sessions import event_window, messages, path, results
from correx_site.console.sessions.listing import listed
from correx_site.console.timeline import TimelineEntry
from events_app import audiences
from events_app import selectors as log
from events_app.common.actors import Principal, Role
from events_app.common.errors import BadInput, CorrexError, NotFound
from events_app.common.web.parsing import validated
from events_app.payloads.chat import MessageReceived
from events_app.payloads.inference import TasksUpdated
from events_app.payloads.sessions import FailureTicketOpened, SessionStarted
from events_app.payloads.stages import StageStarted
from events_app.selectors import Stream
from sessions_app import selectors, services
from sessions_app.bodies import ForkRequest, MessageRequest
from sessions_app.forks.services import fork_session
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
        case "fork":
            # The form carries the id, so a second press of the button starts nothing more.
            body = {key: request.POST.get(key) or None for key in ("stage", "session_id")}
            return (
                f"/ui/sessions/{fork_session(principal, session_id, validated(ForkRequest, body)).session_id}"
            )
        case "send":
            if not typed(request, "text").strip():
                raise BadInput("Type a message first.")
            message = {"text": typed(request, "text"), "route": request.POST.get("route") or None}
            services.send_message(principal, session_id, validated(MessageRequest, message))
        case _:
            raise BadInput("do must be cancel, resume, fork or send.")
    return request.path


@console_page("sessions", "sessions/detail.html", on_post=_steer)
def session(request: HttpRequest, principal: Principal, session_id: UUID) -> Context:
    row, stream = selectors.find(principal, session_id), log.stream(principal, session_id)
    page = event_window.window(stream, cursor(request, "until"))
    is_active = row.status in ACTIVE
    family = listed(principal).filter(root_id=row.root_id).reverse()
    children = family.filter(parent_id=session_id)
    waiting = approvals.pending(principal).filter(session_id__in=_line(row, family) if is_active else ())
    started = log.last(stream.filter(sequence=1), 1)[0].payload
    may_act = principal.has(Role.OPERATOR) and audiences.belongs(principal, row.audience)
    may_run_again = may_act and row.kind == "hosted" and not (is_active or row.erased_at)
    points = {}
    if may_run_again and not row.parent_id:
        points = event_window.fork_points(stream)
    shape = _shape(row)
    entries = _with_fates(
        timeline.entries(page.events, everything=bool(request.GET.get("all"))), row, stream, shape
    )
    has_result = row.status == Status.COMPLETED and not row.erased_at
    root = family.filter(id=row.root_id).first() if row.parent_id else None
    forks = listed(principal).filter(lineage_id=row.lineage_id or row.id, forked_from=row.id)
    return {
        "session": row,
        "may_act": may_act,
        "may_resume": may_run_again and services.can_resume(row),
        "root": root,
        "awaited": event_window.latest(stream, StageStarted) if row.waiting_for == "signal" else (),
        "outputs": results.outputs(stream) if has_result else (),
        "reader": messages.next_reader(row, shape),
        "may_run_again": may_run_again,
        "forks": forks[:MOST_LISTED],
        "is_active": is_active,
        "erasure": log.erasure(principal, session_id) if row.erased_at else None,
        "ancestry": started.ancestry if isinstance(started, SessionStarted) else (),
        "window": page,
        "entries": [replace(entry, fork=_fork_form(points.get(entry.event.sequence))) for entry in entries],
        "is_writing": is_active and page.is_latest and timeline.awaits_model(page.events),
        "requests": describe_rows(waiting[:MOST_BANNERS]),
        "more_requests": max(waiting.count() - MOST_BANNERS, 0),
        "graph": shape and _drawing(row, stream, shape),
        "tasks": [task for _, listed in event_window.latest(stream, TasksUpdated) for task in listed.tasks],
        "children": children[:MOST_LISTED],
        "child_count": children.count(),
        "guided": selectors.guided(row),
        "draft": typed(request, "text"),
        "causes": event_window.latest(stream, FailureTicketOpened, MOST_LISTED) if row.failure_reason else (),
        "needs_a_model": row.failure_reason == "provider_not_configured" and needs_a_model(),
    }


@console_page("sessions", "sessions/event.html")
def event(request: HttpRequest, principal: Principal, session_id: UUID, sequence: int) -> Context:
    row, stream = selectors.find(principal, session_id), log.stream(principal, session_id)
    # The events just before it give it its context.
    events = log.last(stream.filter(sequence__lte=sequence), event_window.STEP)
    if not events or events[-1].sequence != sequence:
        raise NotFound(f"Session {session_id} has no event {sequence}.")
    [entry] = _with_fates([timeline.last_in_full(events)], row, stream, _shape(row))
    return {"session": row, "entry": entry, "raw": events[-1].as_json()}


def _fork_form(stage: str | None) -> Context | None:
    return None if stage is None else {"stage": stage, "session_id": uuid4()}


def _line(row: Session, family: QuerySet[Session]) -> set[UUID]:
    """The session and its descendants, as it waits for their requests too. A parent precedes its children."""
    line = {row.id}
    for relative, parent_id in family.values_list("id", "parent_id"):
        if parent_id in line:
            line.add(relative)
    return line


def _with_fates(
    entries: list[TimelineEntry], row: Session, stream: Stream, shape: graph.Graph | None
) -> list[TimelineEntry]:
    if not any(isinstance(entry.event.written, MessageReceived) for entry in entries):
        return entries
    fates = messages.fates(messages.sent_to(stream), row, messages.next_reader(row, shape))
    return [messages.told(entry, fates.get(entry.event.sequence)) for entry in entries]


def _shape(row: Session) -> graph.Graph | None:
    pinned = row.workflow_hash
    try:
        return guided_versions.graph_of(pinned) if row.kind == "guided" else graph.of(versions.load(pinned))
    except CorrexError:
        # The record stays readable even when this release cannot load the version that it ran on.
        return None


def _drawing(row: Session, stream: Stream, shape: graph.Graph) -> SafeString:
    current = None if row.status == Status.COMPLETED else row.stage
    return SafeString(svg.svg(shape, *path.taken(stream, is_erased=bool(row.erased_at)), current=current))
