"""A model call, in no provider's dialect."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from events_app.common.values import JsonObject
from events_app.payloads.inference import Reasoning, Usage
from sessions_app import background

Reason = Literal[
    "provider_unreachable",
    "provider_rate_limited",
    "provider_error",
    "provider_unauthorized",
    "provider_rejected",
    "provider_not_configured",
    "context_overflow",
    "reply_truncated",
    "reply_invalid",
    "reply_empty",
    "reasoning_rejected",
    "cancelled",
]


@dataclass(frozen=True)
class ModelCall:
    """`id` is not empty, and is unique in its reply. `unparsed` is what came instead of a JSON object."""

    id: str
    tool: str
    arguments: JsonObject
    unparsed: str | None = None


@dataclass(frozen=True)
class Message:
    """An assistant's `calls` are each followed by one `tool` message that names it in `call_id`."""

    role: Literal["user", "assistant", "tool"]
    text: str
    calls: tuple[ModelCall, ...] = ()
    call_id: str = ""
    is_error: bool = False
    # It is set only if this provider and model made it, and it may still go back to them.
    reasoning: Reasoning | None = None


@dataclass(frozen=True)
class ModelRequest:
    system: str
    messages: tuple[Message, ...]
    # Each has `name`, `description` and `parameters`.
    tools: tuple[JsonObject, ...]
    max_output_tokens: int
    # Whether text that the token limit cut short is better than none, as a summary is.
    takes_cut_text: bool = False


@dataclass(frozen=True)
class Reply:
    text: str
    calls: tuple[ModelCall, ...]
    finish_reason: str
    # None if the provider reported none.
    usage: Usage | None
    reasoning: Reasoning | None = None
    # Only a request with `takes_cut_text` gets a reply that the token limit cut.
    is_cut: bool = False


class ProviderError(Exception):
    def __init__(
        self, reason: Reason, message: str, *, retry_after: float | None = None, usage: Usage | None = None
    ) -> None:
        super().__init__(message)
        self.reason, self.retry_after, self.usage = reason, retry_after, usage


class Provider(ABC):
    name: str
    vendor: str = ""
    model: str
    context_tokens: int
    max_output_tokens: int
    # The most calls that one process makes at once.
    concurrency: int | None = None

    @abstractmethod
    async def reply(self, request: ModelRequest, *, on_text: Callable[[str], None]) -> Reply:
        """Make one attempt on the background loop, and raise `ProviderError` unless a whole reply arrives."""

    def complete(
        self, request: ModelRequest, *, on_text: Callable[[str], None], is_cancelled: Callable[[], bool]
    ) -> Reply:
        """Wait on this thread for `reply`."""

        def check() -> None:
            if is_cancelled():
                raise ProviderError("cancelled", "The call was cancelled.")

        return background.run(self.reply(request, on_text=on_text), check)

    @abstractmethod
    def cost_of(self, usage: Usage) -> float | None:
        """US dollars, or None if no price is known."""
