"""An MCP server with tools that misbehave. Given a port, it serves HTTP."""

import os
import sys
from pathlib import Path

import anyio
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("sample", log_level="ERROR")


@server.tool(annotations={"readOnlyHint": True, "idempotentHint": True})
def about() -> dict[str, object]:
    """Say who is answering."""
    return {"pid": os.getpid(), "variables": sorted(os.environ)}


@server.tool()
def authorization(context: Context) -> str:
    return context.request_context.request.headers["authorization"]


@server.tool()
def die(tally: str) -> str:
    with Path(tally).open("a") as file:
        file.write("x")
    os._exit(1)


@server.tool()
async def hang() -> str:
    await anyio.sleep_forever()


if sys.argv[1:]:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
