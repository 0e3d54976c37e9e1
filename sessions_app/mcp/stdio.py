"""MCP on standard input and output, as the OS user."""

import asyncio

from mcp.server.stdio import stdio_server

from events_app.common.actors import local_principal
from sessions_app.mcp.server import build


def serve() -> None:
    """Serve MCP until the client closes standard input."""
    principal = local_principal()
    server = build(lambda _: principal)

    async def run() -> None:
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    asyncio.run(run())
