"""How a tool call gets from being asked for to having an outcome. Calls run one at a time, in order."""

from datetime import datetime, timedelta
from typing import Literal

from approvals_app.requests.terms import still_covers, terms_for_call, terms_for_message
from events_app.common.values import JsonObject
from events_app.payloads.approvals import ApprovalResolved, Option
from events_app.payloads.calls import Assessment, ProposedCall
from events_app.payloads.tools import ToolCompleted, ToolFailed, ToolRefused, ToolStarted
from sessions_app.hosted.rules.state import Call, SessionState
from sessions_app.hosted.rules.steps import AskPeople, GateCall, Step, Wait, fail, record

QUESTION_TOOL = "ask_human"
# An idempotent call that keeps dying may be what kills the worker.
MOST_AUTOMATIC_ATTEMPTS = 5

_UNKNOWN_OUTCOME_OPTIONS = (
    Option(id="rerun", label="Run it again"),
    Option(id="done", label="Treat it as done"),
    Option(id="fail", label="Fail the session"),
)
_UNKNOWN_OUTCOME_TIMEOUT = timedelta(hours=24)


def decide(state: SessionState, now: datetime) -> Step:
    """The next step for a batch in which some call has no outcome yet."""
    head, *behind = open_calls = state.current.open_calls
    for call in open_calls:
        if step := _settled_by_people(call):
            return step
    if head.is_interrupted and not _may_run_again(head):
        if head.request and head.request.kind == "unknown_outcome":
            return Wait("approval")
        return _ask_about_unknown_outcome(head, state.origin.workspace.path, now)
    if head.request and head.request.resolution is None:
        return Wait("approval")
    if head.not_before and now < head.not_before:
        return Wait("retry", head.not_before)
    return GateCall(head, tuple(call for call in behind if call.request is None))


def judge(
    call: Call, proposed: ProposedCall, assessment: Assessment, now: datetime
) -> ToolStarted | ToolRefused | AskPeople:
    """The gate. Nothing else makes a `ToolStarted`, and nothing runs without one."""
    verdict, request = assessment.verdict, call.request
    if verdict.action == "deny":
        message = f"The policy denies this call: {verdict.reason}"
        return ToolRefused(call_id=call.id, tool=call.tool, reason="denied", message=message)
    if call.tool == QUESTION_TOOL:
        expires_at = now + timedelta(seconds=verdict.timeout_seconds)
        return AskPeople(
            "question", terms_for_message(proposed.arguments["question"], expires_at=expires_at), call.id
        )
    if request and request.status == "approved" and still_covers(request.terms, assessment):
        return _started(call, proposed, "approval", approval_id=request.approval_id)
    if verdict.action == "allow":
        if verdict.grant_id:
            return _started(call, proposed, "grant", grant_id=verdict.grant_id)
        return _started(call, proposed, "rule" if verdict.rule else "default")
    terms = terms_for_call(proposed, assessment, now)
    return AskPeople("tool", terms, call.id, replaces=request.approval_id if request else None)


def refusal_message(resolution: ApprovalResolved) -> str:
    if resolution.status == "expired":
        return "Nobody decided the request in time."
    if resolution.status == "withdrawn":
        return "The request was withdrawn."
    names = ", ".join(actor.name for actor in resolution.decided_by) or "an approver"
    return f"Rejected by {names}" + (f": {resolution.comment}" if resolution.comment else ".")


def _started(
    call: Call,
    proposed: ProposedCall,
    allowed_by: Literal["default", "rule", "grant", "approval"],
    **source: object,
) -> ToolStarted:
    described = ("tool", "summary", "arguments", "tier", "capabilities", "intent", "idempotent", "sandboxed")
    return ToolStarted.model_validate(
        {name: getattr(proposed, name) for name in described}
        | {"call_id": call.id, "attempt": call.started.attempt + 1 if call.started else 1}
        | {"allowed_by": allowed_by, **source}
    )


def _settled_by_people(call: Call) -> Step | None:
    if call.request is None or (resolution := call.request.resolution) is None:
        return None
    if call.request.kind == "unknown_outcome":
        return _after_unknown_outcome(call, resolution)
    if resolution.status != "approved":
        message = refusal_message(resolution)
        return record(ToolRefused(call_id=call.id, tool=call.tool, reason=resolution.status, message=message))
    if call.request.kind == "question":
        return record(ToolCompleted(call_id=call.id, tool=call.tool, result={"answer": resolution.comment}))
    return None


def _may_run_again(call: Call) -> bool:
    assert call.started is not None
    request = call.request
    # A request that is not the one it ran under was raised since, so a person has had their say.
    if request and request.approval_id != call.started.approval_id:
        return request.kind == "tool" or request.resolution is not None
    return call.started.idempotent and call.started.attempt < MOST_AUTOMATIC_ATTEMPTS


def _ask_about_unknown_outcome(call: Call, workspace: str, now: datetime) -> AskPeople:
    assert call.started is not None
    assert call.assessment is not None
    message = f"Interrupted, and may or may not have taken effect: {call.started.summary or call.tool}"
    ran = ProposedCall.model_validate(
        call.started.model_dump() | {"summary": message, "workspace": workspace}
    )
    # With the call's own digest and quorum, "run it again" is as strong an approval as the first one.
    terms = terms_for_call(ran, call.assessment, now).model_copy(
        update={"options": _UNKNOWN_OUTCOME_OPTIONS, "expires_at": now + _UNKNOWN_OUTCOME_TIMEOUT}
    )
    return AskPeople("unknown_outcome", terms, call.id)


def _after_unknown_outcome(call: Call, resolution: ApprovalResolved) -> Step | None:
    if resolution.status == "approved" and resolution.option == "rerun":
        return None
    if resolution.status == "approved" and resolution.option == "done":
        return record(ToolCompleted(call_id=call.id, tool=call.tool, result=_assumed_result(call.tool)))
    # An agent is not left to go on: it could repeat the call with nobody's say.
    if resolution.status in ("expired", "withdrawn"):
        return fail("outcome_unknown", f"Nobody said what became of the interrupted {call.tool} call.")
    message = f"The {call.tool} call was interrupted, and a person chose to treat it as failed."
    failed = ToolFailed(call_id=call.id, tool=call.tool, reason="outcome_unknown", message=message)
    return fail(failed.reason, message, failed)


def _assumed_result(tool: str) -> JsonObject:
    success: JsonObject = {"exit_code": 0, "stdout": "", "stderr": ""} if tool == "shell" else {}
    return success | {"treated_as_done": True}
