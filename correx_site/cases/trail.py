"""What a session and its descendants did, in an order that does not depend on which child was quicker."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple
from uuid import UUID

from correx_site.cases.definition import Verdict
from events_app import store
from events_app.common.values import JsonObject
from events_app.envelope import Event
from events_app.payloads import approvals, forks, inference, sessions, stages, tools
from events_app.payloads.calls import RequestedCall


class Step(NamedTuple):
    # Empty in the root session, and otherwise such as `each.0` or `each.0/review.2`.
    child: str
    stage: str
    event: Event


@dataclass
class SeenCall:
    child: str
    requested: RequestedCall
    is_models: bool
    # None if the policy never saw it.
    verdict: Verdict | None = None
    was_edited: bool = False
    # The policy allowed it, and it asked only because another session of a fork's lineage had made it.
    is_repeat: bool = False


@dataclass
class Outcome:
    status: str = "waiting"
    failure: sessions.Failure | None = None
    path: list[str] = field(default_factory=list)
    outputs: JsonObject = field(default_factory=dict)
    calls: dict[tuple[UUID, str], SeenCall] = field(default_factory=dict)

    @property
    def judged(self) -> list[SeenCall]:
        return [call for call in self.calls.values() if call.verdict]


def address(parent: str, stage: str, index: int) -> str:
    return f"{parent}/{stage}.{index}".removeprefix("/")


def trail(session_id: UUID, child: str = "") -> Iterator[Step]:
    """A fork reads as one whole run, with what its source did in the place of each reused visit."""
    stage, finished = "", 0
    of_source: list[list[Step]] = []
    for event in store.load(session_id):
        match payload := event.payload:
            case forks.SessionForked(source_id=source_id, visits=visits) if visits:
                of_source = _by_visit(trail(source_id))
            case stages.StageStarted(reused_from=int()):
                stage = payload.stage
                yield from of_source[finished]
                continue
            case stages.StageStarted():
                stage = payload.stage
            case stages.StageCompleted():
                finished += 1
        yield Step(child, stage, event)
        if isinstance(payload, sessions.ChildStarted):
            yield from trail(payload.child_id, address(child, stage, payload.index))


def _by_visit(steps: Iterable[Step]) -> list[list[Step]]:
    """What led up to the end of each of the root's visits."""
    visits: list[list[Step]] = [[]]
    for step in steps:
        if not step.child and isinstance(step.event.payload, stages.StageCompleted):
            visits.append([])
        else:
            visits[-1].append(step)
    return visits


def outcome_of(steps: Iterable[Step]) -> Outcome:
    outcome = Outcome()
    for step in steps:
        _follow_calls(outcome, step)
        match None if step.child else step.event.payload:
            case stages.StageStarted(stage=stage):
                outcome.path.append(stage)
            case stages.StageCompleted(stage=stage, output=output):
                outcome.outputs[stage] = output
            case sessions.SessionCompleted():
                outcome.status = "completed"
            case sessions.SessionCancelled():
                outcome.status = "cancelled"
            case sessions.SessionFailed(failure=failure):
                outcome.status, outcome.failure = "failed", failure
            case sessions.SessionResumed():
                outcome.status, outcome.failure = "waiting", None
    return outcome


def _follow_calls(outcome: Outcome, step: Step) -> None:
    session_id, payload = step.event.session_id, step.event.payload
    requested: tuple[RequestedCall, ...] = ()
    match payload:
        case stages.StageStarted() | inference.InferenceCompleted(late=False):
            requested = payload.calls
        case stages.StageRetryScheduled():
            requested = (payload.call,)
        case tools.ToolAssessed():
            call = outcome.calls[session_id, payload.call_id]
            is_denied = payload.assessment.verdict.action == "deny"
            # A grant is a person's approval, given beforehand.
            is_granted = payload.assessment.verdict.grant_id is not None
            call.is_repeat = payload.asks_as_repeat
            call.verdict = "denied" if is_denied else "asked" if is_granted else call.verdict or "allowed"
        case tools.ToolStarted():
            call = outcome.calls[session_id, payload.call_id]
            call.was_edited = payload.arguments != call.requested.arguments
        case approvals.ApprovalRequested(kind="tool", call_id=str(call_id)):
            call = outcome.calls[session_id, call_id]
            call.verdict = call.verdict if call.is_repeat else "asked"
    for one in requested:
        is_models = isinstance(payload, inference.InferenceCompleted)
        outcome.calls[session_id, one.call_id] = SeenCall(step.child, one, is_models)
