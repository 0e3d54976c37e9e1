"""The fold: a session's state after one more event."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from events_app.common.values import copy_with
from events_app.payloads import Payload, UnknownPayload
from events_app.payloads.approvals import ApprovalEdited, ApprovalRequested, ApprovalResolved
from events_app.payloads.chat import MessageAnswered, MessageReceived, MessagesDelivered
from events_app.payloads.forks import ReuseStopped, SessionForked
from events_app.payloads.inference import (
    ContextCompacted,
    InferenceCompleted,
    InferenceFailed,
    InferenceStarted,
    TasksUpdated,
)
from events_app.payloads.sessions import (
    ChildFinished,
    ChildStarted,
    Failure,
    FailureTicketOpened,
    SessionCancelled,
    SessionFailed,
    SessionResumed,
    SessionStarted,
    SessionSuspended,
)
from events_app.payloads.signals import SignalDelivered, SignalReceived
from events_app.payloads.stages import OutputRefused, StageCompleted, StageRetryScheduled, StageStarted
from events_app.payloads.tools import (
    OutputKept,
    ToolAssessed,
    ToolCompleted,
    ToolFailed,
    ToolInterrupted,
    ToolRefused,
    ToolStarted,
)
from events_app.payloads.workspaces import HostAllowed, WorkspaceCheckedOut
from sessions_app.hosted.rules import evolve_agent, evolve_calls, reuse
from sessions_app.hosted.rules.changed_files import ChangedFiles
from sessions_app.hosted.rules.state import Agent, Call, Child, SessionState, StageRun
from sessions_app.hosted.rules.status import REOPENING, status_after

MOST_TICKETS = 200

_UNDECIDED = ("expired", "withdrawn")
_NEW_AGENT = Agent()

Changes = dict[str, Any]


def evolve(state: SessionState, payload: Payload) -> SessionState:
    changes_for = _CHANGES.get(type(payload))
    status = status_after(payload)
    if (changes_for is None and status is None) or vars(payload).get("late"):
        return state
    if status is None or (state.has_ended and not isinstance(payload, REOPENING)):
        status = state.status
    changes = changes_for(state, payload) if changes_for else {}
    return copy_with(state, **{"suspended": None, "status": status, **changes})


def _session_started(state: SessionState, event: SessionStarted) -> Changes:
    hosts = frozenset(event.hosts)
    return {"started": event, "budgets": event.budgets, "hosts": hosts, "lineage_id": event.lineage_id}


def _checked_out(state: SessionState, event: WorkspaceCheckedOut) -> Changes:
    return {"started": state.origin.model_copy(update={"workspace": event.workspace})}


def _session_forked(state: SessionState, event: SessionForked) -> Changes:
    changed = ChangedFiles({file["path"]: file for file in event.changes}, event.changes_complete)
    return {"reusable": event.visits, "inherited_branch": event.branch, "changed_files": changed}


def _session_resumed(state: SessionState, event: SessionResumed) -> Changes:
    changes: Changes = {"failure": None, "budgets": event.budgets, "visits": {}}
    changes["lineage_id"] = state.lineage_id or state.root_id
    run = state.run
    if run is None:
        return changes
    exited_badly = run.started.kind == "tool" and state.failure and state.failure.reason == "command_failed"
    if _holds_work(run) and not exited_badly:
        return changes | {"run": _reopened(run, keeps_children=event.keeps_children)}
    has_run = state.last_started is not None
    return changes | {"run": None, "next_stage": run.started.stage, "repeats_last_call": has_run}


def _holds_work(run: StageRun) -> bool:
    """Work that is done stays done, so that resuming repeats no effect but the one that failed.

    The time can run out between a call's result, or a person's approval, and the end of its stage.
    """
    return (
        run.started.kind in ("agent", "workflow")
        or any(not isinstance(call.outcome, Failure) for call in run.calls)
        or (run.request is not None and run.request.status == "approved")
    )


def _reopened(run: StageRun, *, keeps_children: bool) -> StageRun:
    agent = replace(
        run.agent, turns=0, refusals=0, repeats={}, failed_attempts=(), not_before={}, overflowed_at={}
    )
    children = {
        index: child if child.finished and child.finished.status == "completed" else Child(child.child_id)
        for index, child in run.children.items()
        if keeps_children or (child.finished and child.finished.status != "cancelled")
    }
    # What people decided stands, and what nobody decided is asked again.
    calls = tuple(
        replace(call, request=None) if call.request and call.request.status in _UNDECIDED else call
        for call in run.calls
    )
    return StageRun(run.started, calls, request=run.request, agent=agent, children=children)


def _stage_started(state: SessionState, event: StageStarted) -> Changes:
    call_id = event.calls[0].call_id if event.kind == "tool" and event.calls else None
    agent = copy_with(_NEW_AGENT, tasks=state.tasks)
    return {
        "first_call_id": state.first_call_id if call_id and state.repeats_last_call else call_id,
        "stage": event.stage,
        "is_unrouted": False,
        "run": StageRun(event, tuple(map(Call.of, event.calls)), agent=agent),
        "visits": {**state.visits, event.stage: event.visit},
        "calls_requested": state.calls_requested + len(event.calls),
    }


def _stage_completed(state: SessionState, event: StageCompleted) -> Changes:
    return (reuse.after(state, event) if state.reusable else {}) | {
        "run": None,
        "is_unrouted": event.transition is None,
        "last_started": None,
        "repeats_last_call": False,
        "outputs": state.outputs | {event.stage: event.output},
        "next_stage": event.transition.to if event.transition else event.stage,
    }


def _retry_scheduled(state: SessionState, event: StageRetryScheduled) -> Changes:
    run = replace(state.current, calls=(Call.of(event.call, event.at),), retries=state.current.retries + 1)
    return {"run": run, "calls_requested": state.calls_requested + 1}


def _child_started(state: SessionState, event: ChildStarted) -> Changes:
    run = state.current
    return {"run": replace(run, children={**run.children, event.index: Child(event.child_id)})}


def _child_finished(state: SessionState, event: ChildFinished) -> Changes:
    if state.run is None:
        return {}
    children = {
        index: Child(child.child_id, event) if child.child_id == event.child_id else child
        for index, child in state.run.children.items()
    }
    return {"run": replace(state.run, children=children)}


def _message_received(state: SessionState, event: MessageReceived) -> Changes:
    if event.route == "question":
        return {"questions": (*state.questions, event)}
    return {"steering": (*state.steering, event)}


def _signal_delivered(state: SessionState, event: SignalDelivered) -> Changes:
    oldest = [signal.name for signal in state.signals].index(event.name)
    return {"signals": state.signals[:oldest] + state.signals[oldest + 1 :]}


def _session_failed(state: SessionState, event: SessionFailed) -> Changes:
    return _ended(event.failure.classified()) | {"stage": event.stage or state.stage}


def _ticket_opened(state: SessionState, event: FailureTicketOpened) -> Changes:
    return {"setback": None, "tickets": (*state.tickets, event.failure.classified())[-MOST_TICKETS:]}


def _ended(failure: Failure | None) -> Changes:
    return {"failure": failure, "setback": None, "open_intent": None, "model_call": None}


_CHANGES: dict[type[Payload], Callable[[SessionState, Any], Changes]] = {
    SessionStarted: _session_started,
    WorkspaceCheckedOut: _checked_out,
    SessionForked: _session_forked,
    ReuseStopped: lambda state, event: {"reusable": (), "reuse_obstacle": ""},
    SessionSuspended: lambda state, event: {"suspended": event},
    SessionFailed: _session_failed,
    SessionCancelled: lambda state, event: _ended(None),
    SessionResumed: _session_resumed,
    FailureTicketOpened: _ticket_opened,
    StageStarted: _stage_started,
    StageCompleted: _stage_completed,
    StageRetryScheduled: _retry_scheduled,
    ChildStarted: _child_started,
    ChildFinished: _child_finished,
    TasksUpdated: lambda state, event: {"tasks": event.tasks},
    OutputKept: evolve_agent.output_kept,
    HostAllowed: lambda state, event: {"hosts": state.hosts | {event.host}},
    MessageReceived: _message_received,
    SignalReceived: lambda state, event: {"signals": (*state.signals, event)},
    SignalDelivered: _signal_delivered,
    MessageAnswered: lambda state, event: {"questions": state.questions[1:], "answer_failures": ()},
    MessagesDelivered: evolve_agent.messages_delivered,
    InferenceStarted: evolve_agent.inference_started,
    InferenceCompleted: evolve_agent.inference_completed,
    InferenceFailed: evolve_agent.inference_failed,
    ContextCompacted: evolve_agent.context_compacted,
    OutputRefused: evolve_agent.output_refused,
    ApprovalRequested: evolve_calls.approval_requested,
    ApprovalEdited: evolve_calls.approval_edited,
    ApprovalResolved: evolve_calls.approval_resolved,
    ToolAssessed: evolve_calls.tool_assessed,
    ToolStarted: evolve_calls.tool_started,
    ToolInterrupted: evolve_calls.tool_interrupted,
    ToolCompleted: evolve_calls.tool_completed,
    ToolFailed: evolve_calls.tool_failed,
    ToolRefused: evolve_calls.tool_failed,
    UnknownPayload: lambda state, event: {"unknown_type": event.stored_type},
}
