"""Where a stage's failure leads: to its `on_error` stage, or to the end of the session."""

from collections.abc import Iterator
from dataclasses import replace

from events_app.payloads import Payload
from events_app.payloads.approvals import ApprovalResolved
from events_app.payloads.sessions import Failure, FailureTicketOpened
from events_app.payloads.stages import StageCompleted, StageStarted, Transition
from events_app.payloads.tools import ToolFailed, ToolRefused
from sessions_app.hosted.rules.state import SessionState
from sessions_app.hosted.rules.steps import End, Record, Step
from workflows_app.hosted.definition import Workflow

_NEVER_CAUGHT = ("budget_exhausted", "cancelled", "child_cancelled")


def routed(state: SessionState, workflow: Workflow, step: Step) -> Step:
    """Give a failure its stage's name, or its stage's `on_error` route. Any other step stays as it is."""
    if not isinstance(step, End) or step.failure is None:
        return step
    name = state.stage_at_hand or workflow.start
    stage = workflow.stages[name]
    if stage.on_error is None or not _may_be_caught(state, workflow, name, step):
        return replace(step, stage=name)
    failure = step.failure.classified()
    # A stage whose templates failed has not begun. Its visit counts, or a loop of failures would never end.
    visit = state.visits.get(name, 0) + 1
    entering = [] if state.run else [StageStarted(stage=name, kind=stage.kind, visit=visit)]
    # The writer opens the ticket for a setback that is already on record.
    has_ticket = not step.first and state.setback is not None and state.setback.reason == failure.reason
    completed = StageCompleted(
        stage=name,
        output=step.output | {"error": failure.model_dump(mode="json")},
        transition=Transition(to=stage.on_error),
        failure=failure,
    )
    payloads = (
        *entering,
        *(payload for payload in step.first if not isinstance(payload, StageCompleted)),
        *_abandoning_calls(state, step, failure),
        *([] if has_ticket else [FailureTicketOpened(stage=name, failure=failure)]),
        completed,
    )
    return Record(payloads, commit=True)


def _may_be_caught(state: SessionState, workflow: Workflow, name: str, step: End) -> bool:
    assert step.failure is not None
    if step.failure.reason == "outcome_unknown":
        # Only once a person has said that the call failed. Until then, any route might repeat its effect.
        return any(isinstance(payload, ToolFailed) for payload in step.first)
    if step.failure.reason == "max_visits" and state.run is None:
        return _leads_to_a_stage_with_visits_left(state, workflow, name)
    return step.failure.reason not in _NEVER_CAUGHT


def _leads_to_a_stage_with_visits_left(state: SessionState, workflow: Workflow, name: str) -> bool:
    """Stages that are all used up would hand the failure round for ever."""
    passed = {name}
    while (to := workflow.stages[name].on_error) and to not in passed:
        if state.visits.get(to, 0) < workflow.stages[to].max_visits:
            return True
        passed.add(name := to)
    return False


def _abandoning_calls(state: SessionState, step: End, failure: Failure) -> Iterator[Payload]:
    """Close what else an agent had asked for, so that no request outlives its stage."""
    for request in state.pending_requests:
        yield ApprovalResolved(approval_id=request.approval_id, status="withdrawn")
    settled = {payload.call_id for payload in step.first if isinstance(payload, ToolFailed)}
    for call in state.run.open_calls if state.run else ():
        if call.id not in settled:
            message = f"The stage failed before this call's turn: {failure.reason}."
            yield ToolRefused(call_id=call.id, tool=call.tool, reason="withdrawn", message=message)
