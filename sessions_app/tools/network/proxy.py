"""The filtering proxy through which one sandboxed command reaches the hosts that its call names.

It runs on the background loop, and accepts on a socket that lies in the sandbox's own network.
"""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus

import h11

from events_app.common.network import root_cause
from events_app.payloads.tools import Traffic
from sessions_app.tools.base import ToolError
from sessions_app.tools.network import egress
from sessions_app.tools.network.connections import AddressRefused, Connector, NotReached, Target

logger = logging.getLogger(__name__)

# Further connections wait their turn, so that one command cannot use up the server's descriptors.
MOST_CONNECTIONS = 128
MOST_LISTED = 100
MOST_EXPLAINED = 5

_CHUNK = 65536
# These concern one connection, and are not passed on.
_HOP_BY_HOP = frozenset(
    (
        *(b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization", b"proxy-authenticate"),
        *(b"te", b"trailer", b"transfer-encoding", b"upgrade", b"expect"),
    )
)


@dataclass
class _Client:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    http: h11.Connection

    async def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.reader.read(_CHUNK))
        return event

    async def send(self, *events: h11.Event) -> None:
        for event in events:
            self.writer.write(self.http.send(event) or b"")
        await self.writer.drain()

    async def body(self) -> AsyncIterator[bytes]:
        if self.http.they_are_waiting_for_100_continue:
            await self.send(h11.InformationalResponse(status_code=100, headers=[]))
        while isinstance(event := await self.receive(), h11.Data):
            yield bytes(event.data)

    async def turn_away(self, status: HTTPStatus, why: str) -> None:
        text = f"{why}\n".encode()
        headers = [
            ("Content-Type", "text/plain"),
            ("Content-Length", str(len(text))),
            ("Connection", "close"),
        ]
        await self.send(h11.Response(status_code=status, reason=status.phrase, headers=headers))
        await self.send(h11.Data(text), h11.EndOfMessage())


class Proxy:
    def __init__(self, hosts: Sequence[str], connector: Connector) -> None:
        self._named, self._connector = egress.AllowList(hosts), connector
        self._reached: dict[str, None] = {}
        self._refused: dict[str, None] = {}
        self._problems: dict[str, None] = {}
        self._is_complete = True
        # Whether anything may have left the sandbox.
        self.was_used = False

    @property
    def traffic(self) -> Traffic:
        return Traffic(reached=tuple(self._reached), refused=tuple(self._refused), complete=self._is_complete)

    @property
    def problems(self) -> list[str]:
        """Why connections failed. Few programs show what a proxy tells them."""
        return list(self._problems)

    async def serve(self, listener: socket.socket) -> None:
        """Serve until cancelled, and then end every connection."""
        loop, room = asyncio.get_running_loop(), asyncio.Semaphore(MOST_CONNECTIONS)

        def leave(client: _Client, _: object) -> None:
            client.writer.transport.abort()
            room.release()

        async with asyncio.TaskGroup() as clients:
            while await room.acquire():
                accepted, _ = await loop.sock_accept(listener)
                client = _Client(*await asyncio.open_connection(sock=accepted), h11.Connection(h11.SERVER))
                clients.create_task(self._attend(client)).add_done_callback(partial(leave, client))

    async def _attend(self, client: _Client) -> None:
        try:
            with suppress(OSError, h11.ProtocolError):
                await self._answer_requests(client)
                client.writer.close()
                await client.writer.wait_closed()
        except Exception:
            logger.exception("The proxy dropped a command's connection.")

    async def _answer_requests(self, client: _Client) -> None:
        """Each request on a connection is judged by itself, since each may name another host."""
        while isinstance(request := await client.receive(), h11.Request):
            try:
                await self._answer(client, request)
            except ToolError as error:
                if len(self._problems) < MOST_EXPLAINED:
                    self._problems[error.message] = None
                is_refusal = isinstance(error, AddressRefused)
                await client.turn_away(HTTPStatus(403 if is_refusal else 502), error.message)
            if (client.http.our_state, client.http.their_state) != (h11.DONE, h11.DONE):
                return
            client.http.start_next_cycle()

    async def _answer(self, client: _Client, request: h11.Request) -> None:
        is_tunnel, text = request.method == b"CONNECT", request.target.decode()
        try:
            target = Target.of(f"https://{text}" if is_tunnel else text)
        except ToolError as error:
            raise AddressRefused("The sandbox's proxy was sent a request that names no host.") from error
        place = egress.joined(target.host, target.port)
        try:
            if not self._named.lists(target.host, target.port):
                raise AddressRefused(f"{place} was refused, as the call's `network` does not name it.")
            self.was_used = True
            await (self._tunnel(client, target) if is_tunnel else self._forward(client, request, target))
        except AddressRefused:
            self._note(self._refused, place)
            raise

    async def _tunnel(self, client: _Client, target: Target) -> None:
        await client.receive()
        reader, writer = await self._connector.tunnel(target.host, target.port)
        self._note(self._reached, egress.joined(target.host, target.port))
        try:
            await client.send(h11.Response(status_code=200, reason="Connection established", headers=[]))
            writer.write(client.http.trailing_data[0])
            async with asyncio.TaskGroup() as directions:
                directions.create_task(_relay(client.reader, writer))
                directions.create_task(_relay(reader, client.writer))
            writer.close()
            await writer.wait_closed()
        except* OSError:
            pass
        finally:
            writer.transport.abort()

    async def _forward(self, client: _Client, request: h11.Request, target: Target) -> None:
        import httpx2

        place = egress.joined(target.host, target.port)
        headers = httpx2.Headers(_end_to_end(request.headers.raw_items()))
        if is_chunked := any(name == b"transfer-encoding" for name, _ in request.headers):
            headers.pop("content-length", None)
        body = client.body() if is_chunked or "content-length" in headers else None
        if body is None:
            await client.receive()
        was_reached = True
        try:
            async with self._connector.exchange(request.method.decode(), target, headers, body) as response:
                reason, passed = response.extensions["reason_phrase"], _end_to_end(response.headers.raw)
                await client.send(
                    h11.Response(status_code=response.status_code, reason=reason, headers=passed)
                )
                async for chunk in response.aiter_raw():
                    await client.send(h11.Data(chunk))
                await client.send(h11.EndOfMessage())
        except (AddressRefused, NotReached):
            was_reached = False
            raise
        except httpx2.HTTPError as error:
            raise ToolError(f"The request to {place} failed: {root_cause(error)}.") from error
        finally:
            # A request that is cut short, by the command's end too, may still have arrived.
            if was_reached:
                self._note(self._reached, place)

    def _note(self, places: dict[str, None], place: str) -> None:
        if place in places or len(places) < MOST_LISTED:
            places[place] = None
        else:
            self._is_complete = False


async def _relay(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    while chunk := await source.read(_CHUNK):
        sink.write(chunk)
        await sink.drain()
    if sink.can_write_eof():
        sink.write_eof()
    else:
        sink.close()


def _end_to_end(headers: Sequence[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    return [(name, value) for name, value in headers if name.lower() not in _HOP_BY_HOP]
