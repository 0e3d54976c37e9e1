"""What an agent is told about the calls that it made."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from events_app import canonical
from events_app.common.values import JsonObject
from events_app.payloads.calls import Tier
from events_app.payloads.sessions import Failure
from sessions_app.hosted.context import tokens
from sessions_app.hosted.context.journal import Entry
from sessions_app.hosted.rules.state import Agent, Call
from sessions_app.inference.base import Message, ModelCall

_QUOTED_ARGUMENT_TOKENS = 60


def with_results(agent: Agent, calls: Sequence[Call]) -> Agent:
    """The agent once every call of a batch is settled."""
    if agent.remark is None:
        maps = [call.outcome.get("map", "") for call in calls if isinstance(call.outcome, dict)]
        return replace(agent, repo_map="".join(maps))
    asked = tuple(
        ModelCall(request.model_call_id, request.tool, _sorted(request.arguments), request.unparsed_arguments)
        for request in (call.requested for call in calls)
    )
    entry = Entry.of(
        Message("assistant", agent.remark, calls=asked),
        *map(_result, calls),
        notes=tuple(filter(None, map(_note, calls))),
        thought=agent.thought,
    )
    journal = agent.journal.adding(entry)
    return replace(agent, journal=journal, remark=None, thought=None, repeats=_repeats(agent, calls))


def _sorted(arguments: JsonObject) -> JsonObject:
    """The arguments in the order that the log gives them back, so that a restart changes no past call."""
    in_order: JsonObject = json.loads(_json(arguments))
    return in_order


def _result(call: Call) -> Message:
    outcome = call.outcome
    lines = [outcome.message if isinstance(outcome, Failure) else _result_text(outcome or {})]
    if _was_edited(call):
        lines.insert(0, f"An approver changed the arguments to: {_json(call.arguments)}")
    if comment := _approver_comment(call):
        lines.insert(0, f"The approver said: {comment}")
    is_error = isinstance(outcome, Failure)
    return Message("tool", "\n".join(lines), call_id=call.requested.model_call_id, is_error=is_error)


def _result_text(result: JsonObject) -> str:
    """Text of several lines is not escaped, so that the model can quote it in an edit."""
    fields = (
        f"<{name}>\n{value}\n</{name}>"
        if isinstance(value, str) and "\n" in value
        else f"{name}: {_json(value)}"
        for name, value in sorted(result.items())
    )
    return "\n".join(fields) or "Done."


def _note(call: Call) -> str:
    """What a person said about the call, which no compaction may lose."""
    outcome = call.outcome
    if isinstance(outcome, Failure) and outcome.reason == "rejected":
        said = outcome.message
    elif isinstance(outcome, dict) and call.request and call.request.kind == "question":
        said = f"The answer was: {outcome.get('answer')}"
    elif _was_edited(call):
        said = f"An approver changed the arguments to {_quoted(call.arguments)}. {_approver_comment(call)}"
    else:
        said = _approver_comment(call)
    return said and f"On {call.tool} {_quoted(call.requested.arguments)}: {said}".strip()


def _approver_comment(call: Call) -> str:
    resolution = call.request.resolution if call.request and call.request.kind == "tool" else None
    return resolution.comment if resolution and resolution.status == "approved" else ""


def _was_edited(call: Call) -> bool:
    return call.arguments != call.requested.arguments


def _repeats(agent: Agent, calls: Sequence[Call]) -> Mapping[str, int]:
    repeats, counted = dict(agent.repeats), set()
    for call in calls:
        outcome = call.outcome
        key = f"{call.tool} {canonical.digest([call.requested.arguments, call.requested.unparsed_arguments])}"
        if isinstance(outcome, Failure) or (outcome and outcome.get("exit_code")):
            # Twins in one reply count once: the model has not yet seen either fail.
            repeats[key] = repeats.get(key, 0) + (key not in counted)
            counted.add(key)
        elif call.started and call.started.tier >= Tier.T2:
            repeats.clear()
        else:
            repeats.pop(key, None)
    return repeats


def _quoted(arguments: JsonObject) -> str:
    return tokens.clip(_json(arguments), _QUOTED_ARGUMENT_TOKENS)


def _json(value: Any) -> str:
    # Sorted, because the log does not keep the order of keys and a replay must give the same text.
    return json.dumps(value, ensure_ascii=False, sort_keys=True)
