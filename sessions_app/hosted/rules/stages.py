"""Entering and leaving a stage."""

from datetime import datetime
from typing import assert_never

from events_app import canonical
from events_app.common.values import JsonObject
from events_app.payloads import Payload
from events_app.payloads.calls import RequestedCall
from events_app.payloads.sessions import Failure
from events_app.payloads.stages import StageCompleted, StageStarted, Transition
from sessions_app.hosted.rules.state import SessionState
from sessions_app.hosted.rules.steps import End, Record, Step, fail, record
from workflows_app.expressions.cel import ExpressionFailed, evaluate
from workflows_app.expressions.jinja import render_arguments, render_data, render_prose
from workflows_app.hosted import transitions
from workflows_app.hosted.definition import (
    AgentStage,
    ApprovalStage,
    FailStage,
    SetStage,
    Stage,
    ToolStage,
    WaitStage,
    Workflow,
    WorkflowStage,
)

MOST_CHILDREN = 1000
DEEPEST_CHILD = 8
# The characters of one value from a tool that a prompt or a message shows.
LONGEST_IN_PROSE = 30_000

_ANSWER_IN_JSON = "When you have finished, reply with nothing but one JSON value that fits this JSON Schema:"


def call_id(state: SessionState, position: int = 0) -> str:
    return f"call_{state.calls_requested + position + 1}"


def start(state: SessionState, workflow: Workflow, name: str, now: datetime) -> Step:
    stage, visit = workflow.stages[name], state.visits.get(name, 0) + 1
    if visit > stage.max_visits:
        return fail("max_visits", f"Stage {name} was to be entered more than {stage.max_visits} times.")
    rendered: JsonObject = {}
    scope = state.scope
    match stage:
        case ToolStage():
            arguments = render_arguments(stage.tool, stage.args, scope)
            rendered["calls"] = (RequestedCall(call_id=call_id(state), tool=stage.tool, arguments=arguments),)
        case ApprovalStage() | FailStage():
            rendered["prompt"] = _prose(stage.message, workflow, scope)
        case AgentStage():
            rendered = {
                "prompt": _prose(stage.prompt, workflow, scope),
                "system": _system_prompt(stage, workflow, scope),
            }
            if stage.repo_map:
                rendered["calls"] = (RequestedCall(call_id=call_id(state), tool="repo_map", arguments={}),)
        case WorkflowStage():
            if len(state.origin.ancestry) >= DEEPEST_CHILD:
                return fail("max_depth", f"Stage {name} would nest sessions more than {DEEPEST_CHILD} deep.")
            rendered["children"] = _inputs_of_children(stage, scope)
        case WaitStage():
            rendered = {"signal": stage.signal, "until": now + (stage.duration or stage.timeout)}
        case SetStage():
            pass
        case _:
            assert_never(stage)
    return record(StageStarted(stage=name, kind=stage.kind, visit=visit, **rendered))


def complete(
    state: SessionState, stage: Stage, output: JsonObject, *first: Payload, reused: bool = False
) -> Step:
    name = state.current.started.stage
    try:
        transition = transitions.choose(stage.next, state.scope | {"stages": state.outputs | {name: output}})
    except (ExpressionFailed, transitions.NoTransition) as error:
        completed = StageCompleted(stage=name, output=output, transition=None, reused=reused)
        return End(Failure.of(error.code, f"Stage {name}: {error}"), (*first, completed), output)
    payloads = (*first, StageCompleted(stage=name, output=output, transition=transition, reused=reused))
    if transition.to is None:
        return End(first=payloads)
    # Any other stage has committed on its way, so only a run of these could go on unrecorded.
    is_empty = isinstance(stage, WorkflowStage) and not state.current.children
    return Record(payloads, commit=reused or isinstance(stage, SetStage | WaitStage) or is_empty)


def divert(state: SessionState, output: JsonObject, to: str) -> Step:
    return record(
        StageCompleted(stage=state.current.started.stage, output=output, transition=Transition(to=to))
    )


def _prose(template: str, workflow: Workflow, scope: JsonObject) -> str:
    with_results = (name for name, stage in workflow.stages.items() if stage.kind in ("tool", "workflow"))
    return render_prose(template, scope, results_of=frozenset(with_results), limit=LONGEST_IN_PROSE)


def _system_prompt(stage: AgentStage, workflow: Workflow, scope: JsonObject) -> str:
    parts = [_prose(stage.system, workflow, scope)]
    if stage.output is not None:
        parts.append(f"{_ANSWER_IN_JSON}\n{canonical.dumps(stage.output)}")
    return "\n\n".join(filter(None, parts))


def _inputs_of_children(stage: WorkflowStage, scope: JsonObject) -> tuple[JsonObject, ...]:
    if stage.for_each is None:
        return (render_data(stage.inputs, scope),)
    items = evaluate(stage.for_each, scope)
    if not isinstance(items, list) or len(items) > MOST_CHILDREN:
        raise ExpressionFailed(stage.for_each, f"for_each must give a list of at most {MOST_CHILDREN} items")
    return tuple(
        render_data(stage.inputs, scope | {"item": item, "index": index}) for index, item in enumerate(items)
    )
