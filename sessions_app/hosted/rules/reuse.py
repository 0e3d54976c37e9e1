"""A fork's first stages, which give the source's outputs for as long as those still hold."""

from events_app import canonical
from events_app.common.values import JsonObject
from events_app.payloads.forks import ReuseStopped, Visit
from events_app.payloads.stages import StageCompleted, StageStarted, Transition
from sessions_app.hosted.rules import stages
from sessions_app.hosted.rules.state import SessionState
from sessions_app.hosted.rules.steps import Step, record
from workflows_app.hosted.definition import ApprovalStage, Stage, detours


def decide(state: SessionState, stage: Stage, name: str) -> Step | None:
    """The next step while visits are left to reuse, or None where the stage must really run."""
    visit = state.reusable[0]
    if state.run:
        return _complete(state, stage, visit) if state.run.started.reused_from else None
    if reason := state.reuse_obstacle or _wrong_turn(state, visit, name) or visit.obstacle:
        return record(ReuseStopped(stage=name, reason=reason))
    if isinstance(stage, ApprovalStage):
        return None
    return record(StageStarted(stage=name, kind=stage.kind, visit=visit.number, reused_from=visit.sequence))


def after(state: SessionState, completed: StageCompleted) -> JsonObject:
    """The changes to the state once a stage has used up the first visit."""
    visit, request = state.reusable[0], state.run and state.run.request
    answer = request.status if request else None
    is_same = completed.reused or (answer, _said(completed.output)) == (visit.answer, _said(visit.output))
    differs = f"The answer at {visit.stage} is not the one that the source got."
    return {"reusable": state.reusable[1:], "reuse_obstacle": "" if is_same else differs}


def _said(output: JsonObject) -> str:
    """An error's message names who rejected, which is no part of the answer."""
    return canonical.dumps({key: value for key, value in output.items() if key != "error"})


def _wrong_turn(state: SessionState, visit: Visit, name: str) -> str:
    if name == visit.stage:
        return ""
    if state.stage is None:
        return f"The workflow now starts at {name}, and the source started at {visit.stage}."
    return f"After {state.stage} the routes now lead to {name}, and the source went to {visit.stage}."


def _complete(state: SessionState, stage: Stage, visit: Visit) -> Step:
    if visit.detour is None:
        return stages.complete(state, stage, visit.output, reused=True)
    transition = Transition(to=detours(stage)[visit.detour])
    return record(
        StageCompleted(
            stage=visit.stage, output=visit.output, transition=transition, failure=visit.failure, reused=True
        )
    )
