"""Daphne's `send` never waits, so a long reply to a slow reader would pile up in memory."""

import asyncio
from typing import Any


class _Valve:
    """A Twisted producer, which is told when the connection's buffer is full and when it has drained."""

    def __init__(self) -> None:
        self.is_open = asyncio.Event()
        self.is_open.set()

    def pauseProducing(self) -> None:
        self.is_open.clear()

    def resumeProducing(self) -> None:
        self.is_open.set()

    stopProducing = resumeProducing


async def send_at_readers_pace(server: Any, protocol: Any, message: dict[str, Any]) -> None:
    """In place of Daphne's `handle_reply`: a piece of a streamed reply waits until the client has read."""
    from daphne.server import Server

    if not message.get("more_body") or not getattr(protocol, "channel", None):
        await Server.handle_reply(server, protocol, message)
        return
    valve = _Valve()
    protocol.registerProducer(valve, True)
    try:
        await Server.handle_reply(server, protocol, message)
        # If the client leaves instead, Django cancels this wait.
        await valve.is_open.wait()
    finally:
        if protocol.channel:
            protocol.unregisterProducer()
