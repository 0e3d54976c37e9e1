"""What an agent's next model call must be, for its request to fit a provider."""

from collections.abc import Sequence
from dataclasses import replace

from events_app.common.values import JsonObject
from events_app.payloads.calls import RequestedCall
from events_app.payloads.inference import ContextCompacted
from sessions_app.hosted.context import compaction
from sessions_app.hosted.context.pack import SHARES, Packed, Window, pack, required_tokens
from sessions_app.hosted.rules import stages
from sessions_app.hosted.rules.state import SessionState
from sessions_app.hosted.rules.steps import End, fail
from sessions_app.inference.base import ModelCall, Provider

# Below this, no history worth having fits beside the task.
LEAST_ROOM = 150
# After an overflow the true limit is only known to be lower. Some room stays, in case the error was wrong.
AFTER_OVERFLOW = 0.75
ROOM_AFTER_OVERFLOW = 600
TOKENS_PER_WORD = 3


def window_of(provider: Provider, served: int | None) -> Window:
    """`served` is the context that the server says it has. A smaller one is shared out in proportion."""
    context = min(provider.context_tokens, served or provider.context_tokens)
    output = min(provider.max_output_tokens, provider.context_tokens // 2)
    output = max(output * context // provider.context_tokens, 1)
    return Window(provider.name, provider.model, context - output, output)


def prepare(
    state: SessionState, window: Window, tools: Sequence[JsonObject], *, why_small: str = ""
) -> Packed | ContextCompacted | End:
    """A request for a turn or for a summary, or a trim to record first."""
    run, provider = state.current, window.provider
    required = required_tokens(run, tools)
    if window.budget < required + LEAST_ROOM:
        needs = f"The prompt and tools of stage {run.started.stage} take about {required} tokens"
        message = f"{needs}, and {provider} has room for {window.budget}. {why_small}"
        return fail("context_too_small", message.strip())
    if overflowed_at := run.agent.overflowed_at.get(provider):
        learned = max(int(overflowed_at * AFTER_OVERFLOW), required + ROOM_AFTER_OVERFLOW)
        window = replace(window, budget=min(window.budget, learned))
    turn = pack(state, "turn", window, tools=tools)
    journal = turn.history
    room = window.budget - turn.tokens + journal.tokens
    if run.agent.must_compact:
        room = min(room, int(journal.tokens * AFTER_OVERFLOW))
    match compaction.plan(journal, room):
        case compaction.Trim(entries, keep_tokens):
            return ContextCompacted(
                method="trim", entries=entries, keep_tokens=keep_tokens, tokens_before=journal.tokens
            )
        case compaction.Summarise(entries):
            length = max(int((window.budget - required) * SHARES["summary"]), LEAST_ROOM)
            # Only the prompt bounds the length. A lower output limit would starve a model that thinks first.
            words = min(window.max_output_tokens, length) // TOKENS_PER_WORD
            return pack(state, "summary", window, entries=entries, words=words)
    return turn


def requested_calls(state: SessionState, calls: Sequence[ModelCall]) -> tuple[RequestedCall, ...]:
    """Some servers reuse a call's id in every reply, and others refuse a history in which one repeats."""
    entries = state.current.agent.journal.entries
    taken = {call.id for entry in entries for call in entry.messages[0].calls}
    requested = []
    for position, call in enumerate(calls):
        call_id = stages.call_id(state, position)
        model_call_id = f"correx_{call_id}" if call.id in taken else call.id
        taken.add(model_call_id)
        requested.append(
            RequestedCall(
                call_id=call_id,
                tool=call.tool,
                arguments=call.arguments,
                model_call_id=model_call_id,
                unparsed_arguments=call.unparsed,
            )
        )
    return tuple(requested)
