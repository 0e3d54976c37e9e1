"""Telling that a server dropped part of a request without saying so, as Ollama does."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from events_app.payloads.inference import Usage
from sessions_app.hosted.context.pack import Packed
from sessions_app.hosted.rules.state import Counted
from sessions_app.inference.base import Message

# No server's default context is smaller.
SMALLEST_CONTEXT = 2048
# A lower count is a placeholder, or leaves out what the server had cached.
LEAST_REAL_COUNT = 256
# The history must have gained this many words for its growth to be judged.
LEAST_GROWTH = 50

_DEFAULT_CONTEXTS = (2048, 4096)
# A tokenizer spends at least one token on each word, so words give a floor where bytes give only a guess.
_WORD = re.compile(r"[^\W\d_]{2,}")
_REMEDY = "Raise the server's context (OLLAMA_CONTEXT_LENGTH in Ollama), or set context_tokens to its size."


@dataclass(frozen=True)
class Cut:
    # About how many tokens the server does take.
    fits: int
    message: str


def smaller_context(size: int) -> str:
    return f"The server gives the model a context of only {size} tokens. {_REMEDY}"


def by_size(packed: Packed, usage: Usage | None, size: int) -> Cut | None:
    """The cut, if the call was planned for a larger context than the server then said that it has."""
    used = usage.input_tokens + usage.output_tokens if usage else 0
    was_planned_for_more = packed.record.budget + packed.request.max_output_tokens > size
    if was_planned_for_more and max(packed.tokens, used) > size:
        return Cut(size, smaller_context(size))
    return None


def by_usage(packed: Packed, usage: Usage | None, earlier: Counted | None) -> Cut | None:
    """The cut, if the server counted fewer tokens than the request can have held."""
    # A server may leave past reasoning out of the prompt, and loses nothing by that.
    sent = packed.tokens - packed.record.parts.get("reasoning", 0)
    if usage is None or sent <= SMALLEST_CONTEXT or not LEAST_REAL_COUNT <= usage.input_tokens < sent:
        return None
    read, request = usage.input_tokens, packed.request
    is_cut = read < _words([Message("user", request.system), *request.messages])
    if earlier and earlier.head == packed.record.head:
        added = _words(each for entry in packed.history.entries[earlier.entries :] for each in entry.messages)
        is_cut |= added >= LEAST_GROWTH and read - (earlier.tokens - earlier.reasoning_tokens) < added / 2
    else:
        # One long message is cut to the very size of the context.
        is_cut |= (read in _DEFAULT_CONTEXTS or read + 1 in _DEFAULT_CONTEXTS) and sent > read * 1.5
    if not is_cut:
        return None
    fits = max(read, earlier.tokens if earlier else 0, SMALLEST_CONTEXT)
    return Cut(fits, f"The server read only {read} tokens of about {sent}, and cut the rest. {_REMEDY}")


def _words(messages: Iterable[Message]) -> int:
    return sum(len(_WORD.findall(message.text)) for message in messages)
