"""Anthropic's Messages API, with prompt caching."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import anthropic

from events_app.common.values import JsonObject, Value
from sessions_app.inference import network
from sessions_app.inference.base import Message, ModelRequest, ProviderError
from sessions_app.inference.call_ids import portable
from sessions_app.inference.config import ProviderConfig
from sessions_app.inference.partial_reply import Count, Draft, DraftCall, counted
from sessions_app.inference.streaming import EventStream, StreamingProvider

_CALL_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_CACHED = {"cache_control": {"type": "ephemeral"}}


class _Client(anthropic.AsyncAnthropic):
    def __init__(self, config: ProviderConfig) -> None:
        self._only_headers = network.headers_for(config)
        super().__init__(
            api_key=config.api_key() or "none",
            base_url=config.api_root.removesuffix("/v1"),
            max_retries=0,
            timeout=network.timeout_for(config),
            http_client=network.client(config.proxy),
            open_telemetry=False,
        )
        # The SDK fills this from ANTHROPIC_CUSTOM_HEADERS, and has no switch for that.
        self._custom_headers = {}

    @property
    def default_headers(self) -> dict[str, str | anthropic.Omit]:
        return dict(self._only_headers)


class AnthropicProvider(StreamingProvider):
    async def open_stream(self, request: ModelRequest) -> EventStream:
        # Not `messages.create`, which walks the whole history against its types on every call.
        return await _Client(self.config).post(
            "/v1/messages",
            body=request_body(request, self.config),
            cast_to=object,
            stream=True,
            stream_cls=anthropic.AsyncStream[object],
        )

    def new_draft(self, request: ModelRequest) -> Draft:
        return AnthropicDraft(request)

    def refusal_in(self, error: Exception) -> ProviderError | None:
        if isinstance(error, anthropic.APIStatusError):
            return self.refusal(error.status_code, error.body, error.response.headers)
        if isinstance(error, anthropic.APIError):
            return ProviderError("provider_error", error.message)
        return None


def request_body(request: ModelRequest, config: ProviderConfig) -> JsonObject:
    """It uses all four cache marks that the API allows: tools, system prompt, and the last two user turns."""
    turns = _turns(portable(request, _CALL_ID))
    # The earlier mark is where the last request ended. The API looks only 20 blocks back for that by itself.
    for turn in [turn for turn in turns if turn["role"] == "user"][-2:]:
        turn["content"][-1] |= _CACHED
    body: JsonObject = {
        **config.parameters,
        "model": config.model,
        "messages": turns,
        "stream": True,
        "max_tokens": request.max_output_tokens,
    }
    if request.system.strip():
        body["system"] = [{"type": "text", "text": request.system} | _CACHED]
    if request.tools:
        body["tools"] = [
            {"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]}
            for tool in request.tools
        ]
        body["tools"][-1] |= _CACHED
    return body


def _turns(messages: Iterable[Message]) -> list[JsonObject]:
    """Roles alternate, starting with the user, and no turn or text is blank: the API refuses all else."""
    turns: list[JsonObject] = [{"role": "user", "content": []}]
    for message in messages:
        role = "assistant" if message.role == "assistant" else "user"
        for block in _blocks(message):
            if turns[-1]["role"] != role:
                turns.append({"role": role, "content": []})
            turns[-1]["content"].append(block)
    if not turns[0]["content"]:
        turns[0]["content"].append({"type": "text", "text": "Begin."})
    return turns


def _blocks(message: Message) -> Iterator[JsonObject]:
    if message.role == "tool":
        yield {
            "type": "tool_result",
            "tool_use_id": message.call_id,
            "content": message.text if message.text.strip() else "(no output)",
            "is_error": message.is_error,
        }
    elif message.text.strip():
        yield {"type": "text", "text": message.text}
    for call in message.calls:
        yield {"type": "tool_use", "id": call.id, "name": call.tool, "input": call.arguments}


class _Usage(Value):
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    cache_read_input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None


class _Block(Value):
    """A content block, or a change to one or to the message."""

    type: str = ""
    text: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    partial_json: str | None = None
    stop_reason: str | None = None


class _Event(Value):
    """An event of the stream, or the message in it."""

    type: str = ""
    index: int = 0
    message: "_Event | None" = None
    content: list[_Block] | None = None
    content_block: _Block | None = None
    delta: _Block | None = None
    stop_reason: str | None = None
    usage: _Usage | None = None


class AnthropicDraft(Draft):
    def __init__(self, request: ModelRequest) -> None:
        super().__init__(request)
        self._by_index: dict[int, DraftCall] = {}
        self._counts: dict[str, int] = {}

    def take(self, event: object) -> str:
        parsed = _Event.model_validate(event)
        message, delta = parsed.message or parsed, parsed.delta or _Block()
        if message.usage:
            self._count(message.usage)
        self.finish_reason = delta.stop_reason or message.stop_reason or self.finish_reason
        blocks = [parsed.content_block] if parsed.content_block else message.content or []
        for block in blocks:
            if block.type == "tool_use":
                given = [json.dumps(block.input)] if block.input else []
                self._by_index[parsed.index] = call = DraftCall(block.id or "", block.name or "", given)
                self.open_call(call)
        if delta.partial_json and parsed.index in self._by_index:
            self._by_index[parsed.index].pieces.append(delta.partial_json)
        return "".join(block.text or "" for block in (*blocks, delta))

    def _count(self, usage: _Usage) -> None:
        # Each report holds running totals, and leaves the cached tokens out of `input_tokens`.
        self._counts |= {name: count for name, count in usage if count}
        read = self._counts.get("cache_read_input_tokens", 0)
        written = self._counts.get("cache_creation_input_tokens", 0)
        self.usage = counted(
            input_tokens=self._counts.get("input_tokens", 0) + read + written,
            output_tokens=self._counts.get("output_tokens", 0),
            read=read,
            written=written,
        )
