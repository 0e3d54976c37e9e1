"""The agent loop: take a turn, settle its calls, and repeat until there is an acceptable answer."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from pydantic_core import from_json

from events_app import canonical
from events_app.payloads.chat import MessagesDelivered
from events_app.payloads.stages import OutputAccepted, OutputRefused
from events_app.payloads.tools import ToolFailed
from sessions_app.hosted.rules import calls, stages
from sessions_app.hosted.rules.state import Call, SessionState
from sessions_app.hosted.rules.steps import Step, TakeTurn, fail, record
from workflows_app.expressions.cel import ExpressionFailed, holds
from workflows_app.expressions.json_schema import violations
from workflows_app.expressions.spellings import typed_numbers
from workflows_app.hosted.definition import AgentStage

MOST_REPEATS = 4
MOST_REASONS = 10

_FENCED = re.compile(r"^```(?:json)?[ \t]*\r?\n(.*?)^```[ \t]*\r?$", re.DOTALL | re.MULTILINE | re.IGNORECASE)


def decide(state: SessionState, stage: AgentStage, now: datetime) -> Step:
    run = state.current
    agent = run.agent
    if open_calls := run.open_calls:
        unusable = _unusable(open_calls, agent.offered) if agent.remark is not None else None
        if unusable:
            return record(unusable)
        return calls.decide(state, now, catches_failure=stage.on_error is not None)
    if state.steering and agent.turns < stage.max_turns:
        return record(MessagesDelivered(count=len(state.steering)))
    if agent.answer is not None:
        return _judge_answer(state, stage, agent.answer)
    if repeated := next((key for key, count in agent.repeats.items() if count >= MOST_REPEATS), None):
        tool = repeated.rpartition(" ")[0]
        return fail("repeated_failure", f"The agent made the same failing {tool} call {MOST_REPEATS} times.")
    if agent.refusals >= stage.output_attempts:
        reasons = "; ".join(agent.refusal_reasons)
        return fail("output_invalid", f"The agent's answer was refused {agent.refusals} times: {reasons}")
    if agent.turns >= stage.max_turns:
        return fail("max_turns", f"The agent did not finish in {stage.max_turns} turns.")
    return TakeTurn()


def _unusable(open_calls: Sequence[Call], offered: Sequence[str]) -> ToolFailed | None:
    for call in open_calls:
        if call.tool not in offered:
            message = f"There is no tool {call.tool!r} here. The tools are: {', '.join(offered) or 'none'}."
            return ToolFailed(call_id=call.id, tool=call.tool, reason="unknown_tool", message=message)
        if call.requested.unparsed_arguments is not None:
            message = "The arguments are not a JSON object, so nothing was run."
            return ToolFailed(call_id=call.id, tool=call.tool, reason="invalid_arguments", message=message)
    return None


def _judge_answer(state: SessionState, stage: AgentStage, text: str) -> Step:
    name = state.current.started.stage
    if stage.output is None and not stage.checks:
        return stages.complete(state, stage, {"text": text})
    output: dict[str, Any] = {"text": text}
    reasons = []
    if stage.output is not None:
        try:
            output["data"] = _parse(text)
        except ValueError as error:
            reasons = [f"It is not JSON: {error}"]
        else:
            reasons = violations(stage.output, output["data"])
            output["data"] = typed_numbers(stage.output, output["data"])
    if not reasons:
        scope = state.scope | {"data": None} | output
        try:
            failing = [check for check in stage.checks if not holds(check.that, scope)]
        except ExpressionFailed as error:
            # Refused as well, or a resume would only judge the same answer again.
            refused = OutputRefused(stage=name, reasons=(f"It could not be checked: {error}",))
            return fail(error.code, f"Stage {name}: {error}", refused)
        reasons = [check.message or f"This must be true: {check.that}" for check in failing]
    if reasons:
        return record(OutputRefused(stage=name, reasons=tuple(reasons[:MOST_REASONS])))
    return stages.complete(state, stage, output, OutputAccepted(stage=name, data=output.get("data")))


def _parse(text: str) -> Any:
    """Models put JSON in a code fence however they are asked."""
    fenced = _FENCED.findall(text)
    data = from_json(fenced[0] if len(fenced) == 1 else text)
    # Raises for NaN and for 1e999, which would pass as numbers and then be stored as text.
    canonical.dumps(data)
    return data
