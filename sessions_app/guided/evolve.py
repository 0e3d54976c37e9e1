"""From a guided session's events to its state."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from typing import Any

from events_app.common.values import JsonObject
from events_app.envelope import Event
from events_app.payloads import Payload, UnknownPayload, guided
from events_app.payloads.approvals import ApprovalRequested, ApprovalResolved
from events_app.payloads.sessions import SessionCancelled, SessionCompleted, SessionStarted
from sessions_app.guided.state import (
    DISMISSED,
    Answer,
    Child,
    Gate,
    HistoryEntry,
    Reader,
    Span,
    State,
    Usage,
    Visit,
)
from workflows_app.guided.definition import TERMINAL

Changes = dict[str, Any]

_DELIVERIES = {
    "workflow": "workflow_fetched",
    "activity": "activity_dispatched",
    "technique": "technique_fetched",
    "resource": "resource_fetched",
}


def begin(event: Event, started: SessionStarted) -> State:
    return State(
        session_id=event.session_id,
        started_at=event.at,
        workflow_id=started.workflow_id,
        workflow_hash=started.workflow_hash,
        starter=started.starter,
        ancestry=started.ancestry,
        sequence=event.sequence,
        at=event.at,
    )


def evolve(state: State, event: Event) -> State:
    changes = _changes(state, event.payload, event.at, event.sequence)
    return replace(state, sequence=event.sequence, at=event.at, **changes)


def _changes(state: State, payload: Payload, at: datetime, sequence: int) -> Changes:
    def noting(kind: str, checkpoint: str = "", **data: Any) -> Changes:
        return {"history": state.history.add(HistoryEntry(at, kind, state.activity, checkpoint, data))}

    gate = state.gate
    match payload:
        case guided.CallTraced():
            return _traced(
                state, Span(at, sequence, state.activity, payload.agent_id or state.agent_id, payload)
            )
        case guided.ActivityEntered():
            return _entered(state, payload, at)
        case guided.ContentDelivered():
            data: JsonObject = {"name": payload.name, "agentId": payload.agent_id, "chars": payload.chars}
            return _delivered(state, payload) | noting(_DELIVERIES[payload.kind], **data)
        case guided.GuidedOpened():
            seeded = [HistoryEntry(at, "variables_seeded", data={"variables": payload.variables})]
            history = state.history.add(
                HistoryEntry(at, "workflow_started"), *seeded * bool(payload.variables)
            )
            return dict(payload) | {"history": history}
        case guided.GuidedResumed():
            return _resumed(state, payload)
        case guided.RepoBound():
            return {"repo": payload.repo}
        case guided.PlanningBound():
            return {"planning": payload.planning, "slug": payload.planning.slug}
        case guided.ChildAttached():
            noted = noting("workflow_triggered", workflowId=payload.workflow_id, sessionIndex=payload.index)
            return noted | {"children": (*state.children, Child(at, state.activity, payload))}
        case guided.ChildReturned():
            return noting("workflow_returned", sessionIndex=payload.index)
        case guided.CheckpointRaised():
            opened = Gate(at, state.activity, payload)
            visit = replace(state.visit, request_digest=None, latest=None, is_latest_collected=True)
            noted = noting("checkpoint_reached", payload.checkpoint_id)
            return noted | {"gate": opened, "last_gate": opened, "visit": visit}
        case ApprovalRequested() if gate and gate.raised.approval_id == payload.approval_id:
            return {"gate": gate._replace(expires_at=payload.terms.expires_at)}
        case ApprovalResolved() if gate and gate.raised.approval_id == payload.approval_id:
            return _closed(state, _answer(gate, payload, at))
        case guided.CheckpointDismissed() if gate:
            return _closed(state, Answer(at, gate, "withdrawn", DISMISSED, {}))
        case guided.CheckpointReplayed():
            return noting("checkpoint_replayed", payload.checkpoint_id, optionId=payload.option)
        case guided.AnswerCollected():
            return {"visit": replace(state.visit, is_latest_collected=True)}
        case guided.UsageRecorded():
            data = {"usage": payload.usage, "basis": payload.basis, "agentId": payload.agent_id}
            entry = HistoryEntry(at, "activity_usage", payload.activity, data=data)
            return {"usage": state.usage.add(Usage(at, payload)), "history": state.history.add(entry)}
        case SessionCompleted():
            return noting("workflow_completed") | {"is_completed": True}
        case SessionCancelled():
            return {"is_cancelled": True, "gate": None}
        case UnknownPayload():
            return {"unknown_type": payload.stored_type}
    return {}


def _traced(state: State, span: Span) -> Changes:
    changes: Changes = {"trace": state.trace.add(span)}
    call = span.call
    is_opening = call.tool == "start_session" and not state.trace.size
    if call.error is None and call.tool != "present_checkpoint" and not is_opening:
        changes["seq"] = state.seq + 1
    if call.error is None and call.tool == "next_activity":
        changes["traced_to"] = state.trace.size
    return changes


def _resumed(state: State, resumed: guided.GuidedResumed) -> Changes:
    # Unless it says otherwise, whoever resumes has a new context, and so have its workers.
    readers = state.readers if resumed.context_mode == "persistent" else {}
    return dict(resumed) | {
        "variables": state.variables | resumed.variables,
        "context_mode": resumed.context_mode or state.context_mode,
        "readers": readers,
    }


def _entered(state: State, move: guided.ActivityEntered, at: datetime) -> Changes:
    left = state.activity if state.activity != TERMINAL else ""
    outcomes = dict(state.outcomes)
    entries = [HistoryEntry(at, "activity_exited", left)] if left else []
    for report in move.outcomes:
        if outcomes.setdefault(report.activity_id, report) is report:
            entries.append(
                HistoryEntry(at, "activity_outcome", report.activity_id, data={"outcome": report.outcome})
            )
    entries += _settings(move.variables, "variables_changed", at, left)
    entries += [
        HistoryEntry(at, "step_completed", left, data={"stepId": step.step_id, "agentId": move.agent_id})
        for step in move.steps
        if step.output.strip()
    ]
    entries.append(HistoryEntry(at, "activity_entered", move.activity))
    if move.progress_published is not None:
        entries.append(
            HistoryEntry(at, "progress_published", move.activity, data={"published": move.progress_published})
        )
    progress = dict(state.progress)
    if move.activity != TERMINAL and (move.progress_published is not None or move.activity not in progress):
        progress[move.activity] = move.progress_published
    # Entering the same activity anew must not shake off a person's refusal.
    owed = state.visit.unanswered if move.activity == state.activity else {}
    return {
        "visit": Visit(move.activity, unanswered=owed, request_digest=move.request_digest),
        "visits": {**state.visits, move.activity: state.visits.get(move.activity, 0) + 1},
        "condition": move.condition or "",
        "completed": _with(state.completed, [left] if left and move.completes_previous else []),
        "variables": state.variables | move.variables,
        "outcomes": outcomes,
        "artifacts": {**state.artifacts, **{artifact.id: artifact for artifact in move.artifacts}},
        "progress": progress,
        "history": state.history.add(*entries),
    }


def _delivered(state: State, sent: guided.ContentDelivered) -> Changes:
    before = state.readers.get(sent.agent_id, Reader())
    reader = Reader(
        before.hashes.union(sent.hashes) if sent.hashes else before.hashes,
        before.activities | {sent.name} if sent.kind == "activity" else before.activities,
        before.chars + sent.chars,
    )
    fetched = state.visit.fetched | {(sent.step_id, sent.agent_id)} if sent.step_id else state.visit.fetched
    return {
        "readers": {**state.readers, sent.agent_id: reader},
        "visit": replace(state.visit, fetched=fetched, request_digest=None),
        "technique": sent.name if sent.kind == "technique" else state.technique,
    }


def _answer(gate: Gate, resolved: ApprovalResolved, at: datetime) -> Answer:
    options = gate.raised.checkpoint.options if resolved.status == "approved" else ()
    chosen = next((option for option in options if option.id == resolved.option), None)
    effect = (chosen and chosen.effect) or {}
    option = chosen.id if chosen else None
    return Answer(at, gate, resolved.status, option, effect, resolved.decided_by, resolved.comment)


def _closed(state: State, answer: Answer) -> Changes:
    at, activity, name = answer.at, state.activity, answer.gate.raised.checkpoint_id
    visit = replace(state.visit, latest=answer, is_latest_collected=not answer.is_from_inbox)
    if answer.option is None:
        entry = HistoryEntry(at, "checkpoint_unanswered", activity, name, {"outcome": answer.outcome})
        visit = replace(visit, unanswered={**visit.unanswered, name: answer}, is_latest_collected=False)
        return {"gate": None, "visit": visit, "history": state.history.add(entry)}
    variables, skips = answer.effect.get("setVariable", {}), answer.effect.get("skipActivities", [])
    entries = [
        HistoryEntry(at, "checkpoint_response", activity, name, {"optionId": answer.option}),
        *_settings(variables, "setVariable", at, activity),
        *(HistoryEntry(at, "activity_skipped", skipped) for skipped in skips if skipped not in state.skipped),
    ]
    unanswered = {other: owed for other, owed in visit.unanswered.items() if other != name}
    return {
        "gate": None,
        "visit": replace(visit, answers={**visit.answers, name: answer}, unanswered=unanswered),
        "responses": {**state.responses, f"{activity}-{name}": answer},
        "variables": state.variables | variables,
        "skipped": _with(state.skipped, skips),
        "history": state.history.add(*entries),
    }


def _settings(variables: JsonObject, source: str, at: datetime, activity: str) -> list[HistoryEntry]:
    return [
        HistoryEntry(at, "variable_set", activity, data={"name": name, "value": value, "source": source})
        for name, value in variables.items()
    ]


def _with(names: tuple[str, ...], more: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*names, *more]))
