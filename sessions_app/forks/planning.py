"""Which of a source's visits a fork may reuse, as pure functions."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from uuid import UUID

from events_app import canonical
from events_app.common.config.faults import suggest
from events_app.common.errors import BadInput
from events_app.payloads import Payload
from events_app.payloads.approvals import ApprovalResolved, Outcome
from events_app.payloads.forks import Visit
from events_app.payloads.sessions import ChildStarted, SessionFailed
from events_app.payloads.signals import SignalDelivered
from events_app.payloads.stages import StageCompleted, StageStarted
from workflows_app.hosted import transitions
from workflows_app.hosted.definition import Stage, ToolStage, Workflow, WorkflowStage, detours

_ROUTES = {"next", "on_reject", "on_expire", "on_error"}


class StageNotReached(BadInput):
    code = "stage_not_reached"


@dataclass
class Entered:
    """One time that the source entered a stage, or failed to."""

    sequence: int
    started: StageStarted
    completed: StageCompleted | None = None
    answer: Outcome | None = None
    got_signal: bool = False
    children: list[UUID] = field(default_factory=list)


@dataclass(frozen=True)
class Definitions:
    """A workflow, and by id each one that it can start."""

    root: Workflow
    descendants: Mapping[str, Workflow]


def entered_by(events: Iterable[tuple[int, Payload]]) -> list[Entered]:
    entered: list[Entered] = []
    for sequence, payload in events:
        is_open = bool(entered) and entered[-1].completed is None
        match payload:
            case StageStarted():
                entered.append(Entered(sequence, payload))
            case SessionFailed(stage=str(stage)) if not is_open and not _failed_routing(entered, stage):
                # Its templates failed, so it has no start. It was reached all the same.
                entered.append(Entered(sequence, StageStarted(stage=stage, kind="")))
            case StageCompleted():
                entered[-1].completed = payload
            case ApprovalResolved() if is_open and entered[-1].started.kind == "approval":
                entered[-1].answer = payload.status
            case SignalDelivered():
                entered[-1].got_signal = True
            case ChildStarted():
                entered[-1].children.append(payload.child_id)
    return entered


def before(entered: Sequence[Entered], stage: str | None) -> list[Entered]:
    """The finished visits before the latest one to `stage`, or with no stage, all of them."""
    names = [visit.started.stage for visit in entered]
    if stage is not None and stage not in names:
        hint = suggest(stage, set(names)) or "it reached none"
        raise StageNotReached(f"The session never reached a stage {stage[:100]!r} ({hint}).")
    end = len(names) if stage is None else len(names) - 1 - names[::-1].index(stage)
    return [visit for visit in entered[:end] if visit.completed]


def reusable(
    finished: Iterable[Entered], then: Definitions, now: Definitions, asked_people: Collection[UUID]
) -> tuple[Visit, ...]:
    """`asked_people` are the children in which, or below which, an `approval` stage ran."""
    visits: list[Visit] = []
    for entered in finished:
        name, number = entered.started.stage, entered.started.visit
        obstacle = _changed(name, then, now)
        if not obstacle and any(child in asked_people for child in entered.children):
            obstacle = f"A child of {name} has an approval stage, which must ask again."
        visit = None if obstacle else _as_visit(entered, now.root.stages[name])
        if visit is None or (obstacle := _unusable(visit, now.root.stages[name])):
            return (*visits, Visit(stage=name, number=number, sequence=entered.sequence, obstacle=obstacle))
        visits.append(visit)
    return tuple(visits)


def _failed_routing(entered: Sequence[Entered], stage: str) -> bool:
    last = entered[-1].completed if entered else None
    return last is not None and last.stage == stage and last.transition is None


def _changed(name: str, then: Definitions, now: Definitions) -> str:
    old, new = then.root.stages[name], now.root.stages.get(name)
    if new is None or _text(old, _ROUTES) != _text(new, _ROUTES):
        return f"The definition of {name} has changed."
    unvisited, seen = [old], set()
    while unvisited:
        if isinstance(stage := unvisited.pop(), WorkflowStage) and stage.workflow not in seen:
            child = then.descendants[stage.workflow]
            if _text(child) != _text(now.descendants[stage.workflow]):
                return f"The workflow {child.id}, which {name} runs, has changed."
            seen.add(stage.workflow)
            unvisited += child.stages.values()
    return ""


def _text(definition: Stage | Workflow, without: set[str] | None = None) -> str:
    # As text, because Python takes 1, 1.0 and true for equal.
    return canonical.dumps(definition.model_dump(mode="json", exclude=without))


def _as_visit(entered: Entered, stage: Stage) -> Visit:
    started, completed = entered.started, entered.completed
    assert completed is not None
    output, failure, detour = completed.output, completed.failure, None
    own = {key: value for key, value in output.items() if key != "error"}
    if failure and _was_in_the_routes(failure.reason, bool(own), stage, started.stage):
        output, failure = own, None
    if failure:
        detour = "on_error"
    elif started.signal and not entered.got_signal:
        detour = "on_expire"
    return Visit(
        stage=started.stage,
        number=started.visit,
        sequence=entered.sequence,
        output=output,
        detour=detour,
        failure=failure,
        answer=entered.answer,
    )


def _was_in_the_routes(reason: str, has_output: bool, stage: Stage, name: str) -> bool:
    """Whether the stage itself did its work, so that its routes as they are now get their turn."""
    if reason == "command_failed" and isinstance(stage, ToolStage):
        return transitions.read_exit_code(stage.next, name)
    return reason == "no_transition" or (reason == "expression_failed" and has_output)


def _unusable(visit: Visit, stage: Stage) -> str:
    if stage.kind == "approval":
        return ""
    if visit.detour and visit.detour not in detours(stage):
        return f"The source left {visit.stage} by `{visit.detour}`, which it no longer has."
    is_checked = isinstance(stage, ToolStage) and stage.tool == "shell" and stage.check
    has_failed = is_checked and visit.output.get("exit_code") and not visit.detour
    if has_failed and not transitions.read_exit_code(stage.next, visit.stage):
        return f"The command of {visit.stage} failed in the source, and no route reads its exit code now."
    return ""
