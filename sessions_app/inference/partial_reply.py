"""A reply while it streams in, and the rules for taking it as whole."""

import json
import secrets
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from events_app.common.values import JsonObject
from events_app.payloads.inference import Reasoning, Usage
from sessions_app.inference.base import ModelCall, ModelRequest, ProviderError, Reason, Reply
from sessions_app.inference.think_tags import Split

MAX_CALLS = 256
MAX_NESTING = 32
MAX_NAME = 256

Count = Annotated[int, Field(ge=0, le=10**9)]

_CUT: tuple[Reason, str] = (
    "reply_truncated",
    "The token limit cut the reply short. Raise the provider's max_output_tokens.",
)
_REFUSED: tuple[Reason, str] = ("provider_rejected", "The provider refused to answer.")
_GAVE_UP: tuple[Reason, str] = ("provider_error", "The provider gave up in the middle of the reply.")
_BAD_ENDINGS: dict[str, tuple[Reason, str]] = {
    "": ("reply_truncated", "The stream ended before the reply did."),
    "length": _CUT,
    "model_length": _CUT,
    "max_tokens": _CUT,
    "max_output_tokens": _CUT,
    "incomplete": _CUT,
    "max_messages": ("reply_truncated", "The provider stopped the reply at its limit of messages."),
    "pause_turn": ("reply_truncated", "The provider paused the reply."),
    "model_context_window_exceeded": ("context_overflow", "The reply ran into the end of the context."),
    "content_filter": _REFUSED,
    "refusal": _REFUSED,
    "error": _GAVE_UP,
    "abort": _GAVE_UP,
    "failed": _GAVE_UP,
    "cancelled": _GAVE_UP,
    "malformed_function_call": ("reply_invalid", "The model wrote a call that the provider could not read."),
    "insufficient_system_resource": _GAVE_UP,
    "schema_enforcement_failed": ("reply_invalid", "The provider could not make the reply fit its schema."),
}


@dataclass
class DraftCall:
    id: str
    name: str
    pieces: list[str] = field(default_factory=list)

    @property
    def arguments(self) -> str:
        return "".join(self.pieces).strip()


class Draft(ABC):
    def __init__(self, request: ModelRequest) -> None:
        self.request = request
        self.pieces: list[str] = []
        self.calls: list[DraftCall] = []
        self.finish_reason = ""
        self.refusal = ""
        self.usage: Usage | None = None
        # What the server sent apart from the text.
        self.reasoning = Reasoning()
        # Whether the model's last reply closed its reasoning with a tag that it had not opened.
        self.starts_thinking = False

    @abstractmethod
    def take(self, event: object) -> str:
        """Fold in one event, and give the text that it adds. Raises `ValidationError` if it is malformed."""

    def open_call(self, call: DraftCall) -> None:
        if len(self.calls) >= MAX_CALLS:
            raise ProviderError("reply_invalid", f"The reply holds more than {MAX_CALLS} calls.")
        self.calls.append(call)

    def finish(self) -> Reply:
        """A cut reply gives nothing, not even the calls that look whole: the rest might have changed them."""
        if self.refusal:
            raise ProviderError("provider_rejected", f"The model refused: {self.refusal[:500]}")
        # Gemini puts a prefix before some reasons, as in "function_call_filter: MALFORMED_FUNCTION_CALL".
        names = [name.strip() for name in self.finish_reason.lower().split(":")]
        ending = next((_BAD_ENDINGS[name] for name in names if name in _BAD_ENDINGS), None)
        text, reasoning = self._answer_and_reasoning(is_cut=ending is not None)
        if ending == _CUT and self.request.takes_cut_text and text.strip():
            return Reply(text, (), self.finish_reason, self.usage, reasoning, is_cut=True)
        if ending:
            raise ProviderError(*ending)
        calls = self._whole_calls()
        # Some servers report `tool_calls` for a call that the limit cut.
        at_limit = self.usage is not None and self.usage.output_tokens >= self.request.max_output_tokens
        if at_limit and calls and calls[-1].unparsed is not None:
            raise ProviderError(*_CUT)
        return Reply(text, calls, self.finish_reason[:MAX_NAME], self.usage, reasoning)

    def _answer_and_reasoning(self, *, is_cut: bool) -> tuple[str, Reasoning | None]:
        opening = "<think>" if is_cut and self.starts_thinking else ""
        split = Split(opening + _joined(self.pieces), sent_reasoning_apart=bool(self.reasoning.text))
        if not is_cut:
            self.starts_thinking = split.has_lone_closing and bool(split.reasoning)
        readable = "\n\n".join(filter(None, (_joined([self.reasoning.text]).strip(), split.reasoning)))
        reasoning = self.reasoning.model_copy(update={"text": readable})
        return split.answer, reasoning if readable or reasoning.blocks else None

    def _whole_calls(self) -> tuple[ModelCall, ...]:
        calls: dict[str, ModelCall] = {}
        for call in self.calls:
            if not 0 < len(call.name) <= MAX_NAME:
                raise ProviderError("reply_invalid", "The reply holds a call that names no tool.")
            is_usable = 0 < len(call.id) <= MAX_NAME and call.id not in calls
            # Nine letters and digits is the one form that every server takes.
            call_id = call.id if is_usable else secrets.token_hex(5)[:9]
            text = _joined(call.pieces).strip()
            arguments = {} if text in ("", "null") else parse_arguments(text)
            calls[call_id] = ModelCall(
                call_id, call.name, arguments or {}, text if arguments is None else None
            )
        return tuple(calls.values())


def parse_arguments(text: str) -> JsonObject | None:
    try:
        parsed = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) and not _nests_beyond(parsed, MAX_NESTING) else None


def counted(
    *, input_tokens: int, output_tokens: int, read: int, written: int, total: int = 0
) -> Usage | None:
    """No request is free of input, so a server that counts none has reported nothing."""
    if not input_tokens:
        return None
    input_tokens = max(input_tokens, read + written)
    return Usage(
        input_tokens=input_tokens,
        # Gemini and Grok count their reasoning, which costs what output does, only in the total.
        output_tokens=max(output_tokens, total - input_tokens),
        cache_read_tokens=read,
        cache_write_tokens=written,
    )


def _nests_beyond(value: Any, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(_nests_beyond(item, depth - 1) for item in items)


def _joined(pieces: list[str]) -> str:
    # The two halves of an emoji can arrive in different events.
    return "".join(pieces).encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
