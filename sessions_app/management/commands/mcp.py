import asyncio
from typing import Any

from events_app.actors import local_principal
from events_app.commands import CorrexCommand
from workflows_app.sources import config


class Command(CorrexCommand):
    help = "Serve guided workflows over MCP on standard input and output. It needs no running server."

    def handle(self, *args: Any, **options: Any) -> None:
        config.require_valid()
        asyncio.run(_serve())


async def _serve() -> None:
    from mcp.server.stdio import stdio_server

    from sessions_app.guided.server import build

    principal = local_principal()
    server = build(lambda _: principal)
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())
