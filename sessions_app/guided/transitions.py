"""The rules of `next_activity`, and of when a session is over."""

from events_app import canonical
from events_app.common.config.faults import suggest
from events_app.common.errors import BadInput, NotFound
from events_app.payloads import Payload
from events_app.payloads.guided import ActivityEntered, ArtifactReport, OutcomeReport, StepReport
from events_app.payloads.sessions import SessionCompleted
from events_app.payloads.stages import StageStarted
from sessions_app.guided.arguments import MAX_ITEMS, NextActivity
from sessions_app.guided.calls import GuidedCall, Refused, Reply, as_text
from sessions_app.guided.delivery import batch_of
from sessions_app.guided.state import Reader, State
from sessions_app.guided.warnings import warnings_on_move
from workflows_app.guided.definition import TERMINAL, Definition, Placed
from workflows_app.guided.file_schemas import CheckpointStep

MAX_VARIABLES_BYTES = 1_000_000

_FINAL = (TERMINAL, "complete")


class UnknownActivity(NotFound):
    code = "unknown_activity"


def next_activity(call: GuidedCall, move: NextActivity) -> Reply:
    state, target = call.state, move.activity_id
    placed = call.definition.activities.get(target)
    if placed is None and target != TERMINAL:
        raise UnknownActivity(
            f"Activity not found: {target!r} ({suggest(target, call.definition.activities)})."
        )
    name = placed.activity.name if placed else "Workflow Complete"
    body = {"activity_id": target, "name": name, "session_index": state.index}
    if placed and not placed.activity.transitions and target not in _FINAL:
        body["note"] = f"This activity has no transitions. If the workflow ends with it, enter {TERMINAL}."
    meta = {}
    if move.agent_id and move.context_tokens:
        meta["batch"] = batch_of(state.readers.get(move.agent_id, Reader()), move.context_tokens)
    digest = canonical.digest(move.model_dump())
    if digest == state.visit.request_digest:
        return Reply(as_text(body), meta=meta)

    _check_limits(state, move)
    passed_over = _passed_over(state, call.current, target)
    owed = [*state.visit.unanswered, *(passed_over if call.needs_approver else ())]
    if owed and target != state.activity:
        raise Refused(
            f"{state.activity!r} cannot be left until this checkpoint has an answer: {owed[0]!r}. "
            "Raise it with yield_checkpoint."
        )
    warnings = list(warnings_on_move(call, move))
    if target != state.activity:
        warnings += [f"The blocking checkpoint {step!r} was never raised." for step in passed_over]
    events: list[Payload] = [_entered(move, digest, completes_previous=not owed)]
    if placed:
        events.append(StageStarted(stage=target, kind="activity", visit=state.visits.get(target, 0) + 1))
    if target in _FINAL and not state.is_completed:
        events.append(SessionCompleted())
    return Reply(as_text(body), events, warnings, meta)


def is_closing(definition: Definition, target: str) -> bool:
    return target in _FINAL or target in definition.last_activities


def can_end(state: State, definition: Definition) -> bool:
    """Whether it has worked in its last activity, and has nothing open, owed or leading on.

    Most workflows end there, and their agents never enter the sentinel.
    """
    visit = state.visit
    return (
        state.status == "running"
        and state.unknown_type is None
        and state.activity in definition.last_activities
        and visit.request_digest is None
        and not (state.gate or visit.unanswered)
        and not _passed_over(state, definition.activities[state.activity], TERMINAL)
        and not any("transitionTo" in answer.effect for answer in visit.answers.values())
    )


def _passed_over(state: State, placed: Placed | None, target: str) -> list[str]:
    """The current activity's unconditional blocking checkpoints that have no answer in this visit."""
    answers = state.visit.answers.values()
    lacking = []
    for step in placed.activity.steps if placed else ():
        if not isinstance(step, CheckpointStep):
            continue
        own = [answer for answer in answers if answer.gate.raised.checkpoint.id == step.id]
        if any(answer.effect.get("transitionTo") == target for answer in own):
            # That answer leaves the activity here, so the steps after it are not reached.
            break
        if not own and step.blocking and not step.is_gated and step.required is None:
            lacking.append(step.id)
    return lacking


def _check_limits(state: State, move: NextActivity) -> None:
    variables = move.variables_changed
    if variables and len(canonical.dumps(state.variables | variables)) > MAX_VARIABLES_BYTES:
        raise BadInput(f"A session's variables may hold at most {MAX_VARIABLES_BYTES:,} bytes of JSON.")
    artifacts = {*state.artifacts, *(artifact.id for artifact in move.artifacts_produced or ())}
    outcomes = {*state.outcomes, *(report.activity_id for report in move.activity_manifest or ())}
    if max(len(artifacts), len(outcomes)) > MAX_ITEMS:
        raise BadInput(f"A session may declare at most {MAX_ITEMS:,} artifacts, and as many outcomes.")


def _entered(move: NextActivity, digest: str, *, completes_previous: bool) -> ActivityEntered:
    return ActivityEntered(
        activity=move.activity_id,
        completes_previous=completes_previous,
        agent_id=move.agent_id,
        condition=move.transition_condition,
        variables=move.variables_changed or {},
        steps=tuple(StepReport(**dict(step)) for step in move.step_manifest or ()),
        outcomes=tuple(OutcomeReport(**dict(report)) for report in move.activity_manifest or ()),
        artifacts=tuple(ArtifactReport(**dict(artifact)) for artifact in move.artifacts_produced or ()),
        progress_published=move.progress_published,
        request_digest=digest,
    )
