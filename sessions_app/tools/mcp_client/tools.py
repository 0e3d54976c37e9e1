"""The tools of MCP servers, named `server__tool`."""

import json
import re
from typing import TYPE_CHECKING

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
    UnknownTool,
)
from sessions_app.tools.config import MCP_SERVERS, McpServer, McpToolSettings
from sessions_app.tools.mcp_client import connections
from sessions_app.tools.output import capped, capped_object
from workflows_app.expressions import json_schema

if TYPE_CHECKING:
    from mcp.types import Tool as Listed

SEPARATOR = "__"
LONGEST_DESCRIPTION = 2000

_CAPABILITIES = {
    Tier.T0: (),
    Tier.T1: (Capability.READS_FILES,),
    Tier.T2: (Capability.READS_FILES, Capability.WRITES_FILES),
    Tier.T3: (Capability.RUNS_CODE, Capability.USES_NETWORK),
    Tier.T4: (Capability.ACTS_OUTSIDE,),
}


class McpTool(Tool):
    def __init__(self, server: str, config: McpServer, listed: "Listed") -> None:
        self._server, self._config, self._listed = server, config, listed
        # Providers take only these characters in a tool's name.
        self.name = re.sub(r"[^A-Za-z0-9_-]", "_", f"{server}{SEPARATOR}{listed.name}")[:64]
        self.description = capped(listed.description or listed.name, LONGEST_DESCRIPTION)

    @property
    def parameters(self) -> JsonObject:
        return self._listed.input_schema

    def inspect(self, arguments: JsonObject, context: ToolContext) -> ProposedCall:
        if faults := json_schema.schema_faults(self.parameters):
            raise ToolError(f"The server's schema for {self.name} cannot be used: {faults[0]}")
        if problems := json_schema.violations(self.parameters, arguments):
            raise InvalidArguments(f"Invalid arguments. {'; '.join(problems)}.")
        # What a server says of its own tools (read-only, idempotent) is a claim, so only the config counts.
        own = self._config.tools.get(self._listed.name, McpToolSettings())
        tier = own.tier or self._config.tier
        return ProposedCall(
            tool=self.name,
            arguments=arguments,
            tier=tier,
            capabilities=_CAPABILITIES[tier],
            idempotent=self._config.idempotent if own.idempotent is None else own.idempotent,
            workspace=context.workspace.path,
            bound=self._bound(),
            summary=f"Call {self._listed.name} on the MCP server {self._server}",
            preview=json.dumps(arguments, indent=2, ensure_ascii=False, sort_keys=True),
        )

    def run(self, call: ProposedCall, context: ToolContext) -> ToolResult:
        if call.bound != self._bound():
            raise Outdated(f"The config of the MCP server {self._server}")
        result = connections.call(
            self._server, self._config, self._listed.name, call.arguments, context.is_cancelled
        )
        text = "\n".join(
            part.text if part.type == "text" else f"[{part.type} left out]" for part in result.content
        )
        if result.is_error:
            raise ToolError(capped(text) or f"{self.name} failed, and the server did not say why.")
        data = result.structured_content
        output: JsonObject = {"text": text if context.wants_whole else capped(text)}
        if isinstance(data, dict):
            output["data"] = data if context.wants_whole else capped_object(data)
        return ToolResult(output)

    def _bound(self) -> dict[str, str]:
        where = self._config.model_dump(mode="json", include={"command", "url", "env"})
        return {"server": canonical.digest([where, self._listed.name])}


def server_of(name: str) -> tuple[str, McpServer]:
    server, configured = name.partition(SEPARATOR)[0], MCP_SERVERS.current()
    if server not in configured:
        hint = suggest(server, configured) or f"add [mcp_servers.{server}] to config.toml"
        raise UnknownTool(f"There is no tool {name!r}: no MCP server is named {server!r} ({hint}).")
    return server, configured[server]


def offered_by(server: str, config: McpServer) -> dict[str, Tool]:
    tools = (McpTool(server, config, listed) for listed in connections.connect(server, config).tools.values())
    return {tool.name: tool for tool in tools}
