"""What a tool is. The executor is the only caller of `run`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from uuid import UUID

from events_app.common.actors import SYSTEM, Actor
from events_app.common.errors import CorrexError
from events_app.common.values import JsonObject
from events_app.payloads import Payload
from events_app.payloads.calls import ProposedCall
from events_app.payloads.tools import ChangedPath, Traffic
from events_app.payloads.workspaces import HostAllowed, Workspace
from sessions_app import pauses


class ToolError(CorrexError):
    """A call is invalid or did not work. The model reads the message; the code becomes a failure's reason."""

    code = "tool_failed"
    # What a call changed before it failed.
    changed: tuple[ChangedPath, ...] = ()
    changes_complete = True
    hosts: Traffic | None = None
    # The values in the message that may have been cut, by name.
    quoted: Mapping[str, str] = {}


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


class WorkspaceUnavailable(ToolError):
    code = "workspace_unavailable"


class Outdated(ToolError):
    """What a call was bound to is no longer so."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what} changed after this call was checked, so nothing was done. Call it again.")


@dataclass(frozen=True)
class ToolContext:
    session_id: UUID
    workflow_id: str
    workspace: Workspace
    allowed_hosts: frozenset[str] = frozenset()
    # The agent's prompt, for ranking; empty in a `tool` stage.
    task: str = ""
    diagnose_edits: bool = False
    # A `tool` stage computes with the result, so the tool must neither page it nor shorten it.
    wants_whole: bool = False
    # Cheap enough to ask many times a second.
    is_cancelled: Callable[[], bool] = lambda: False
    # It names the call among all sessions' calls, and stays the same when the call is tried again.
    call_id: str = ""
    starter: Actor = SYSTEM
    stage: str = ""
    # The git branch that is the session's own.
    branch: str = ""

    @property
    def root(self) -> Path:
        return Path(self.workspace.path)


@dataclass(frozen=True)
class ToolResult:
    """`output` is what the model reads and a `tool` stage gives. `events` share the result's commit."""

    output: JsonObject
    exit_status: int | None = None
    changed: tuple[ChangedPath, ...] = ()
    changes_complete: bool = True
    events: tuple[Payload, ...] = ()
    hosts: Traffic | None = None


class Tool(ABC):
    name: str
    description: str
    uses_workspace = True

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

    def hosts_added(self, call: ProposedCall, context: ToolContext) -> tuple[HostAllowed, ...]:
        """What the call adds to its session's list of hosts, once it has been let through and has run."""
        return ()

    async def running(self, call: ProposedCall, context: ToolContext) -> ToolResult:
        """`run`, for a session's loop. A tool that mostly waits overrides this, so as to hold no thread."""
        return await pauses.blocking(self.run, call, context)
