"""What a tool is. The executor is the only caller of `run`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from uuid import UUID

from events_app.errors import CorrexError
from events_app.payloads import Payload
from events_app.payloads.calls import ProposedCall
from events_app.payloads.tools import ChangedPath
from events_app.payloads.workspaces import Workspace
from events_app.values import JsonObject


class ToolError(CorrexError):
    """A call is invalid or did not work. The model reads the message; the code becomes a failure's reason."""

    code = "tool_failed"


class InvalidArguments(ToolError):
    code = "invalid_arguments"


class UnknownTool(ToolError):
    code = "unknown_tool"


class ToolTimedOut(ToolError):
    code = "tool_timeout"


class ToolUnavailable(ToolError):
    code = "tool_unavailable"


class ToolCancelled(ToolError):
    code = "cancelled"


@dataclass(frozen=True)
class ToolContext:
    session_id: UUID
    workflow_id: str
    workspace: Workspace
    allowed_hosts: frozenset[str] = frozenset()
    # The agent's prompt, for ranking; empty in a `tool` stage.
    task: str = ""
    diagnose_edits: bool = False
    # Cheap enough to ask many times a second.
    is_cancelled: Callable[[], bool] = lambda: False


@dataclass(frozen=True)
class ToolResult:
    """`output` is what the model reads and a `tool` stage gives. `events` share the result's commit."""

    output: JsonObject
    exit_status: int | None = None
    changed: tuple[ChangedPath, ...] = ()
    events: tuple[Payload, ...] = ()


class Tool(ABC):
    name: str
    description: str

    @property
    @abstractmethod
    def parameters(self) -> JsonObject:
        """The JSON Schema of the arguments."""

    @abstractmethod
    def inspect(self, arguments: JsonObject, context: ToolContext) -> ProposedCall:
        """Validate a call and say what it would do, changing nothing.

        It is asked again just before the call runs, and must give the same answer for the same world.
        """

    @abstractmethod
    def run(self, call: ProposedCall, context: ToolContext) -> ToolResult:
        """Do exactly what `inspect` described."""
