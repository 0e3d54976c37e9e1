"""The part of the fold that follows tool calls and the requests about them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any
from uuid import UUID

from events_app.common.values import JsonObject, copy_with
from events_app.payloads.approvals import ApprovalEdited, ApprovalRequested, ApprovalResolved
from events_app.payloads.calls import Capability
from events_app.payloads.sessions import Failure
from events_app.payloads.tools import (
    Receipt,
    ToolAssessed,
    ToolCompleted,
    ToolFailed,
    ToolInterrupted,
    ToolRefused,
    ToolStarted,
)
from sessions_app.hosted.rules.exchanges import with_results
from sessions_app.hosted.rules.state import Call, Request, SessionState, StageRun

Changes = dict[str, Any]

_MISTAKES = ("unknown_tool", "invalid_arguments")


def approval_requested(state: SessionState, event: ApprovalRequested) -> Changes:
    if state.run is None:
        return {}
    request = Request(event.approval_id, event.kind, event.terms)
    if event.call_id is None:
        return {"run": replace(state.run, request=request)}
    return {"run": _changing(state.run, event.call_id, request=request)}


def approval_edited(state: SessionState, event: ApprovalEdited) -> Changes:
    return _changing_request(state, event.approval_id, lambda request: replace(request, terms=event.terms))


def approval_resolved(state: SessionState, event: ApprovalResolved) -> Changes:
    return _changing_request(state, event.approval_id, lambda request: replace(request, resolution=event))


def tool_assessed(state: SessionState, event: ToolAssessed) -> Changes:
    return {"run": _changing(state.current, event.call_id, assessment=event.assessment)}


def tool_started(state: SessionState, event: ToolStarted) -> Changes:
    run = _changing(state.current, event.call_id, started=event, is_running=True, is_interrupted=False)
    intent = state.intents + 1
    return {
        "run": run,
        "intents": intent,
        "open_intent": intent,
        "last_started": event,
        "repeats_last_call": False,
    }


def tool_interrupted(state: SessionState, event: ToolInterrupted) -> Changes:
    def interrupt(call: Call) -> Call:
        started, request = call.started, call.request
        assert started is not None
        # An approval covers one execution, so it is spent unless running again can do no more.
        ran_under = request and request.kind == "tool" and request.approval_id == started.approval_id
        kept = request if ran_under and started.idempotent else None
        return replace(call, is_running=False, is_interrupted=True, request=kept)

    run = state.current
    calls = tuple(interrupt(call) if call.id == event.call_id else call for call in run.calls)
    setback = Failure.of("interrupted", f"The worker stopped while {event.tool} was running.")
    changed = state.changed_files
    if state.last_started and Capability.WRITES_FILES in state.last_started.capabilities:
        changed = replace(changed, is_complete=False)
    return {
        "run": replace(run, calls=calls),
        "open_intent": None,
        "setback": setback,
        "changed_files": changed,
    }


def tool_completed(state: SessionState, event: ToolCompleted) -> Changes:
    return _settling(state, event.call_id, event.result, event.receipt)


def tool_failed(state: SessionState, event: ToolFailed | ToolRefused) -> Changes:
    # The same mistake in a `tool` stage is the workflow's.
    is_models = state.current.agent.remark is not None and event.reason in _MISTAKES
    failure = Failure.of("call_invalid" if is_models else event.reason, event.message)
    receipt = event.receipt if isinstance(event, ToolFailed) else None
    return _settling(state, event.call_id, failure, receipt) | {"setback": failure}


def _settling(
    state: SessionState, call_id: str, outcome: JsonObject | Failure, receipt: Receipt | None
) -> Changes:
    run = _changing(state.current, call_id, outcome=outcome, is_running=False, is_interrupted=False)
    if run.started.kind == "agent" and not run.open_calls:
        run = replace(run, calls=(), agent=with_results(run.agent, run.calls))
    return {"run": run, "open_intent": None, "changed_files": state.changed_files.after(receipt)}


def _changing(run: StageRun, call_id: str, **changes: Any) -> StageRun:
    calls = [copy_with(call, **changes) if call.id == call_id else call for call in run.calls]
    return copy_with(run, calls=tuple(calls))


def _changing_request(
    state: SessionState, approval_id: UUID, change: Callable[[Request], Request]
) -> Changes:
    run = state.run
    if run is None:
        return {}
    if run.request and run.request.approval_id == approval_id:
        return {"run": replace(run, request=change(run.request))}
    for call in run.calls:
        if call.request and call.request.approval_id == approval_id:
            request = change(call.request)
            edited = request.terms.call if request.terms != call.request.terms else None
            arguments = edited.arguments if edited else call.arguments
            return {"run": _changing(run, call.id, request=request, arguments=arguments)}
    return {}
