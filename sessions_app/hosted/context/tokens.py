"""Sizes in tokens, estimated the same way for every model so that a replay needs no tokenizer."""

from events_app import canonical
from events_app.payloads.inference import Reasoning, Usage
from sessions_app.inference.base import Message

# Prose averages four bytes a token and code nearer three. The lower figure errs towards fitting.
BYTES_PER_TOKEN = 3
MESSAGE_OVERHEAD = 8

_GAP = "\n[... cut to save space ...]\n"


def of_text(text: str) -> int:
    return -(-len(text.encode()) // BYTES_PER_TOKEN)


def of_message(message: Message) -> int:
    calls = sum(
        MESSAGE_OVERHEAD + of_text(call.id + call.tool + (call.unparsed or canonical.dumps(call.arguments)))
        for call in message.calls
    )
    return MESSAGE_OVERHEAD + of_text(message.text + message.call_id) + calls


def of_reasoning(reasoning: Reasoning, usage: Usage) -> int:
    """Signed and encrypted blocks are far longer than what they stand for, which the reply's usage bounds."""
    return min(of_text(canonical.dumps(reasoning.blocks)), usage.output_tokens)


def clip(text: str, tokens: int) -> str:
    """The text if it fits, or else as much of its start and end as does."""
    if of_text(text) <= tokens:
        return text
    half = (tokens * BYTES_PER_TOKEN - len(_GAP)) // 2
    if half <= 0:
        return ""
    data = text.encode()
    return data[:half].decode(errors="ignore") + _GAP + data[-half:].decode(errors="ignore")
