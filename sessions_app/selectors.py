"""The sessions and artifacts that a principal may see. Services find a session here before changing it."""

from collections import Counter
from datetime import datetime
from uuid import UUID

from django.db.models import Count, QuerySet

from events_app import audiences, store
from events_app import selectors as log
from events_app.common.actors import Actor, Principal, Role
from events_app.common.errors import NotFound
from events_app.common.values import JsonObject
from events_app.envelope import SYSTEM_STREAM
from events_app.models import Artifact, StoredEvent
from events_app.payloads.attribution import Attribution
from events_app.payloads.forks import ReuseStopped, SessionForked
from events_app.payloads.inference import Task, TasksUpdated
from events_app.payloads.sessions import Failure, FailureTicketOpened, SessionStarted
from events_app.payloads.stages import StageCompleted
from sessions_app import shown_events
from sessions_app.guided.models import GuidedSession
from sessions_app.models import ACTIVE, Session, Status
from sessions_app.replies import ForkReply, LayerCount, SessionReply, SessionSummary, SessionUsage, Ticket
from workflows_app import selectors as workflows
from workflows_app.models import WorkflowVersion


def sessions(principal: Principal) -> QuerySet[Session]:
    rows = _visible(principal)
    if not audiences.sees_everything(principal):
        rows = log.listed(rows, "started_event_id", rows.values_list("started_event_id"))
    return rows.order_by("-started_event_id")


def find(principal: Principal, session_id: UUID) -> Session:
    return log.one(_visible(principal), session_id, "session")


def find_to_change(principal: Principal, session_id: UUID) -> Session:
    """Auditors see every team's sessions, but only its members and admins act on them."""
    row = find(principal, session_id)
    audiences.require_member(principal, row.audience, f"Session {session_id}")
    return row


def descendants(session_id: UUID) -> list[UUID]:
    """For auditors, who see everything. A parent starts before its children, so one pass finds them all."""
    root = Session.objects.filter(id=session_id).values("root_id")
    family, line = Session.objects.filter(root_id__in=root).order_by("started_event_id"), {session_id: None}
    for relative, parent_id in family.values_list("id", "parent_id"):
        if parent_id in line:
            line[relative] = None
    return list(line)[1:]


def count_by(rows: QuerySet[Session], column: str) -> dict[str, int]:
    return dict(rows.order_by().values_list(column).annotate(Count("id")))


def guided(row: Session) -> GuidedSession | None:
    return GuidedSession.objects.filter(id=row.id).first() if row.kind == "guided" else None


def summarise(row: Session) -> SessionSummary:
    return SessionSummary.taken_from(
        row,
        starter=Actor.in_columns(row, "starter"),
        usage=SessionUsage.taken_from(row, total_tokens=row.input_tokens + row.output_tokens),
        failure=_failure(row.failure_reason, row.failure_attribution, row.failure_message),
    )


def describe(principal: Principal, session_id: UUID) -> SessionReply:
    """Clients poll this, so it reads only the few events that it shows, and not the model's history."""
    # The row is read first, so a session that it calls completed has all its outputs.
    row = find(principal, session_id)
    inputs: JsonObject = {}
    outputs: dict[str, JsonObject] = {}
    tasks: tuple[Task, ...] = ()
    tickets = []
    for event in shown_events.of(session_id):
        match event.payload:
            case SessionStarted() as started:
                inputs = started.inputs
            case StageCompleted(stage=stage, output=output):
                outputs[stage] = output
            case TasksUpdated() as updated:
                tasks = updated.tasks
            case FailureTicketOpened(stage=stage, failure=failure):
                tickets.append(Ticket(event_id=event.id, stage=stage, failure=failure.classified()))
    index = known.index if (known := guided(row)) else None
    return SessionReply.taken_from(
        summarise(row),
        inputs=inputs,
        outputs=outputs,
        tasks=tasks,
        tickets=tickets,
        fork=_fork(row) if row.forked_from else None,
        session_index=index,
    )


def _fork(row: Session) -> ForkReply | None:
    kinds = [kind.type_name for kind in (SessionForked, StageCompleted, ReuseStopped)]
    forked, *later = (event.payload for event in store.read_everything(session_id=row.id, types=kinds))
    if not isinstance(forked, SessionForked):
        return None
    stop = next((payload for payload in later if isinstance(payload, ReuseStopped)), None)
    reused = [payload.stage for payload in later if isinstance(payload, StageCompleted) and payload.reused]
    if stop is None and row.status in ACTIVE:
        reused = [visit.stage for visit in forked.visits if not (visit.obstacle or visit.answer)]
        stop = next(
            (ReuseStopped(stage=v.stage, reason=v.obstacle) for v in forked.visits if v.obstacle), None
        )
    return ForkReply.taken_from(
        forked, reused=reused, stopped_at=stop and stop.stage, stopped_because=stop and stop.reason
    )


def artifact(principal: Principal, address: str) -> bytes:
    """Content is stored once, so it is for whoever may read some event or workflow version that holds it."""
    origin = log.one(Artifact.objects.only("event_id"), address, "artifact").event_id
    is_version = WorkflowVersion.objects.filter(hash=address).exists()
    if (
        audiences.sees_everything(principal)
        or (is_version and workflows.versions(principal).filter(hash=address).exists())
        or log.refers_to(principal, address, since=origin)
    ):
        return store.read_artifact(address)
    if not is_version and StoredEvent.objects.filter(id=origin, session_id=SYSTEM_STREAM).exists():
        principal.require(Role.AUDITOR)
    raise NotFound(f"There is no artifact {address}.")


def count_failures(principal: Principal, workflow_id: str | None, since: datetime | None) -> list[LayerCount]:
    """The sessions that stand failed, by layer, most first. One that was resumed no longer counts."""
    failed = sessions(principal).filter(status=Status.FAILED).order_by()
    if workflow_id is not None:
        failed = failed.filter(workflow_id=workflow_id)
    if since is not None:
        failed = failed.filter(finished_at__gte=since)
    groups = failed.values_list("failure_reason", "failure_attribution", "workflow_id").annotate(Count("id"))
    layers: dict[Attribution, tuple[Counter[str], Counter[str]]] = {}
    for reason, stored, workflow, count in groups:
        failure = _failure(reason, stored) or Failure(reason="unknown")
        workflows, reasons = layers.setdefault(failure.attribution, (Counter(), Counter()))
        workflows[workflow] += count
        reasons[failure.reason] += count
    counts = [
        LayerCount(
            attribution=layer,
            count=workflows.total(),
            workflows=dict(workflows.most_common()),
            reasons=dict(reasons.most_common()),
        )
        for layer, (workflows, reasons) in layers.items()
    ]
    return sorted(counts, key=lambda layer: (-layer.count, layer.attribution))


def _visible(principal: Principal) -> QuerySet[Session]:
    return Session.objects.filter(audiences.visible(principal))


def _failure(reason: str | None, attribution: str | None, message: str | None = None) -> Failure | None:
    if reason is None:
        return None
    layer = Attribution(attribution or Attribution.UNKNOWN)
    return Failure(reason=reason, message=message or "", attribution=layer).classified()
