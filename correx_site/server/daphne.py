"""Daphne, with limits and flow control. No other file knows the insides of Daphne, Autobahn or Twisted.

Importing this installs Twisted's reactor.
"""

import asyncio
import json
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from daphne.endpoints import build_endpoint_description_strings
from daphne.server import Server

from correx_site.server.socket_auth import Application
from events_app.common.errors import CorrexError
from events_app.common.web.parsing import MAX_BYTES, MAX_HEAD_BYTES
from sessions_app.streams.frames import Frame
from sessions_app.streams.transport import Wire


class CannotListen(CorrexError):
    code = "cannot_listen"


def serve(application: Application, host: str, port: int, when_listening: Callable[[int], None]) -> None:
    """Run until SIGTERM or SIGINT. `when_listening` gets the port, before any request is read."""
    [endpoint] = build_endpoint_description_strings(host=host, port=port)
    server: _Server = _Server(
        application,
        endpoints=[f"{endpoint}:backlog=1024"],
        ready_callable=lambda: when_listening(server.listening_addresses[0][1]),
        server_name="correx",
        request_buffer_size=64 * 1024,
        websocket_handshake_timeout=20,
        # A frame a little too large gets an error frame; one far too large closes the socket unread.
        websocket_max_message_size=2 * MAX_BYTES,
        websocket_max_frame_size=2 * MAX_BYTES,
    )
    server.run()
    if server.problem:
        raise CannotListen(
            f"Cannot listen on {host} port {port}: {server.problem}. Choose another with --host or --port."
        )


class _Server(Server):  # type: ignore[misc]
    problem: str | None = None

    def listen_success(self, port: Any) -> None:
        super().listen_success(port)
        self.http_factory.protocol = partial(_with_a_head_limit, self.http_factory.protocol)

    def create_application(self, protocol: Any, scope: dict[str, Any]) -> Any:
        if scope["type"] == "websocket":
            scope["wire"] = _DaphneWire(partial(self.handle_reply, protocol), protocol)
        else:
            protocol.handle_exception = partial(_fail, protocol, protocol.handle_exception)
        return super().create_application(protocol, scope)

    async def handle_reply(self, protocol: Any, message: dict[str, Any]) -> None:
        """Make each piece of a streamed reply wait for its reader, or a long one would fill the memory."""
        if not message.get("more_body") or not getattr(protocol, "channel", None):
            await super().handle_reply(protocol, message)
            return
        valve = _Valve()
        protocol.registerProducer(valve, True)
        try:
            await super().handle_reply(protocol, message)
            # If the client leaves instead, Django cancels this wait.
            await valve.is_open.wait()
        finally:
            if protocol.channel:
                protocol.unregisterProducer()

    def listen_error(self, failure: Any) -> None:
        cause = getattr(failure.value, "socketError", failure.value)
        self.problem = str(getattr(cause, "strerror", cause)).lower()
        self.stop()

    def protocol_connected(self, protocol: Any) -> None:
        super().protocol_connected(protocol)
        if hasattr(protocol, "handleContentChunk"):
            # Daphne takes in a whole body before the application may refuse it. Keep just enough to refuse.
            protocol.handleContentChunk = lambda data: protocol.content.write(
                data[: MAX_BYTES + 1 - protocol.content.tell()]
            )

    def kill_all_applications(self) -> Any:
        # Daphne fails on an open connection with no application, and then cancels none of the rest.
        for details in self.connections.values():
            if "application_instance" not in details:
                details["application_instance"] = _finished()
        return super().kill_all_applications()


def _fail(protocol: Any, answer_with_500: Callable[[Exception], None], error: Exception) -> None:
    """A reply that has begun can only be broken off, which tells its reader that it is not whole."""
    if not protocol.startedWriting:
        answer_with_500(error)
    elif protocol.transport:
        protocol.transport.abortConnection()


def _with_a_head_limit(make_protocol: Callable[[], Any]) -> Any:
    """Twisted answers a long address or long headers with a bare 400, or just hangs up."""
    protocol = make_protocol()
    channel, refuse_as_malformed = protocol._channel, protocol._channel._respondToBadRequestAndDisconnect
    channel.totalHeadersSize = channel.MAX_LENGTH = MAX_HEAD_BYTES

    def refuse(_line: bytes = b"") -> None:
        message = f"A request's address and headers may hold at most {MAX_HEAD_BYTES:,} bytes."
        body = json.dumps({"code": "too_large", "message": message})
        head = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\nConnection: close"
        reply = f"HTTP/1.1 431 Request Header Fields Too Large\r\n{head}\r\n\r\n{body}"
        channel.transport.write(reply.encode())
        channel.loseConnection()

    channel.lineLengthExceeded = refuse
    channel._respondToBadRequestAndDisconnect = lambda: (
        refuse() if channel._receivedHeaderSize > MAX_HEAD_BYTES else refuse_as_malformed()
    )
    return protocol


def _finished() -> Future[None]:
    future: Future[None] = Future()
    future.set_result(None)
    return future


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


class _DaphneWire(Wire):
    """Daphne never waits: it queues without limit, both ways. So this does flow control on its transport."""

    def __init__(self, send: Any, protocol: Any) -> None:
        super().__init__(send)
        self._protocol, self._transport, self._valve = protocol, protocol.transport, _Valve()

    def open(self) -> None:
        # The HTTP channel that took the handshake is still registered.
        self._transport.unregisterProducer()
        self._transport.registerProducer(self._valve, True)

    def set_reading(self, is_reading: bool) -> None:
        if is_reading and self._protocol.application_queue.empty():
            self._transport.resumeProducing()
        else:
            self._transport.pauseProducing()

    async def room(self) -> None:
        await self._valve.is_open.wait()

    async def write(self, frames: Sequence[Frame]) -> None:
        if frames and self._protocol.state == self._protocol.STATE_OPEN:
            self._transport.write(b"".join([frame.on_the_wire or self._framed(frame) for frame in frames]))

    def close(self) -> None:
        self._transport.unregisterProducer()
        self._valve.is_open.set()

    def _framed(self, frame: Frame) -> bytes:
        framed: bytes = self._protocol.factory.prepareMessage(frame.content, doNotCompress=True).payloadHybi
        frame.on_the_wire = framed
        return framed
