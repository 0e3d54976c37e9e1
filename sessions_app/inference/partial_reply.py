"""A reply while it streams in, and the rules for taking it as whole."""

import json
import secrets
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from events_app.common.values import JsonObject
from events_app.payloads.inference import Usage
from sessions_app.inference.base import ModelCall, ModelRequest, ProviderError, Reason, Reply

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
    "pause_turn": ("reply_truncated", "The provider paused the reply."),
    "model_context_window_exceeded": ("context_overflow", "The reply ran into the end of the context."),
    "content_filter": _REFUSED,
    "refusal": _REFUSED,
    "error": _GAVE_UP,
    "abort": _GAVE_UP,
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
        ending = _BAD_ENDINGS.get(self.finish_reason.lower())
        if ending == _CUT and self.request.takes_cut_text and self.pieces:
            return Reply(_joined(self.pieces), (), self.finish_reason, self.usage)
        if ending:
            raise ProviderError(*ending)
        calls = self._whole_calls()
        # Some servers report `tool_calls` for a call that the limit cut.
        at_limit = self.usage is not None and self.usage.output_tokens >= self.request.max_output_tokens
        if at_limit and calls and calls[-1].unparsed is not None:
            raise ProviderError(*_CUT)
        return Reply(_joined(self.pieces), calls, self.finish_reason[:MAX_NAME], self.usage)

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


def counted(*, input_tokens: int, output_tokens: int, read: int, written: int) -> Usage | None:
    """No request is free of input, so a server that counts none has reported nothing."""
    if not input_tokens:
        return None
    return Usage(
        input_tokens=max(input_tokens, read + written),
        output_tokens=output_tokens,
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
