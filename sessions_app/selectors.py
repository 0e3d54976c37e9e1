"""Reading sessions to show them. Nothing here is checked against its seal, so nothing may act on it."""

from collections import Counter
from datetime import datetime
from uuid import UUID

from django.db.models import Count

from events_app import store
from events_app.common.actors import Actor, Principal, Role
from events_app.common.errors import NotFound
from events_app.common.values import JsonObject
from events_app.envelope import SYSTEM_STREAM, Event
from events_app.models import Artifact, StoredEvent
from events_app.payloads.attribution import Attribution
from events_app.payloads.inference import Task, TasksUpdated
from events_app.payloads.sessions import Failure, FailureTicketOpened, SessionStarted
from events_app.payloads.stages import StageCompleted
from sessions_app.guided.models import GuidedSession
from sessions_app.models import Session, Status
from sessions_app.replies import LayerCount, SessionReply, SessionSummary, SessionUsage, Ticket
from workflows_app.models import WorkflowVersion

_SHOWN = [kind.type_name for kind in (SessionStarted, StageCompleted, TasksUpdated, FailureTicketOpened)]


def find(session_id: UUID) -> Session:
    if row := Session.objects.filter(id=session_id).first():
        return row
    raise NotFound(f"There is no session {session_id}.")


def summarise(row: Session) -> SessionSummary:
    """It makes no query."""
    return SessionSummary(
        id=row.id,
        kind=row.kind,
        workflow_id=row.workflow_id,
        workflow_hash=row.workflow_hash,
        status=Status(row.status),
        stage=row.stage,
        waiting_for=row.waiting_for,
        workspace_path=row.workspace_path,
        starter=Actor.model_validate(
            {"kind": row.starter_kind, "id": row.starter_id, "name": row.starter_name}
        ),
        parent_id=row.parent_id,
        root_id=row.root_id,
        started_at=row.started_at,
        finished_at=row.finished_at,
        usage=SessionUsage(
            turns=row.turns,
            input_tokens=row.input_tokens,
            output_tokens=row.output_tokens,
            total_tokens=row.input_tokens + row.output_tokens,
            cost=row.cost,
            estimated_calls=row.estimated_calls,
            unpriced_calls=row.unpriced_calls,
        ),
        failure=_failure(row.failure_reason, row.failure_attribution, row.failure_message),
    )


def describe(session_id: UUID) -> SessionReply:
    """Clients poll this, so it reads only the few events that it shows, and not the model's history."""
    # The row first: a session that it calls completed then has all its outputs.
    summary = summarise(find(session_id))
    inputs: JsonObject = {}
    outputs: dict[str, JsonObject] = {}
    tasks: tuple[Task, ...] = ()
    tickets = []
    for event in store.read_everything(session_id=session_id, types=_SHOWN):
        match event.payload:
            case SessionStarted() as started:
                inputs = started.inputs
            case StageCompleted(stage=stage, output=output):
                outputs[stage] = output
            case TasksUpdated() as updated:
                tasks = updated.tasks
            case FailureTicketOpened(stage=stage, failure=failure):
                tickets.append(Ticket(event_id=event.id, stage=stage, failure=failure.classified()))
    guided = GuidedSession.objects.filter(id=session_id).first() if summary.kind == "guided" else None
    return SessionReply(
        **dict(summary),
        inputs=inputs,
        outputs=outputs,
        tasks=tasks,
        tickets=tuple(tickets),
        session_index=guided.index if guided else None,
    )


def events(principal: Principal, stream_id: UUID, *, after: int, limit: int) -> list[Event]:
    """Of a session, of an outside request or, for an auditor, of the system stream."""
    if stream_id == SYSTEM_STREAM:
        principal.require(Role.AUDITOR)
    elif not StoredEvent.objects.filter(session_id=stream_id).exists():
        raise NotFound(f"There is no session {stream_id}.")
    return store.read(session_id=stream_id, after=after, limit=limit)


def artifact(principal: Principal, address: str) -> bytes:
    """What the system stream brought in is for auditors, but for a workflow's text, which any role reads."""
    origin = Artifact.objects.filter(sha256=address).values_list("event_id", flat=True).first()
    if origin is None:
        raise NotFound(f"There is no artifact {address}.")
    is_system = StoredEvent.objects.filter(id=origin, session_id=SYSTEM_STREAM).exists()
    if is_system and not WorkflowVersion.objects.filter(event_id=origin).exists():
        principal.require(Role.AUDITOR)
    return store.read_artifact(address)


def count_failures(*, workflow_id: str | None = None, since: datetime | None = None) -> list[LayerCount]:
    """The sessions that stand failed, by layer, most first. One that was resumed no longer counts."""
    failed = Session.objects.filter(status=Status.FAILED)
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


def _failure(reason: str | None, attribution: str | None, message: str | None = None) -> Failure | None:
    if reason is None:
        return None
    layer = Attribution(attribution or Attribution.UNKNOWN)
    return Failure(reason=reason, message=message or "", attribution=layer).classified()
