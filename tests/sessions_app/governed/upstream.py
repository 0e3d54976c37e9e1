"""An MCP server behind the gateway, with results of every kind and an effect that can be counted."""

import os
from pathlib import Path

import anyio
from mcp import types
from mcp.server.mcpserver import MCPServer

server = MCPServer("shop", log_level="ERROR")


@server.tool()
def chart() -> types.CallToolResult:
    image = types.ImageContent(type="image", data="aGVsbG8=", mime_type="image/png")
    text = types.TextContent(type="text", text="x" * 200_000 + os.environ["SHOP_KEY"])
    return types.CallToolResult(content=[image, text], structured_content={"total": 7})


@server.tool()
async def charge(tally: str) -> str:
    """Hangs after its effect, the first time."""
    with Path(tally).open("a") as file:
        file.write("x")
    if Path(tally).read_text() == "x":
        await anyio.sleep_forever()
    return "charged"


@server.tool()
async def ship(tally: str) -> str:
    """Answers only once its effect has been cleared away."""
    Path(tally).write_text("x")
    while Path(tally).exists():
        await anyio.sleep(0.02)
    return "shipped"


server.run()
