from datetime import datetime
from typing import Literal

from events_app.common.values import JsonObject, Value
from events_app.payloads.base import Payload
from events_app.payloads.calls import RequestedCall

Purpose = Literal["turn", "summary", "answer"]


class Usage(Value):
    """`input_tokens` includes the cached ones. `cost` is in US dollars, and None if no price is known."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float | None = None
    # The provider reported no usage, so the counts are Correx's own estimate.
    estimated: bool = False


class Reasoning(Value):
    """What a model thought before it replied. People read `text`, and only `blocks` go back to the model."""

    text: str = ""
    # The format is the provider's own. A call's id can be changed later, so a block names one by position.
    blocks: tuple[JsonObject, ...] = ()
    # Bound blocks are valid only behind exactly the request that they answered, as Claude's are, and are
    # dropped once any of it changes. Others go back for as long as their turn is in the history.
    bound: bool = False


class ContextPack(Value):
    """What went into a request. With the events before it, this gives the request back exactly."""

    budget: int
    # Estimated tokens, by part.
    parts: dict[str, int]
    # How many entries of the journal it holds, counted from the oldest that is not summarised.
    entries: int
    # Of the request itself, to check a rebuilt one against.
    digest: str
    # Format 1 showed the latest task list in every turn, and tied a summary's length to the output limit.
    format: int = 1
    # For a turn, the digest of all that comes before the history: the system prompt, tools and opening.
    head: str = ""
    # For a summary, the length that was asked for.
    words: int = 0


class InferenceStarted(Payload, name="inference.started"):
    """One attempt at a model call: an agent's turn, a summary of its journal, or an answer to a question."""

    stored_apart = ("tools",)

    purpose: Purpose
    attempt: int
    provider: str
    # Whose service the provider is, as OpenTelemetry's conventions name it.
    vendor: str = ""
    model: str
    max_output_tokens: int
    tools: tuple[JsonObject, ...] = ()
    context: ContextPack


class InferenceCompleted(Payload, name="inference.completed"):
    """The model's whole reply."""

    purpose: Purpose
    provider: str
    model: str
    text: str = ""
    reasoning: Reasoning | None = None
    calls: tuple[RequestedCall, ...] = ()
    finish_reason: str = ""
    usage: Usage
    latency_ms: int
    late: bool = False


class InferenceFailed(Payload, name="inference.failed"):
    """An attempt gave no usable reply. `retry_at` is when that provider is tried again, if it is."""

    purpose: Purpose
    provider: str
    reason: str
    message: str
    retry_at: datetime | None = None
    usage: Usage | None = None
    # If the server cut the request without saying so, about how many tokens it does take.
    fits: int | None = None
    latency_ms: int = 0
    late: bool = False


class ContextCompacted(Payload, name="context.compacted"):
    """The oldest `entries` of the journal were trimmed of tool output, or replaced by the latest summary."""

    method: Literal["trim", "summary"]
    entries: int
    tokens_before: int
    # What a trimmed result keeps.
    keep_tokens: int = 0


class Task(Value):
    """One item of an agent's task list."""

    title: str
    status: Literal["pending", "in_progress", "done"] = "pending"


class TasksUpdated(Payload, name="tasks.updated"):
    """The agent replaced its task list."""

    tasks: tuple[Task, ...]
