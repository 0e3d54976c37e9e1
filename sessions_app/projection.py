"""Keeps the `sessions` table."""

from collections.abc import Sequence
from typing import Any

from events_app import audiences
from events_app.common.masking import column_text
from events_app.envelope import Event
from events_app.payloads import Payload
from events_app.payloads.approvals import ApprovalRequested
from events_app.payloads.brake import BrakeReleased
from events_app.payloads.erasure import ContentErased
from events_app.payloads.inference import InferenceCompleted, InferenceFailed, InferenceStarted
from events_app.payloads.sessions import SessionFailed, SessionQueued, SessionStarted, SessionSuspended
from events_app.payloads.stages import StageStarted
from events_app.payloads.teams import SessionsRestricted
from events_app.projections import Remade, Untouched, projection
from events_app.store import sql
from sessions_app.hosted.rules.state import ENDED
from sessions_app.hosted.rules.status import REOPENING, STATUS_AFTER, WAKING, status_after, wakes
from sessions_app.models import Session

Columns = dict[str, Any]

_TOTALS = ("turns", "input_tokens", "output_tokens", "cost_nanodollars", "estimated_calls", "unpriced_calls")
_LIVE: Columns = dict.fromkeys(("finished_at", "failure_reason", "failure_message", "failure_attribution"))
_EVEN_IF_ENDED = ("stage", "erased_at")


@projection(
    Session,
    on=[*STATUS_AFTER, *WAKING, InferenceCompleted, InferenceFailed, BrakeReleased, ContentErased],
    forgets=Remade({Session: "id"}),
)
def project_session(events: Sequence[Event]) -> None:
    first, totals = events[0], _totals(events)
    if isinstance(first.payload, BrakeReleased):
        # A session that another pause still holds only goes back to waiting.
        Session.objects.filter(status="waiting", waiting_for="pause").update(wake_at=events[-1].at)
        return
    if isinstance(first.payload, SessionStarted):
        changes = _changes(events, is_hosted=first.payload.kind == "hosted", has_ended=False)
        zeros = dict.fromkeys(_TOTALS, 0)
        sql.insert_row(Session, _identity(first, first.payload) | zeros | totals | changes)
        return
    if not wakes(events):
        # The loop's own events, which must not cost a reading of the row.
        live = _changes(events, is_hosted=True, has_ended=False)
        always = {column: live.pop(column) for column in _EVEN_IF_ENDED if column in live}
        sql.update_row(Session, first.session_id, assign=always, add=totals, if_unfinished=live)
        return
    for kind, status in sql.prepared("SELECT kind, status FROM sessions WHERE id = %s", [first.session_id]):
        changes = _changes(events, is_hosted=kind == "hosted", has_ended=status in ENDED)
        sql.update_row(Session, first.session_id, assign=changes, add=totals)


@projection(Session, on=[SessionsRestricted], forgets=Untouched("A remade row asks for its audience anew."))
def project_restrictions(events: Sequence[Event]) -> None:
    for event in events:
        assert isinstance(event.payload, SessionsRestricted)
        for session_id, audience in audiences.of_streams(event.payload.session_ids).items():
            sql.update_row(Session, session_id, assign={"audience": audience}, add={})


def _identity(event: Event, started: SessionStarted) -> Columns:
    return {
        "id": event.session_id,
        "started_event_id": event.id,
        "kind": started.kind,
        "workflow_id": column_text(started.workflow_id),
        "workflow_hash": started.workflow_hash,
        "workspace_path": column_text(started.workspace.path),
        "starter_kind": started.starter.kind,
        "starter_id": column_text(started.starter.id),
        "starter_name": column_text(started.starter.name),
        "parent_id": started.ancestry[-1].session_id if started.ancestry else None,
        "root_id": event.row.correlation_id,
        "forked_from": started.history_from[0] if started.lineage_id and started.history_from else None,
        "lineage_id": started.lineage_id,
        "started_at": event.at,
        # A row that is made again after an erasure keeps any restriction that came later.
        "audience": audiences.of_stream(event.session_id) if event.is_erased else audiences.at_start(started),
    }


def _changes(events: Sequence[Event], *, is_hosted: bool, has_ended: bool) -> Columns:
    changes: Columns = {}
    for event in events:
        payload = event.payload
        if isinstance(payload, (StageStarted, SessionFailed)) and payload.stage:
            changes["stage"] = column_text(payload.stage)
        if isinstance(payload, ContentErased):
            changes["erased_at"] = event.at
        if isinstance(payload, REOPENING):
            changes, has_ended = changes | _LIVE, False
        if has_ended:
            continue
        if status := status_after(payload):
            changes |= {"status": status, "waiting_for": _waiting_for(payload)}
        if isinstance(payload, SessionSuspended):
            changes["wake_at"] = payload.until
        elif is_hosted and isinstance(payload, WAKING):
            changes["wake_at"] = event.at
        if has_ended := status in ENDED:
            changes |= {"wake_at": None, "finished_at": event.at} | _failure(payload)
    return changes


def _waiting_for(payload: Payload) -> str | None:
    if isinstance(payload, SessionSuspended):
        return payload.waiting_for
    if isinstance(payload, SessionQueued):
        return column_text(payload.queue)
    return "approval" if isinstance(payload, ApprovalRequested) else None


def _failure(payload: Payload) -> Columns:
    if not isinstance(payload, SessionFailed):
        return {}
    failure = payload.failure.classified()
    return {
        "failure_reason": column_text(failure.reason),
        "failure_message": column_text(failure.message),
        "failure_attribution": failure.attribution.value,
    }


def _totals(events: Sequence[Event]) -> dict[str, int]:
    totals: dict[str, int] = {}
    for event in events:
        for column, amount in _counted(event.payload).items():
            totals[column] = totals.get(column, 0) + amount
    return totals


def _counted(payload: Payload) -> dict[str, int]:
    # A turn counts as it starts, so that parallel children cannot all take the last one.
    if isinstance(payload, InferenceStarted) and payload.purpose == "turn" and payload.attempt == 1:
        return {"turns": 1}
    if isinstance(payload, (InferenceCompleted, InferenceFailed)) and (usage := payload.usage):
        return {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "cost_nanodollars": round((usage.cost or 0) * 1e9),
            "estimated_calls": int(usage.estimated),
            "unpriced_calls": int(usage.cost is None),
        }
    return {}
