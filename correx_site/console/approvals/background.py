"""What a request's session says about it: the task, the stages before it, and what a rejection leads to."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple
from uuid import UUID

from approvals_app import selectors
from approvals_app.models import Approval, Kind
from correx_site.console.timeline import blocks
from correx_site.console.timeline.blocks import Block
from events_app import selectors as log
from events_app.common.actors import Principal
from events_app.common.values import JsonObject
from events_app.payloads.sessions import SessionStarted
from events_app.payloads.stages import StageCompleted
from workflows_app.hosted.definition import AgentStage, ApprovalStage

STAGES_SHOWN = 4


@dataclass(frozen=True)
class Step:
    title: str
    sequence: int
    body: tuple[Block, ...]
    is_cut: bool
    has_failed: bool = False


class Rejection(NamedTuple):
    label: str
    # What else to know before pressing it.
    hint: str = ""
    agent_reads_it: bool = False


def inputs_of(principal: Principal, session_ids: Collection[UUID]) -> dict[UUID, JsonObject]:
    """Leaves out the sessions that the principal cannot see: being named on a request shows nothing else."""
    firsts = log.events(principal).filter(session_id__in=session_ids, sequence=1)
    return {
        event.session_id: event.payload.inputs
        for event in log.last(firsts, len(session_ids))
        if isinstance(event.payload, SessionStarted)
    }


def task(inputs: JsonObject) -> Step | None:
    return _step("The task", 1, inputs) if blocks.of_data(inputs) else None


def stages_before(principal: Principal, row: Approval) -> list[Step]:
    earlier = log.events(principal).filter(session_id=row.stream_id, sequence__lt=row.sequence)
    return [
        _step(done.stage, event.sequence, done.output, has_failed=done.failure is not None)
        for event in log.last(earlier.filter(type=StageCompleted.type_name), STAGES_SHOWN)
        if isinstance(done := event.payload, StageCompleted)
    ]


def rejection(row: Approval) -> Rejection:
    """The words on the reject button. There are none where the options already say every way to go on."""
    match row.kind:
        case Kind.UNKNOWN_OUTCOME:
            return Rejection("")
        case Kind.OUTSIDE:
            return Rejection("Reject, stop it")
        case Kind.CHECKPOINT:
            return Rejection("Reject this step", "If you reject, the agent cannot go on until it asks again.")
    stage = selectors.asking_stage(row)
    label = "Decline to answer" if row.kind == Kind.QUESTION else "Reject, do not run"
    if stage is None or isinstance(stage, AgentStage):
        return Rejection(label, agent_reads_it=True)
    route = (stage.on_reject if isinstance(stage, ApprovalStage) else None) or stage.on_error
    if row.kind == Kind.STAGE:
        label = "Reject this step" if route else "Reject, fail the session"
    if route:
        return Rejection(label, f"If you reject, the session goes on at the stage {route}.")
    return Rejection(label, "If you reject, the session fails.")


def _step(title: str, sequence: int, data: JsonObject, *, has_failed: bool = False) -> Step:
    whole = tuple(blocks.of_data(data))
    body = blocks.abridged(whole)
    return Step(title, sequence, body, body != whole, has_failed)
