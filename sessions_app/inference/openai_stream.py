"""Reading a chat-completions stream as compatible servers really send it."""

import json
from dataclasses import dataclass
from typing import Any

from pydantic import AliasChoices, ConfigDict, Field

from events_app.common.values import JsonObject, Value
from events_app.payloads.inference import Reasoning
from sessions_app.inference.base import ModelRequest, Reply
from sessions_app.inference.chat_reasoning import ChatReasoning, call_block
from sessions_app.inference.partial_reply import Count, Draft, DraftCall, counted, parse_arguments


class _Function(Value):
    name: str | None = None
    arguments: Any = None


class _Piece(Value):
    index: int | None = None
    id: str | int | None = None
    function: _Function | None = None
    extra_content: Any = None


class _Part(Value):
    text: str = ""
    thinking: "str | list[_Part] | None" = None
    signature: str | None = None


class _Delta(Value):
    # Reasoning comes in the fields that are not named here.
    model_config = ConfigDict(extra="allow")

    content: str | list[_Part] | None = None
    refusal: str | None = None
    tool_calls: list[_Piece] | None = None


class _Choice(Value):
    delta: _Delta | None = Field(default=None, validation_alias=AliasChoices("delta", "message"))
    finish_reason: str | None = None


class CachedTokens(Value):
    cached_tokens: Count | None = None
    cache_write_tokens: Count | None = None


class _Usage(Value):
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None
    total_tokens: Count | None = None
    prompt_tokens_details: CachedTokens | None = None
    # This is DeepSeek's name for the cached tokens.
    prompt_cache_hit_tokens: Count | None = None


class _Chunk(Value):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None


@dataclass
class _Call(DraftCall):
    index: int | None = None
    extra_content: Any = None


class OpenAIDraft(Draft):
    """Only `tool_calls` makes a call. What a model writes as text stays text, whatever it looks like."""

    def __init__(self, request: ModelRequest) -> None:
        super().__init__(request)
        self._opened: list[_Call] = []
        self._reasoning = ChatReasoning()

    def take(self, event: object) -> str:
        chunk = _Chunk.model_validate(event)
        if usage := chunk.usage:
            cached = usage.prompt_tokens_details or CachedTokens()
            self.usage = (
                self.usage
                if not usage.prompt_tokens
                else counted(
                    input_tokens=usage.prompt_tokens,
                    output_tokens=usage.completion_tokens or 0,
                    total=usage.total_tokens or 0,
                    read=cached.cached_tokens or usage.prompt_cache_hit_tokens or 0,
                    written=cached.cache_write_tokens or 0,
                )
            )
        if not chunk.choices:
            return ""
        choice = chunk.choices[0]
        delta = choice.delta or _Delta()
        content = delta.content or ""
        # Some servers "finish" after each call. A later `stop` must not hide that the limit was reached.
        if self.finish_reason != "length":
            goes_on = content or delta.tool_calls
            self.finish_reason = choice.finish_reason or ("" if goes_on else self.finish_reason)
        self.refusal += delta.refusal or ""
        for piece in delta.tool_calls or ():
            self._take_piece(piece)
        self._reasoning.take(delta.model_extra or {})
        return content if isinstance(content, str) else "".join(map(self._take_part, content))

    def finish(self) -> Reply:
        calls = [call for number, call in enumerate(self._opened) if not self._is_echo(number)]
        signed = [call_block(n, call.extra_content) for n, call in enumerate(calls) if call.extra_content]
        self.calls = list(calls)
        self.reasoning = Reasoning(text=self._reasoning.text, blocks=(*self._reasoning.blocks, *signed))
        return super().finish()

    def _take_part(self, part: _Part) -> str:
        if part.thinking is not None:
            pieces = (
                [part.thinking] if isinstance(part.thinking, str) else [each.text for each in part.thinking]
            )
            self._reasoning.take_thinking(pieces, part.signature)
        return part.text

    def _take_piece(self, piece: _Piece) -> None:
        function = piece.function or _Function()
        given: str | JsonObject | None = function.arguments
        text = given if isinstance(given, str) else "" if given is None else json.dumps(given)
        new = _Call("" if piece.id is None else str(piece.id), function.name or "", [text], piece.index)
        new.extra_content = piece.extra_content
        last = self._latest_like(new)
        if not (new.id or new.name or text or (last and new.extra_content)):
            return
        if last and new.name and not last.arguments and self._is_offered(last.name + new.name):
            last.name += new.name
        elif last is None or _starts_another(new, last):
            self.open_call(new)
            self._opened.append(new)
            return
        last.id, last.name = last.id or new.id, last.name or new.name
        last.extra_content = new.extra_content or last.extra_content
        last.pieces.append(text)

    def _latest_like(self, new: _Call) -> _Call | None:
        newest_first = self._opened[::-1]
        if new.index is not None:
            newest_first = [call for call in newest_first if call.index in (new.index, None)]
        same_id = [call for call in newest_first if new.id and call.id == new.id]
        return next(iter(same_id or newest_first), None)

    def _is_offered(self, name: str) -> bool:
        return any(tool["name"] == name for tool in self.request.tools)

    def _is_echo(self, number: int) -> bool:
        """Whether a call only closes, or sends again, an earlier one with the same index and id."""
        call = self._opened[number]
        has_index, has_id = call.index is not None, bool(call.id)
        return any(
            (earlier.index, earlier.name) == (call.index, call.name)
            and call.id in (earlier.id, "")
            and (
                (has_index and has_id and call.arguments == earlier.arguments)
                or ((has_index or has_id) and not call.arguments)
            )
            for earlier in self._opened[:number]
        )


def _starts_another(new: _Call, last: _Call) -> bool:
    """Servers leave out or repeat the index, the id and the name, so no one of them can be trusted alone."""
    has_new_id = bool(new.id and last.id and new.id != last.id)
    if not new.name:
        return has_new_id and _is_whole(last) and not new.arguments
    if not last.name:
        return False
    if has_new_id or new.name != last.name or _is_whole(last):
        return True
    # The same name again, on a call that is not whole: it goes on, unless it simply takes no arguments.
    is_anonymous = new.index is None and not new.id
    return is_anonymous and not last.arguments and (not new.arguments or _is_whole(new))


def _is_whole(call: DraftCall) -> bool:
    latest = next((piece for piece in reversed(call.pieces) if piece.strip()), "")
    return latest.rstrip().endswith("}") and parse_arguments(call.arguments) is not None
