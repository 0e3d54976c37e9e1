"""Which spans a session's events open and close. A span holds names, counts and times, and never content."""

import hashlib
import re
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from events_app.envelope import Event
from events_app.payloads import approvals, inference, sessions, stages, tools

Attributes = dict[str, str | int | float | tuple[str, ...]]

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})")


class Parent(NamedTuple):
    """Where a session's span hangs. With no `span_id`, it is the root of its trace."""

    trace_id: int
    span_id: int | None = None
    is_sampled: bool = True


@dataclass(frozen=True)
class Span:
    name: str
    id: int
    parent_id: int | None
    start: datetime
    attributes: Attributes
    is_client: bool = False
    end: datetime | None = None
    # The code of what went wrong. Its message could quote content.
    error: str | None = None


def parent_in(traceparent: str) -> Parent | None:
    """Read a W3C `traceparent` header. The standard says to ignore a malformed one."""
    found = _TRACEPARENT.match(traceparent)
    return found and Parent(int(found[1], 16), int(found[2], 16), is_sampled=bool(int(found[3], 16) & 1))


def span_id(opening: Event, key: str) -> int:
    """The same event always gives the same id, so a span that is sent twice is still one span."""
    name = f"{opening.session_id}/{opening.sequence}/{key}"
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8])


@dataclass
class SessionSpans:
    """The spans of one session that have begun and not ended, by what they stand for."""

    parent: Parent
    open: dict[str, Span] = field(default_factory=dict)
    # The session and stage as they were when the session last ended, for a resume to open again.
    stopped: dict[str, Span] = field(default_factory=dict)

    def follow(self, event: Event) -> list[Span]:
        """Take the session's next event, and give the spans that it ends."""
        match payload := event.payload:
            case sessions.SessionStarted():
                about: Attributes = {
                    "gen_ai.operation.name": "invoke_workflow",
                    "gen_ai.workflow.name": payload.workflow_id,
                    "correx.session.kind": payload.kind,
                    "correx.workflow.version": payload.workflow_hash,
                }
                return self._begin("session", event, f"invoke_workflow {payload.workflow_id}", about)
            case sessions.SessionResumed():
                for key, span in self.stopped.items():
                    self._begin(key, event, span.name, span.attributes)
            case sessions.SessionCompleted():
                return self._end_all(event, None)
            case sessions.SessionFailed():
                return self._end_all(event, payload.failure.reason)
            case sessions.SessionCancelled():
                return self._end_all(event, "cancelled")
            case stages.StageStarted():
                if self.stopped.pop("stage", None):
                    # The resume begins the stage anew, so the span that it reopened stands for nothing.
                    self.open.pop("stage", None)
                about = {"correx.stage.kind": payload.kind, "correx.stage.visit": payload.visit}
                about |= {"correx.stage.reused": True} if payload.reused_from else {}
                return self._begin("stage", event, f"stage {payload.stage}", about)
            case stages.StageCompleted():
                return self._end("stage", event, error=payload.failure.reason if payload.failure else None)
            case inference.InferenceStarted():
                about = {
                    "gen_ai.operation.name": "chat",
                    "gen_ai.provider.name": payload.vendor or payload.provider,
                    "correx.provider": payload.provider,
                    "gen_ai.request.model": payload.model,
                    "gen_ai.request.max_tokens": payload.max_output_tokens,
                    "correx.model_call.purpose": payload.purpose,
                    "correx.attempt": payload.attempt,
                }
                return self._begin(payload.purpose, event, f"chat {payload.model}", about, is_client=True)
            case inference.InferenceCompleted():
                about = {
                    "gen_ai.response.model": payload.model,
                    "gen_ai.response.finish_reasons": (payload.finish_reason,),
                }
                return self._end(payload.purpose, event, about | _usage(payload.usage))
            case inference.InferenceFailed():
                return self._end(payload.purpose, event, _usage(payload.usage), payload.reason)
            case tools.ToolStarted():
                about = {
                    "gen_ai.operation.name": "execute_tool",
                    "gen_ai.tool.name": payload.tool,
                    "gen_ai.tool.call.id": payload.call_id,
                    "correx.tool.allowed_by": payload.allowed_by,
                    "correx.attempt": payload.attempt,
                }
                return self._begin(f"call {payload.call_id}", event, f"execute_tool {payload.tool}", about)
            case tools.ToolCompleted():
                return self._end(f"call {payload.call_id}", event)
            case tools.ToolFailed():
                return self._end(f"call {payload.call_id}", event, error=payload.reason)
            case tools.ToolInterrupted():
                return self._end(f"call {payload.call_id}", event, error="interrupted")
            case approvals.ApprovalRequested():
                about = {"correx.approval.id": str(payload.approval_id), "correx.approval.kind": payload.kind}
                return self._begin(f"request {payload.approval_id}", event, "wait for a person", about)
            case approvals.ApprovalResolved():
                return self._end(
                    f"request {payload.approval_id}", event, {"correx.approval.status": payload.status}
                )
        return []

    def _begin(
        self, key: str, event: Event, name: str, about: Attributes, *, is_client: bool = False
    ) -> list[Span]:
        """Open a span. One that it takes the place of never had a result, and ends here."""
        ended = self._end(key, event, error="interrupted")
        around = self.open.get("stage") or self.open.get("session")
        about = about | {"correx.session.id": str(event.session_id)}
        parent_id = around.id if around else self.parent.span_id
        self.open[key] = Span(name, span_id(event, key), parent_id, event.at, about, is_client)
        return ended

    def _end(
        self, key: str, event: Event, about: Attributes | None = None, error: str | None = None
    ) -> list[Span]:
        span = self.open.pop(key, None)
        if span is None:
            return []
        return [replace(span, end=event.at, attributes=span.attributes | (about or {}), error=error)]

    def _end_all(self, event: Event, error: str | None) -> list[Span]:
        self.stopped = {key: self.open[key] for key in ("session", "stage") if key in self.open}
        return [span for key in reversed(list(self.open)) for span in self._end(key, event, error=error)]


def _usage(usage: inference.Usage | None) -> Attributes:
    if usage is None:
        return {}
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
    } | ({} if usage.cost is None else {"correx.usage.cost": usage.cost})
