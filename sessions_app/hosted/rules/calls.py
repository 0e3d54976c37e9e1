"""How a tool call gets from being asked for to having an outcome. Calls run one at a time, in order."""

from datetime import datetime, timedelta

from approvals_app import ruling
from approvals_app.requests.rules import terms_for_message
from events_app.common.values import JsonObject
from events_app.payloads.approvals import ApprovalResolved, Option
from events_app.payloads.calls import Assessment, ProposedCall
from events_app.payloads.tools import ToolCompleted, ToolFailed, ToolRefused, ToolStarted
from sessions_app.hosted.rules.state import Call, SessionState
from sessions_app.hosted.rules.steps import AskPeople, GateCall, Step, Wait, fail, record
from workflows_app.expressions import unreadable

QUESTION_TOOL = "ask_human"
# An idempotent call that keeps dying may be what kills the worker.
MOST_AUTOMATIC_ATTEMPTS = 5


def decide(state: SessionState, now: datetime, *, catches_failure: bool = False) -> Step:
    """The next step for a batch in which some call has no outcome yet."""
    head, *behind = open_calls = state.current.open_calls
    for call in open_calls:
        if step := _settled_by_people(call):
            return step
    if head.is_interrupted and not _may_run_again(head):
        if head.request and head.request.kind == "unknown_outcome":
            return Wait("approval")
        failing = Option(id="fail", label="Treat it as failed" if catches_failure else "Fail the session")
        return _ask_about_unknown_outcome(head, state.origin.workspace.path, failing, now)
    if head.request and head.request.resolution is None:
        return Wait("approval")
    if head.not_before and now < head.not_before:
        return Wait("retry", head.not_before)
    return GateCall(head, tuple(call for call in behind if call.request is None))


def judge(
    call: Call, proposed: ProposedCall, assessment: Assessment, now: datetime
) -> ToolStarted | ToolRefused | AskPeople:
    """Turn the gate's decision into what this session does next."""
    earlier = (call.request.terms, call.request.resolution) if call.request else None
    ruled = ruling.decide(proposed, assessment, earlier, now)
    if isinstance(ruled, ruling.Refuse):
        return ToolRefused(call_id=call.id, tool=call.tool, reason=ruled.reason, message=ruled.message)
    if call.tool == QUESTION_TOOL:
        expires_at = now + timedelta(seconds=assessment.verdict.timeout_seconds)
        terms = terms_for_message(proposed.arguments["question"], expires_at=expires_at)
        if assessment.verdict.quorums:
            asked = ruling.terms_for_call(proposed, assessment, now)
            who = {"quorums": asked.quorums, "required": asked.required, "self_approval": asked.self_approval}
            terms = terms.model_copy(update=who)
        return AskPeople("question", terms, call.id)
    if isinstance(ruled, ruling.Ask):
        return AskPeople("tool", ruled.terms, call.id, ruled.replaces)
    return ruled.intent(proposed, call.id, call.started.attempt + 1 if call.started else 1)


def _settled_by_people(call: Call) -> Step | None:
    if call.request is None or (resolution := call.request.resolution) is None:
        return None
    if call.request.kind == "unknown_outcome":
        return _after_unknown_outcome(call, resolution)
    if resolution.status != "approved":
        message = ruling.refusal_message(resolution)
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


def _ask_about_unknown_outcome(call: Call, workspace: str, failing: Option, now: datetime) -> AskPeople:
    assert call.started is not None
    assert call.assessment is not None
    terms = ruling.terms_for_unknown_outcome(call.started, call.assessment, workspace, failing, now)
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
    # Empty output would pass for what the command printed, and a later stage would compute with it.
    lost = unreadable.entry("the command was interrupted, and its output was lost", "[the output was lost]")
    streams = dict.fromkeys(("stdout", "stderr"), lost)
    success: JsonObject = {"exit_code": 0, unreadable.KEY: streams} if tool == "shell" else {}
    return success | {"treated_as_done": True}
