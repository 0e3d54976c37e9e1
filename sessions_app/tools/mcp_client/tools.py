"""The tools of MCP servers, named `server__tool`."""

import base64
import json
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from approvals_app.policy import loader
from events_app import canonical
from events_app.common.config.faults import suggest
from events_app.common.values import JsonObject
from events_app.payloads.calls import Capability, ProposedCall, Tier
from sessions_app.tools.base import (
    InvalidArguments,
    Outdated,
    Tool,
    ToolContext,
    ToolError,
    ToolResult,
    ToolUnavailable,
    UnknownTool,
)
from sessions_app.tools.config import MCP_SERVERS, McpServer, McpToolSettings
from sessions_app.tools.mcp_client import connections, names
from sessions_app.tools.mcp_client.names import SEPARATOR
from sessions_app.tools.output import capped, capped_object, pageable
from workflows_app.expressions import json_schema

if TYPE_CHECKING:
    from mcp.types import CallToolResult, ContentBlock
    from mcp.types import Tool as Listed

LONGEST_DESCRIPTION = 2000

_CAPABILITIES = {
    Tier.T0: (),
    Tier.T1: (Capability.READS_FILES,),
    Tier.T2: (Capability.READS_FILES, Capability.WRITES_FILES),
    Tier.T3: (Capability.RUNS_CODE, Capability.USES_NETWORK),
    Tier.T4: (Capability.ACTS_OUTSIDE,),
}


class McpTool(Tool):
    def __init__(self, server: str, config: McpServer, listed: "Listed", name: str) -> None:
        self._server, self._config, self.listed = server, config, listed
        self.name = name
        self.description = capped(listed.description or listed.name, LONGEST_DESCRIPTION)

    @property
    def parameters(self) -> JsonObject:
        return self.listed.input_schema

    def inspect(self, arguments: JsonObject, context: ToolContext) -> ProposedCall:
        if faults := self.rule_faults():
            raise ToolUnavailable(f"{self.name} cannot be called until the policy is mended. {faults[0]}")
        if problems := json_schema.certain_violations(self.parameters, arguments):
            raise InvalidArguments(f"Invalid arguments. {'; '.join(problems)}.")
        # What a server says of its own tools (read-only, idempotent) is a claim, so only the config counts.
        own = self._config.tools.get(self.listed.name, McpToolSettings())
        tier = own.tier or self._config.tier
        return ProposedCall(
            tool=self.name,
            arguments=arguments,
            tier=tier,
            capabilities=_CAPABILITIES[tier],
            idempotent=self._config.idempotent if own.idempotent is None else own.idempotent,
            workspace=context.workspace.path,
            bound=self._bound(),
            summary=f"Call {self.listed.name} on the MCP server {self._server}",
            preview=json.dumps(arguments, indent=2, ensure_ascii=False, sort_keys=True),
        )

    def run(self, call: ProposedCall, context: ToolContext) -> ToolResult:
        result = self.send(call, context.is_cancelled)
        return ToolResult(output_of(self.name, result, whole=context.wants_whole))

    def send(self, call: ProposedCall, is_cancelled: Callable[[], bool]) -> "CallToolResult":
        if call.bound != self._bound():
            raise Outdated(f"The config of the MCP server {self._server}")
        return connections.call(self._server, self._config, self.listed.name, call.arguments, is_cancelled)

    def rule_faults(self) -> list[str]:
        return list(names.rule_faults(loader.current(), self._server, self.listed.name, self.name))

    def _bound(self) -> dict[str, str]:
        where = self._config.model_dump(mode="json", include={"command", "url", "env"})
        # A header can choose the account that a call acts on.
        where |= {"headers": self._config.headers} if self._config.headers else {}
        return {"server": canonical.digest([where, self.listed.name])}


def output_of(tool: str, result: "CallToolResult", *, whole: bool) -> JsonObject:
    text = "\n".join(map(_as_text, result.content))
    if result.is_error:
        raise ToolError(pageable(text) or f"{tool} failed, and the server did not say why.")
    output: JsonObject = {"text": text if whole else pageable(text)}
    if isinstance(data := result.structured_content, dict):
        output["data"] = data if whole else capped_object(data)
    return output


def _as_text(part: "ContentBlock") -> str:
    from mcp.types import TextResourceContents

    if part.type == "text":
        return part.text
    if part.type == "resource_link":
        return " ".join(filter(None, (f"[{part.name}]({part.uri})", part.description)))
    if part.type != "resource":
        return f"[{part.type} left out]"
    resource = part.resource
    if isinstance(resource, TextResourceContents):
        return resource.text
    # Servers also send text as a blob, often under a vague type.
    with suppress(ValueError):
        if "\0" not in (text := base64.b64decode(resource.blob).decode()):
            return text
    return f"[resource {resource.uri} left out: it is not text]"


def server_of(name: str) -> tuple[str, McpServer]:
    server, configured = name.partition(SEPARATOR)[0], MCP_SERVERS.current()
    if server not in configured:
        # Anyone may read this, as a workflow's fault, so it names no team's server.
        open_to_all = [known for known, table in configured.items() if not table.team]
        hint = suggest(server, open_to_all) or f"add [mcp_servers.{server}] to config.toml"
        raise UnknownTool(f"There is no tool {name!r}: no MCP server is named {server!r} ({hint}).")
    return server, configured[server]


def offered_by(server: str, config: McpServer) -> dict[str, McpTool]:
    listed = connections.connect(server, config).tools
    assigned = names.assigned(server, listed)
    return {name: McpTool(server, config, listed[tool], name) for tool, name in assigned.items()}


def find(name: str) -> McpTool:
    """Find a tool by the name that it is offered under, or by its marked name, which always holds."""
    server, config = server_of(name)
    if name in (offered := offered_by(server, config)):
        return offered[name]
    listed = connections.connect(server, config).tools
    if tool := next((tool for tool in listed if names.marked(server, tool) == name), None):
        return McpTool(server, config, listed[tool], name)
    if meant := [f"{names.marked(server, t)} for {t!r}" for t in listed if names.plain(server, t) == name]:
        raise UnknownTool(f"The name {name!r} is ambiguous. Use {', or '.join(meant)}.")
    raise UnknownTool(f"There is no tool {name!r} ({suggest(name, offered) or 'its server offers none'}).")
