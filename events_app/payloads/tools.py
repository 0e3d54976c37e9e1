from typing import Literal
from uuid import UUID

from events_app.common.values import JsonObject, Value
from events_app.payloads.base import Payload
from events_app.payloads.calls import AgentCall, Assessment, Capability, Intent, Tier


class ChangedPath(Value):
    """A file's SHA-256 before and after; None where it did not exist."""

    path: str
    before: str | None
    after: str | None


class Traffic(Value):
    """Where a command asked its proxy to connect, each as `host:port`."""

    reached: tuple[str, ...] = ()
    refused: tuple[str, ...] = ()
    # False if there were more than are listed.
    complete: bool = True


class Receipt(Value):
    """What a call did, as Correx itself observed it."""

    duration_ms: int
    exit_status: int | None = None
    changed: tuple[ChangedPath, ...] = ()
    # False if the workspace was too large to compare, or more paths changed than are listed.
    changes_complete: bool = True
    # None unless it was a sandboxed command that named hosts.
    hosts: Traffic | None = None
    # The address of the artifact that holds the result.
    output: str | None = None


class ToolAssessed(Payload, name="tool.assessed"):
    """A call's risk was rated and the policy gave its verdict."""

    call_id: str
    tool: str
    assessment: Assessment
    # The policy allows it, and it asks only because a fork's source or sibling has made the same call.
    asks_as_repeat: bool = False


class ToolStarted(Payload, name="tool.started"):
    """The intent to run a call, committed before it runs."""

    call_id: str
    attempt: int
    tool: str
    summary: str = ""
    arguments: JsonObject
    tier: Tier
    capabilities: tuple[Capability, ...]
    intent: Intent
    carries: tuple[str, ...] = ()
    declared: bool = False
    idempotent: bool
    sandboxed: bool | None = None
    allowed_by: Literal["default", "rule", "grant", "approval"]
    approval_id: UUID | None = None
    grant_id: UUID | None = None
    governed: AgentCall | None = None


class ToolCompleted(Payload, name="tool.completed"):
    """A call gave its result. A `late` one came after the session had stopped waiting for it."""

    stored_apart = ("result",)

    call_id: str
    tool: str
    result: JsonObject
    # None when nothing ran here: a person answered a question, or said that the call was done.
    receipt: Receipt | None = None
    late: bool = False


class ToolFailed(Payload, name="tool.failed"):
    """A call was invalid, or ran and gave no result."""

    call_id: str
    tool: str
    reason: str
    message: str
    receipt: Receipt | None = None
    late: bool = False


class ToolRefused(Payload, name="tool.refused"):
    """A call was not allowed to run."""

    call_id: str
    tool: str
    reason: Literal["denied", "rejected", "expired", "withdrawn"]
    message: str


class ToolInterrupted(Payload, name="tool.interrupted"):
    """The worker stopped between a call's start and its result, or an agent never reported one."""

    call_id: str
    tool: str
    unreported: bool = False


class OutputKept(Payload, name="tool.output_kept"):
    """The whole of a value that a model was given only the head and tail of, for `read_output`."""

    stored_apart = ("text",)

    output_id: str
    text: str


class BranchPushed(Payload, name="git.pushed"):
    """A remote accepted the commit `head`. `base` is where the session's work began, if it had a start."""

    remote: str
    url: str
    branch: str
    base: str | None
    head: str


Severity = Literal["error", "warning", "information", "hint"]


class Diagnostic(Value):
    """Lines and columns count from 1."""

    line: int
    column: int
    severity: Severity
    code: str = ""
    message: str


class DiagnosticsPulled(Payload, name="diagnostics.pulled"):
    """What a language server said of a file or, in `skipped`, why none did. Only the first are listed."""

    path: str
    server: str | None = None
    diagnostics: tuple[Diagnostic, ...] = ()
    total: int = 0
    skipped: str | None = None
