"""Translating between Correx's messages and pydantic-ai's.

Vendors want a reply back with its parts in their first order, so its stored blocks list every part. A
`thinking` block is whole. A `text` block has only its `length`, and a `call` block only its place, because
the reply's own text and calls fill them in.
"""

import re
from collections.abc import Iterator

from pydantic_ai import messages as theirs

from events_app.common.values import JsonObject
from sessions_app.inference.base import Message, ModelRequest
from sessions_app.inference.call_ids import portable

_CALL_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")
# The library gives reasoning back only to the vendor whose name is on it.
_VENDORS = {"responses": "openai", "messages": "anthropic"}


def history(request: ModelRequest, api: str) -> list[theirs.ModelMessage]:
    """The user speaks first, and no text is blank, because Anthropic refuses anything else."""
    turns: list[theirs.ModelMessage] = [theirs.ModelRequest([])]
    tools: dict[str, str] = {}
    for message in portable(request, _CALL_ID):
        part: theirs.ModelRequestPart
        if message.role == "assistant":
            tools |= {call.id: call.tool for call in message.calls}
            if message.text.strip() or message.calls:
                turns.append(theirs.ModelResponse(list(_parts(message, api)), provider_name=_VENDORS[api]))
            continue
        if message.role == "tool":
            part = theirs.ToolReturnPart(
                tools.get(message.call_id, ""),
                message.text if message.text.strip() else "(no output)",
                message.call_id,
                outcome="failed" if message.is_error else "success",
            )
        elif message.text.strip():
            part = theirs.UserPromptPart(message.text)
        else:
            continue
        if isinstance(last := turns[-1], theirs.ModelRequest):
            last.parts = [*last.parts, part]
        else:
            turns.append(theirs.ModelRequest([part]))
    if not turns[0].parts:
        turns[0] = theirs.ModelRequest([theirs.UserPromptPart("Begin.")])
    if request.system.strip():
        [turn for turn in turns if isinstance(turn, theirs.ModelRequest)][-1].instructions = request.system
    return turns


def readable(part: theirs.ThinkingPart) -> str:
    """Open models give their reasoning itself, and closed ones a summary of it."""
    return part.content or "\n\n".join((part.provider_details or {}).get("raw_content", ()))


def blocks_of(response: theirs.ModelResponse, api: str) -> list[JsonObject]:
    """Give a reply's blocks, or none if its text and calls say all that its vendor wants back."""
    thoughts = [part for part in response.parts if isinstance(part, theirs.ThinkingPart)]
    # Nothing is stored at the vendor, so reasoning can go back only if it came with its substance. One item
    # may be several parts with one id.
    whole = {part.id for part in thoughts if part.signature or "raw_content" in (part.provider_details or {})}
    blocks: list[JsonObject] = []
    for part in response.parts:
        block: JsonObject
        if isinstance(part, theirs.ThinkingPart) and (part.signature or (part.id and part.id in whole)):
            block = {"type": "thinking", "content": part.content, "signature": part.signature}
        elif isinstance(part, theirs.TextPart):
            block = {"type": "text", "length": len(part.content)}
        elif isinstance(part, theirs.ToolCallPart):
            block = {"type": "call"}
        else:
            continue
        # OpenAI refuses an item's id unless the reasoning that led to the item comes with it.
        block |= {"api": api, "id": part.id if whole else None, "details": part.provider_details}
        blocks.append({key: value for key, value in block.items() if value is not None})
    return blocks if whole or any("details" in block for block in blocks) else []


def _parts(message: Message, api: str) -> Iterator[theirs.ModelResponsePart]:
    stored = message.reasoning.blocks if message.reasoning else ()
    blocks = [block for block in stored if block.get("api") == api]
    text, calls = message.text, list(message.calls)
    # Masking a secret changes the text's length, and then the first part takes all of it.
    is_intact = sum(block.get("length", 0) for block in blocks) == len(text)
    if not any(block["type"] == "text" for block in blocks):
        place = next((n for n, block in enumerate(blocks) if block["type"] == "call"), len(blocks))
        blocks.insert(place, {"type": "text", "length": len(text)})
    for block in [*blocks, *({"type": "call"} for _ in calls)]:
        marks: JsonObject = {
            "id": block.get("id"),
            "provider_name": _VENDORS[api],
            "provider_details": block.get("details"),
        }
        if block["type"] == "thinking":
            yield theirs.ThinkingPart(block["content"], signature=block.get("signature"), **marks)
        elif block["type"] == "text":
            end = block["length"] if is_intact else len(text)
            said, text = text[:end], text[end:]
            if said.strip():
                yield theirs.TextPart(said, **marks)
        elif calls:
            call = calls.pop(0)
            yield theirs.ToolCallPart(call.tool, call.arguments, call.id, **marks)
