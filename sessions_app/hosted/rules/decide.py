"""What a live session does next."""

from datetime import datetime
from typing import assert_never

from approvals_app import ruling
from approvals_app.requests import quorums
from approvals_app.requests.rules import terms_for_message
from events_app.common.values import JsonObject
from events_app.common.visible_text import shortened
from events_app.payloads.approvals import FormField, Option
from events_app.payloads.attribution import Attribution
from events_app.payloads.sessions import Failure
from events_app.payloads.stages import StageRetryScheduled
from events_app.payloads.tools import ToolInterrupted
from sessions_app.hosted.rules import agents, calls, children, failures, reuse, stages, waits
from sessions_app.hosted.rules.attempts import backoff
from sessions_app.hosted.rules.state import SessionState
from sessions_app.hosted.rules.steps import (
    AbandonModelCall,
    AnswerQuestion,
    AskPeople,
    CheckOut,
    End,
    Step,
    Wait,
    fail,
    record,
)
from workflows_app.expressions import unreadable
from workflows_app.expressions.cel import ExpressionFailed, evaluate
from workflows_app.expressions.jinja import TemplateFailed
from workflows_app.hosted import transitions
from workflows_app.hosted.definition import (
    AgentStage,
    ApprovalStage,
    FailStage,
    SetStage,
    ToolStage,
    WaitStage,
    Workflow,
    WorkflowStage,
)

_LONGEST_OUTPUT = 1000
# A refusal is never retried, and neither is a call that could only fail the same way.
_RETRIED_TOOL_FAILURES = (
    "command_failed",
    "tool_failed",
    "tool_timeout",
    "tool_unavailable",
    "workspace_conflict",
    "workspace_unavailable",
)


def decide(state: SessionState, workflow: Workflow, now: datetime) -> Step:
    """The loop never decides in the middle of its own effect, so an open intent means that a worker died."""
    return failures.routed(state, workflow, _next_step(state, workflow, now))


def _next_step(state: SessionState, workflow: Workflow, now: datetime) -> Step:
    if state.model_call:
        return AbandonModelCall()
    if running := next((call for call in (state.run.calls if state.run else ()) if call.is_running), None):
        return record(ToolInterrupted(call_id=running.id, tool=running.tool))
    if state.deadline and now >= state.deadline:
        # Children share the deadline, so they fail by themselves. Cancelled, they could not be resumed.
        if state.run and state.run.live_children:
            return Wait("children")
        return End(_out_of_time(state))
    if state.origin.workspace.awaits_checkout:
        return CheckOut()
    if state.questions:
        return AnswerQuestion()
    name = state.stage_at_hand or workflow.start
    try:
        return _in_stage(state, workflow, name, now)
    except (ExpressionFailed, TemplateFailed) as error:
        return fail(error.code, f"Stage {name}: {error}")


def _out_of_time(state: SessionState) -> Failure:
    if state.status != "queued":
        return Failure.of("budget_exhausted", "The time budget ran out.")
    message = "The time budget ran out while the session was queued."
    return Failure(reason="budget_exhausted", message=message, attribution=Attribution.ENVIRONMENT)


def _in_stage(state: SessionState, workflow: Workflow, name: str, now: datetime) -> Step:
    stage = workflow.stages[name]
    if state.reusable and (step := reuse.decide(state, stage, name)):
        return step
    if state.run is None:
        return stages.start(state, workflow, name, now)
    match stage:
        case SetStage():
            values = {key: evaluate(source, state.scope) for key, source in stage.values.items()}
            return stages.complete(state, stage, values)
        case ToolStage():
            return _in_tool_stage(state, stage, now)
        case ApprovalStage():
            return _in_approval_stage(state, stage, now)
        case AgentStage():
            return agents.decide(state, stage, now)
        case WorkflowStage():
            return children.decide(state, stage)
        case WaitStage():
            return waits.decide(state, stage, now)
        case FailStage():
            return fail("workflow_failed", state.current.started.prompt)
        case _:
            assert_never(stage)


def _in_tool_stage(state: SessionState, stage: ToolStage, now: datetime) -> Step:
    run = state.current
    [call] = run.calls
    if call.outcome is None:
        return calls.decide(state, now, catches_failure=stage.on_error is not None)
    outcome = call.outcome
    if not isinstance(outcome, Failure) and _is_unhandled_exit(state, stage, outcome):
        outcome = _failure_of_command(run.started.stage, outcome)
    if not isinstance(outcome, Failure):
        return stages.complete(state, stage, outcome)
    if outcome.reason not in _RETRIED_TOOL_FAILURES or run.retries + 1 >= stage.retry.attempts:
        return End(outcome, output={} if isinstance(call.outcome, Failure) else call.outcome)
    again = call.requested.model_copy(update={"call_id": stages.call_id(state), "arguments": call.arguments})
    at = now + backoff(stage.retry, run.retries + 1)
    return record(StageRetryScheduled(stage=run.started.stage, call=again, at=at))


def _is_unhandled_exit(state: SessionState, stage: ToolStage, result: JsonObject) -> bool:
    is_checked = stage.tool == "shell" and stage.check and state.origin.checks_exit_codes
    if not (is_checked and result.get("exit_code")):
        return False
    return not transitions.read_exit_code(stage.next, state.current.started.stage)


def _failure_of_command(stage: str, result: JsonObject) -> Failure:
    excerpts = {name: found["excerpt"] for name, found in unreadable.entries_of(result).items()}
    printed = excerpts | result
    said = shortened(printed.get("stderr", "").strip() or printed.get("stdout", "").strip(), _LONGEST_OUTPUT)
    message = f"Stage {stage}: the command exited with {result['exit_code']}.\n{said}"
    return Failure.of("command_failed", message.strip())


def _in_approval_stage(state: SessionState, stage: ApprovalStage, now: datetime) -> Step:
    run = state.current
    if run.request is None:
        terms = terms_for_message(
            run.started.prompt,
            expires_at=now + stage.timeout,
            options=[Option(id=choice.id, label=choice.label) for choice in stage.options],
            form=[FormField(name=name, json_schema=schema) for name, schema in stage.fields.items()],
            required=stage.approvals,
            self_approval=stage.self_approval,
            quorums=quorums.timed(quorums.of_rule(stage, stage.approvals, f"stage {run.started.stage}"), now),
        )
        return AskPeople("stage", terms)
    resolution = run.request.resolution
    if resolution is None:
        return Wait("approval")
    output: JsonObject = {"option": resolution.option, "comment": resolution.comment}
    if stage.fields:
        output["fields"] = resolution.fields
    if resolution.status == "approved":
        return stages.complete(state, stage, output)
    if detour := {"rejected": stage.on_reject, "expired": stage.on_expire}.get(resolution.status):
        return stages.divert(state, output, detour)
    return End(Failure.of(resolution.status, ruling.refusal_message(resolution)), output=output)
