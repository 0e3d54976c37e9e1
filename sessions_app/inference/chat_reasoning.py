"""The reasoning in a chat-completions reply, which goes back in the field that it came in.

A stored block is `{"api": "chat", "field": ..., "value": ...}`. One that belongs to a call also has `call`,
the call's place in the reply.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from events_app.common.values import JsonObject

# DeepSeek, Kimi and llama.cpp use the first, and Ollama, vLLM and OpenRouter the second.
_TEXT_FIELDS = ("reasoning_content", "reasoning")
# OpenRouter sends its blocks in the first, and LiteLLM sends Claude's in the second.
_LIST_FIELDS = ("reasoning_details", "thinking_blocks")
# The keys of such a block whose text arrives in pieces.
_GROWING = ("text", "summary", "thinking")


class ChatReasoning:
    """Gathers one reply's reasoning from its deltas."""

    def __init__(self) -> None:
        self._texts: dict[str, list[str]] = defaultdict(list)
        self._lists: dict[str, list[list[JsonObject]]] = defaultdict(list)
        self._signature: str | None = None
        self._extra_content: JsonObject | None = None

    def take(self, fields: JsonObject) -> None:
        """Fold in a delta's fields, other than its content and its calls."""
        for field in _TEXT_FIELDS:
            if isinstance(fields.get(field), str):
                self._texts[field].append(fields[field])
        for field in _LIST_FIELDS:
            for piece in fields[field] if isinstance(fields.get(field), list) else ():
                if isinstance(piece, dict):
                    blocks = self._lists[field]
                    if not (blocks and _continues(piece, blocks[-1][-1])):
                        blocks.append([])
                    blocks[-1].append(piece)
        # Gemini signs a reply that makes no call here.
        if "thought_signature" in str(fields.get("extra_content")):
            self._extra_content = fields["extra_content"]

    def take_thinking(self, pieces: Iterable[str], signature: str | None) -> None:
        """Fold in one of the `thinking` parts that Mistral sends among the content."""
        self._texts["thinking"] += pieces
        self._signature = signature or self._signature

    @property
    def text(self) -> str:
        # A server that fills several fields puts the same words in each.
        details = [_whole(pieces) for blocks in self._lists.values() for pieces in blocks]
        readable = "\n\n".join(each[key] for each in details for key in _GROWING if each.get(key))
        return next(filter(None, map("".join, self._texts.values())), readable)

    @property
    def blocks(self) -> list[JsonObject]:
        texts = {field: "".join(pieces) for field, pieces in self._texts.items()}
        found: JsonObject = {"extra_content": self._extra_content}
        if thinking := texts.get("thinking"):
            signed = {"signature": self._signature} if self._signature else {}
            found["thinking"] = {
                "type": "thinking",
                "thinking": [{"type": "text", "text": thinking}],
            } | signed
        if self._lists:
            found |= {field: [_whole(pieces) for pieces in blocks] for field, blocks in self._lists.items()}
        elif field := next((field for field in _TEXT_FIELDS if texts.get(field)), None):
            found[field] = texts[field]
        return [{"api": "chat", "field": field, "value": value} for field, value in found.items() if value]


def call_block(place: int, extra_content: Any) -> JsonObject:
    """Gemini signs a reply's first call."""
    return {"api": "chat", "field": "extra_content", "value": extra_content, "call": place}


def put_back(blocks: Iterable[JsonObject], message: JsonObject) -> None:
    """Add a reply's blocks to the message that stands for that reply in a request."""
    for block in blocks:
        if block.get("api") != "chat":
            continue
        if "call" in block:
            for call in message.get("tool_calls", [])[block["call"] : block["call"] + 1]:
                call[block["field"]] = block["value"]
        elif block["field"] == "thinking":
            said = [{"type": "text", "text": message["content"]}] if message["content"] else []
            message["content"] = [block["value"], *said]
        else:
            message[block["field"]] = block["value"]


def _continues(piece: JsonObject, last: JsonObject) -> bool:
    is_same = all(piece.get(key) == last.get(key) for key in ("type", "index"))
    # Encrypted details arrive whole, and a signature ends the text that it signs.
    return is_same and "data" not in piece and not last.get("signature")


def _whole(pieces: list[JsonObject]) -> JsonObject:
    whole = pieces[0] | {key: value for piece in pieces for key, value in piece.items() if value}
    for key in _GROWING:
        if key in whole:
            whole[key] = "".join(piece[key] for piece in pieces if isinstance(piece.get(key), str))
    return whole
