"""What a consumer needs of its connection beyond ASGI: a bound on what may pile up in each direction."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from sessions_app.streams.frames import Frame


class Wire:
    """In plain ASGI, `send` waits for a slow client. A server that never waits supplies `scope["wire"]`."""

    def __init__(self, send: Callable[[Any], Awaitable[None]]) -> None:
        self._send = send

    def open(self) -> None:
        """Begin flow control, once the socket is accepted."""

    def set_reading(self, is_reading: bool) -> None:
        """Stop or go on taking the client's frames off the network."""

    async def room(self) -> None:
        """Wait until the client has taken what was written."""

    async def write(self, frames: Sequence[Frame]) -> None:
        for frame in frames:
            await self._send({"type": "websocket.send", "text": frame.content.decode()})

    def close(self) -> None:
        """End flow control, so that a client which reads nothing cannot hold the connection."""
