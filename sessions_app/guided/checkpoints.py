"""The rules for raising, showing and answering a checkpoint."""

import json
import math
import re
from datetime import timedelta
from uuid import UUID

from approvals_app.requests.rules import terms_for_message
from events_app.common.errors import BadInput, NotFound
from events_app.common.values import JsonObject
from events_app.payloads.approvals import ApprovalRequested, Option, Origin
from events_app.payloads.guided import (
    AnswerCollected,
    Checkpoint,
    CheckpointOption,
    CheckpointRaised,
    CheckpointReplayed,
)
from sessions_app.guided.arguments import OnSession, RespondCheckpoint, YieldCheckpoint
from sessions_app.guided.calls import GuidedCall, Refused, Reply, as_text, given
from sessions_app.guided.state import DISMISSED, Answer, Gate
from workflows_app.guided.checks import mistyped_variables
from workflows_app.guided.yaml_text import dump_yaml

_MENTION = re.compile(r"\{(\w+)[^{}]*\}")


class UnknownCheckpoint(NotFound):
    code = "unknown_checkpoint"


class CheckpointOpen(Refused):
    code = "checkpoint_open"


def require_closed(call: GuidedCall) -> None:
    if gate := call.state.gate:
        opening = f"The checkpoint is still active: {gate.raised.checkpoint_id!r}."
        how = _waiting(call, gate) if _needs_approver(call, gate) else "Answer it with respond_checkpoint."
        raise CheckpointOpen(f"{opening} {how}")


def yield_checkpoint(
    call: GuidedCall, asked: YieldCheckpoint, *, approval_id: UUID, timeout: timedelta
) -> Reply:
    state, name = call.state, asked.checkpoint_id
    checkpoint = _checkpoint(call, asked)
    body = {"checkpoint_id": name, "session_index": state.index}
    answer = state.visit.answers.get(name)
    # A question of the agent's own that reuses an id with other words is a new question.
    if answer and answer.option and (checkpoint.declared or checkpoint == answer.gate.raised.checkpoint):
        known = given(resolved_option=answer.option, effect=answer.effect or None)
        message = "This was answered earlier in this activity. Apply the answer and go on to the next step."
        replayed = CheckpointReplayed(checkpoint_id=name, option=answer.option)
        return Reply(as_text({"status": "replayed", **body, **known, "message": message}), [replayed])
    # Once a person has refused it, an agent's word no longer settles it.
    earlier = state.visit.unanswered.get(name)
    is_reserved = earlier is not None and (
        earlier.outcome == "rejected" or earlier.gate.raised.needs_approver
    )
    raised = CheckpointRaised(
        checkpoint_id=name,
        checkpoint=checkpoint,
        approval_id=approval_id,
        needs_approver=call.needs_approver or is_reserved,
    )
    message = "Emit a <checkpoint_yield> block and stop. Make no further call until you are resumed."
    if raised.needs_approver:
        message += f" {_waiting(call, Gate(call.now, state.activity, raised))}"
    body |= {"approval_url": call.inbox_link(approval_id), "message": message}
    return Reply(as_text({"status": "yielded", **body}), [raised, _request(call, raised, timeout)])


def present_checkpoint(call: GuidedCall, _: OnSession) -> Reply:
    answer = uncollected(call)
    gate = answer.gate if answer else open_gate(call)
    checkpoint = gate.raised.checkpoint
    body = given(
        id=checkpoint.id,
        name=checkpoint.id if checkpoint.declared else None,
        message=checkpoint.message,
        options=[option.model_dump(exclude_none=True) for option in checkpoint.options],
        blocking=checkpoint.blocking,
        declared=None if checkpoint.declared else False,
        defaultOption=checkpoint.default_option,
        autoAdvanceMs=checkpoint.auto_advance_ms,
        condition=checkpoint.condition,
        session_index=call.state.index,
        approval_url=call.inbox_link(gate.raised.approval_id),
    )
    if answer:
        note = "This was answered in the inbox. Do not ask again: respond_checkpoint returns the answer."
        body |= {"resolved_option": answer.option, "note": note}
    elif _needs_approver(call, gate):
        body["note"] = _waiting(call, gate)
    return Reply(dump_yaml(body))


def resume_checkpoint(call: GuidedCall, _: OnSession) -> Reply:
    answer = call.state.visit.latest
    body = {"status": "resumed", "session_index": call.state.index}
    if answer is None:
        return Reply(as_text(body | {"message": "No checkpoint is open. Go on with the next step."}))
    _require_answered(answer)
    message = "Apply the effect, if there is one, and go on from the step after the checkpoint."
    return Reply(as_text(body | _described(answer) | {"message": message}))


def open_gate(call: GuidedCall) -> Gate:
    if call.state.gate is None:
        raise Refused(f"There is no active checkpoint on session {call.state.index}.")
    return call.state.gate


def uncollected(call: GuidedCall) -> Answer | None:
    """An answer from the inbox that the agent has not been told."""
    visit = call.state.visit
    if visit.latest is None or visit.is_latest_collected:
        return None
    _require_answered(visit.latest)
    return visit.latest


def relayed_option(call: GuidedCall, response: RespondCheckpoint) -> str:
    """The option that the agent's response stands for, if it may give it now."""
    gate = open_gate(call)
    checkpoint = gate.raised.checkpoint
    if _needs_approver(call, gate):
        raise CheckpointOpen(_waiting(call, gate))
    if [response.option_id is not None, response.auto_advance, response.condition_not_met].count(True) != 1:
        raise BadInput("Give exactly one of option_id, auto_advance: true and condition_not_met: true.")
    if response.option_id is not None:
        ids = [option.id for option in checkpoint.options]
        if response.option_id not in ids:
            raise BadInput(f"Invalid option {response.option_id!r}. The options are: {', '.join(ids)}.")
        return response.option_id
    if response.condition_not_met:
        if checkpoint.condition is None:
            raise Refused(
                f"{checkpoint.id!r} has no condition, so it cannot be dismissed. Give an option_id."
            )
        return DISMISSED
    if checkpoint.default_option is None or checkpoint.auto_advance_ms is None:
        raise Refused(f"{checkpoint.id!r} cannot auto-advance: that needs defaultOption and autoAdvanceMs.")
    elapsed = int(call.now.timestamp()) - int(gate.at.timestamp())
    if (remaining := math.ceil(checkpoint.auto_advance_ms / 1000) - elapsed) > 0:
        raise Refused(f"{checkpoint.id!r} cannot auto-advance for another {remaining} s.")
    return checkpoint.default_option


def answered(call: GuidedCall, answer: Answer) -> Reply:
    _require_answered(answer)
    name = answer.gate.raised.checkpoint_id
    body = {"checkpoint_id": name, "resolved": True, "session_index": call.state.index} | _described(answer)
    warnings = list(mistyped_variables(call.definition, answer.effect.get("setVariable", {})))
    return Reply(as_text(body), [AnswerCollected(checkpoint_id=name)] * answer.is_from_inbox, warnings)


def _described(answer: Answer) -> JsonObject:
    name = answer.gate.raised.checkpoint_id
    if answer.option == DISMISSED:
        return {"checkpoint_id": name, "dismissed": True}
    described = given(checkpoint_id=name, resolved_option=answer.option, effect=answer.effect or None)
    if answer.is_from_inbox:
        described |= given(answered_by=[actor.name for actor in answer.by], comment=answer.comment or None)
    return described


def _require_answered(answer: Answer) -> None:
    if answer.option is None:
        who = f" by {', '.join(actor.name for actor in answer.by)}" if answer.by else ""
        why = f" ({answer.comment})" if answer.comment else ""
        raise Refused(
            f"The checkpoint {answer.gate.raised.checkpoint_id!r} closed with no option chosen: "
            f"{answer.outcome}{who}{why}. Tell the user. The activity cannot be left until the checkpoint "
            "is raised again with yield_checkpoint and answered."
        )


def _needs_approver(call: GuidedCall, gate: Gate) -> bool:
    return call.needs_approver or gate.raised.needs_approver


def _waiting(call: GuidedCall, gate: Gate) -> str:
    return (
        f"Only an approver can answer it, at {call.inbox_link(gate.raised.approval_id)} . Give the user this "
        "link and wait. Once it is answered, respond_checkpoint returns the answer."
    )


def _checkpoint(call: GuidedCall, asked: YieldCheckpoint) -> Checkpoint:
    placed, name = call.require_activity(), asked.checkpoint_id
    step = placed.checkpoint(name)
    if step and asked.message and asked.options:
        raise BadInput(f"The activity declares {name!r}, so it takes no message and options.")
    if step:
        return Checkpoint(
            id=step.id,
            message=step.message or "",
            options=tuple(CheckpointOption(**option.as_written()) for option in step.options),
            blocking=step.blocking,
            default_option=step.default_option,
            auto_advance_ms=step.auto_advance_ms,
            condition=step.condition.as_written() if step.condition else None,
        )
    if not (asked.message and asked.options):
        declared = ", ".join(step.id for step in placed.checkpoints) or "none"
        raise UnknownCheckpoint(
            f"Checkpoint not found: {name!r}. {placed.activity.id!r} declares: {declared}. "
            "To ask a question of your own, give both message and options."
        )
    ids = [option.id for option in asked.options]
    if len({DISMISSED, *ids}) <= len(ids):
        raise BadInput("Each option needs an id of its own.")
    options = tuple(CheckpointOption(**dict(option)) for option in asked.options)
    return Checkpoint(id=name, message=asked.message, options=options, declared=False)


def _request(call: GuidedCall, raised: CheckpointRaised, timeout: timedelta) -> ApprovalRequested:
    state, checkpoint = call.state, raised.checkpoint
    meanings = [
        f"{option.label}: {option.description}" for option in checkpoint.options if option.description
    ]
    # Placeholders are never filled in: their values are the agent's word, and are shown as that.
    claims = [
        f"{name} = {json.dumps(state.variables[name], ensure_ascii=False)[:2000]}"
        for name in dict.fromkeys(_MENTION.findall(checkpoint.message))
        if name in state.variables
    ]
    if not checkpoint.declared:
        claims.insert(0, "The agent wrote this question itself. It is not part of the workflow.")
    return ApprovalRequested(
        approval_id=raised.approval_id,
        kind="checkpoint",
        origin=Origin(
            starter=state.starter,
            workflow_id=state.workflow_id,
            stage=state.activity,
            ancestry=state.ancestry,
        ),
        terms=terms_for_message(
            "\n\n".join(filter(None, [checkpoint.message, "\n".join(meanings)])),
            options=[Option(id=option.id, label=option.label) for option in checkpoint.options],
            expires_at=call.now + timeout,
        ),
        agent_reason="\n".join(claims),
    )
