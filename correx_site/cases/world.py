"""The model and the tools as a case scripts them. The tools' own checks and tiers still apply."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from uuid import UUID

from correx_site.cases.comparing import fits, shown
from correx_site.cases.definition import Place, Result
from correx_site.cases.script import Position, Script, Unscripted, WorkerDied
from events_app.common.values import JsonObject
from events_app.payloads.calls import Intent, ProposedCall
from events_app.payloads.inference import Usage
from events_app.payloads.workspaces import Workspace
from sessions_app import workspaces
from sessions_app.inference import prices
from sessions_app.inference.base import ModelCall, ModelRequest, Provider, ProviderError, Reply
from sessions_app.inference.config import ProviderConfig
from sessions_app.tools.base import Tool, ToolCancelled, ToolContext, ToolError, ToolResult
from sessions_app.tools.builtin.conversation import UpdateTasks
from sessions_app.tools.builtin.git_push import GitPush
from sessions_app.tools.builtin.write import FileWriter, target_of
from sessions_app.tools.files import paths
from sessions_app.tools.mcp_client import names
from sessions_app.tools.mcp_client import tools as mcp
from sessions_app.tools.typed import TypedTool

_USUAL_OUTPUT: dict[str, JsonObject] = {"shell": {"exit_code": 0, "stdout": "", "stderr": ""}}


class ScriptedWorld:
    def __init__(self, script: Script) -> None:
        self._script = script
        self.has_sandbox, self.credentials = script.case.workspace.sandbox, script.case.credentials
        self._failed_early: dict[tuple[UUID, str], Result] = {}

    def workspace(self, name: str | None, folder: Path) -> Workspace:
        place, configured = self._script.case.workspace, workspaces.WORKSPACES.current().get(name or "")
        is_worktree = bool(configured and configured.worktree) if place.worktree is None else place.worktree
        branch = (place.branch or workspaces.branch_for(UUID(folder.name))) if is_worktree else None
        folder.mkdir(parents=True)
        return Workspace(path=str(folder), name=name, base=place.base, branch=branch)

    def provider(self, name: str, config: ProviderConfig | None) -> Provider:
        return ScriptedModel(self._script, name, config)

    def tool(self, real: Tool) -> Tool:
        # It touches nothing but the session.
        return real if isinstance(real, UpdateTasks) else ScriptedTool(self._script, real, self._failed_early)

    def mcp_tool(self, name: str) -> Tool:
        """The server is not started, so any arguments pass. Its tier comes from the config, as ever."""
        from mcp.types import Tool as Listed

        server, config = mcp.server_of(name)
        spelled = (
            own for own in config.tools if name in (names.plain(server, own), names.marked(server, own))
        )
        own = next(spelled, name.partition(names.SEPARATOR)[2])
        return mcp.McpTool(server, config, Listed(name=own, input_schema={"type": "object"}), name)

    def offered_by(self, server: str) -> list[str]:
        called = {call.tool for reply in self._script.case.replies for call in reply.calls}
        return sorted(name for name in called if name.startswith(server + names.SEPARATOR))


class ScriptedModel(Provider):
    """It has the context and the prices of the provider that it stands in for, if the config names one."""

    def __init__(self, script: Script, name: str, config: ProviderConfig | None) -> None:
        self._script, self._config = script, config
        self.name, self.model = name, config.model if config else "scripted"
        self.context_tokens = config.context_tokens if config else 1_000_000
        self.max_output_tokens = config.output_limit if config else 8192

    async def reply(self, request: ModelRequest, *, on_text: Callable[[str], None]) -> Reply:
        script = self._script
        if request.takes_cut_text:
            # When a summary is due depends on sizes that no author could foresee.
            return Reply("The work so far.", (), "stop", None)
        entry = script.replies.take(script.at, lambda entry: True)
        if entry is None:
            last = shown(request.messages[-1].text)
            raise Unscripted(f"No reply is left for the model in {script.at}. It was last told: {last}")
        script.let_pass(entry.takes)
        if entry.error:
            raise ProviderError(entry.error, entry.text or "The case scripts this failure.")
        calls = (ModelCall(f"c{at}", one.tool, one.args, one.malformed) for at, one in enumerate(entry.calls))
        usage = Usage(
            input_tokens=entry.input_tokens or 0, output_tokens=entry.output_tokens or 0, estimated=True
        )
        is_counted = (entry.input_tokens, entry.output_tokens) != (None, None)
        return Reply(entry.text, tuple(calls), "stop", usage if is_counted else None)

    def cost_of(self, usage: Usage) -> float | None:
        return prices.cost_of(usage, self._config) if self._config else 0.0


class ScriptedTool(Tool):
    def __init__(self, script: Script, real: Tool, failed_early: dict[tuple[UUID, str], Result]) -> None:
        self._script, self._real, self._failed_early = script, real, failed_early
        self.name, self.description = real.name, real.description

    @property
    def parameters(self) -> JsonObject:
        return self._real.parameters

    def inspect(self, arguments: JsonObject, context: ToolContext) -> ProposedCall:
        if early := self._early_failure(arguments, context):
            raise _error(early)
        if isinstance(self._real, FileWriter | GitPush):
            return _ByArguments(self._real, self._script.case.workspace).inspect(arguments, context)
        return self._real.inspect(arguments, context)

    def run(self, call: ProposedCall, context: ToolContext) -> ToolResult:
        script = self._script
        entry = script.results.take(script.at, self._suits(call.arguments))
        if entry is None and self.name == "repo_map":
            return ToolResult({"map": ""})
        if entry is None:
            raise Unscripted(f"No result is left for {self.name} {shown(call.arguments)} in {script.at}.")
        script.let_pass(entry.takes)
        if entry.interrupted:
            raise WorkerDied
        if context.is_cancelled():
            raise ToolCancelled("The session's time ran out during the call.")
        if entry.error is not None:
            raise _error(entry)
        output = _USUAL_OUTPUT.get(self.name, {}) | entry.output
        return ToolResult(output, changed=entry.changes, events=self._real.hosts_added(call, context))

    def _suits(self, arguments: JsonObject) -> Callable[[Result], bool]:
        return lambda entry: entry.tool == self.name and fits(entry.args, arguments)

    def _early_failure(self, arguments: JsonObject, context: ToolContext) -> Result | None:
        """An agent's call can be inspected before its turn as well, and must then fail both times."""
        results, key = self._script.results, (context.session_id, context.call_id)
        if key in self._failed_early and not context.wants_whole:
            return self._failed_early[key]
        # The start of the stage may not be committed yet, so the context must say which it is.
        at = Position(self._script.at.child, context.stage)
        number = results.find(at, self._suits(arguments))
        if number is None or not results.unused[number].before_policy:
            return None
        self._failed_early[key] = results.unused.pop(number)
        return self._failed_early[key]


class _ByArguments(TypedTool[Any]):
    """Describes a write or a push without the files and the repository, which a case does not have."""

    def __init__(self, real: TypedTool[Any], place: Place) -> None:
        self._place, self._is_push = place, isinstance(real, GitPush)
        self.name, self.shape, self.tier = real.name, real.shape, real.tier
        self.capabilities, self.idempotent = real.capabilities, real.idempotent

    def describe(self, given: Any, context: ToolContext) -> JsonObject:
        if self._is_push:
            hosts = (self._place.push_host,) if self._place.push_host else ()
            return {
                "intent": Intent(hosts=hosts),
                "carries": self._place.push_paths,
                "summary": "Push a branch",
            }
        path = target_of(given, context)
        reads = (paths.resolve(context.root, given.source),) if hasattr(given, "source") else ()
        return {"intent": Intent(reads=reads, writes=(path,)), "summary": f"Write {path}"}

    def perform(self, given: Any, call: ProposedCall, context: ToolContext) -> ToolResult:
        raise ToolError("In a case, no tool runs.")


def _error(entry: Result) -> ToolError:
    error = ToolError(entry.error or "")
    error.code, error.changed = entry.reason, entry.changes
    return error
