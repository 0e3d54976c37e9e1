"""One socket's two directions, each with a bound on what may pile up."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from twisted.internet import tcp

from sessions_app.streams.frames import Frame

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


async def accept(receive: Receive, send: Send) -> "Wire":
    await receive()
    await send({"type": "websocket.accept"})
    # Daphne's `send` is `partial(handle_reply, protocol)`; ASGI has no other way to its connection.
    protocol = next(iter(getattr(send, "args", ())), None)
    is_daphne = hasattr(protocol, "application_queue") and getattr(protocol, "transport", None)
    return DaphneWire(receive, send, protocol) if is_daphne else Wire(receive, send)


class Wire:
    """Plain ASGI, in which a server's `send` waits for a slow client."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send

    async def read(self) -> str | bytes | None:
        """None once the socket has closed."""
        message = await self._receive()
        if message["type"] != "websocket.receive":
            return None
        content: str | bytes = message.get("text") or message.get("bytes") or ""
        return content

    async def room(self) -> None:
        """Wait until the client has taken what was written."""

    async def write(self, frames: Sequence[Frame]) -> None:
        for frame in frames:
            await self._send({"type": "websocket.send", "text": frame.content.decode()})

    async def close(self, code: int) -> None:
        await self._send({"type": "websocket.close", "code": code})


class DaphneWire(Wire):
    """Daphne never waits: it queues without limit, both ways. So this does flow control on its transport."""

    def __init__(self, receive: Receive, send: Send, protocol: Any) -> None:
        super().__init__(receive, send)
        self._protocol, self._transport = protocol, protocol.transport
        self._is_plain_tcp = type(self._transport) is tcp.Server and not self._transport.TLS
        self._has_room = asyncio.Event()
        self._has_room.set()
        # The HTTP channel that took the handshake is still registered.
        self._transport.unregisterProducer()
        self._transport.registerProducer(self, True)

    async def read(self) -> str | bytes | None:
        if self._protocol.application_queue.empty():
            self._transport.resumeProducing()
        content = await super().read()
        if self._is_open():
            self._transport.pauseProducing()
        return content

    async def room(self) -> None:
        await self._has_room.wait()

    async def write(self, frames: Sequence[Frame]) -> None:
        if not frames or not self._is_open():
            return
        data, transport = (
            b"".join([frame.on_the_wire or self._framed(frame) for frame in frames]),
            self._transport,
        )
        # Twisted always waits for the loop to call the socket writable, which costs more than the send.
        if self._is_plain_tcp and not transport.dataBuffer and not transport._tempDataLen:
            sent = transport.writeSomeData(data)
            data = data[sent:] if isinstance(sent, int) else data
        transport.write(data)

    async def close(self, code: int) -> None:
        await super().close(code)
        # The client's answer to the close has to be read, and nothing before it is wanted.
        self._protocol.muted = True
        self._transport.unregisterProducer()
        self._transport.resumeProducing()

    def _is_open(self) -> bool:
        return bool(self._protocol.state == self._protocol.STATE_OPEN)

    def _framed(self, frame: Frame) -> bytes:
        framed: bytes = self._protocol.factory.prepareMessage(frame.content, doNotCompress=True).payloadHybi
        frame.on_the_wire = framed
        return framed

    # Twisted calls these three when its buffer passes 64 KB, when it is empty, and when the connection ends.

    def pauseProducing(self) -> None:
        self._has_room.clear()

    def resumeProducing(self) -> None:
        self._has_room.set()

    def stopProducing(self) -> None:
        self._has_room.set()
