"""`/mcp/gateway`. No connection has state here, so any server of a cluster can take any request."""

import asyncio
import hashlib
import json
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qs
from uuid import uuid4

from events_app.common.actors import Role
from events_app.common.errors import BadInput, CorrexError
from events_app.common.web.parsing import MAX_BYTES, TooLarge, parse_json
from sessions_app.governed.gateway import calls
from sessions_app.governed.mapping.known_tools import GATEWAY
from sessions_app.governed.runs import Run
from sessions_app.mcp.http import Endpoint, Scope, refuse

if TYPE_CHECKING:
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

_SESSION_HEADER = b"mcp-session-id"

# The requests that this process is serving, by their run and the client's id for them.
_serving: dict[tuple[Run, str], asyncio.Event] = {}


def _manager() -> "StreamableHTTPSessionManager":
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

    from sessions_app.governed.gateway.server import build

    return StreamableHTTPSessionManager(build(), stateless=True, max_request_body_size=MAX_BYTES)


_endpoint = Endpoint(_manager, Role.AGENT)


async def application(scope: Scope, receive: Any, send: Any) -> None:
    """The SDK keeps nothing between requests, so naming a session and cancelling a request are done here."""
    try:
        _endpoint.admit(scope)
        run, body = _run_of(scope), await _body(receive)
        message = parse_json(body) if body else {}
    except CorrexError as error:
        await refuse(scope, send, error)
        return
    if scope["method"] == "DELETE":
        if _SESSION_HEADER in dict(scope["headers"]) and not scope["query_string"]:
            await asyncio.wrap_future(calls.on_thread(partial(calls.end, run)))
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body"})
        return
    match message:
        case {"method": "initialize"}:
            send = partial(_with_session_id, send, uuid4().hex.encode())
        case {"method": "notifications/cancelled", "params": {"requestId": request_id}}:
            if given_up := _serving.get((run, json.dumps(request_id))):
                given_up.set()
    key = (run, json.dumps(message.get("id") if isinstance(message, dict) else None))
    given_up = _serving[key] = asyncio.Event()
    leaving = asyncio.create_task(receive())
    leaving.add_done_callback(lambda _: given_up.set())
    try:
        await _endpoint.serve({**scope, "run": run}, _replayed(body, given_up), send)
    finally:
        leaving.cancel()
        if _serving.get(key) is given_up:
            del _serving[key]


def _run_of(scope: Scope) -> Run:
    """A client that keeps no MCP session, and names none in the address, has one for each token."""
    headers = dict(scope["headers"])
    [name, *_] = parse_qs(scope["query_string"].decode("latin-1")).get("session", [""])
    name = name or headers.get(_SESSION_HEADER, b"").decode("latin-1")
    if len(name) > 200 or not name.isprintable():
        raise BadInput("session: use at most 200 characters, and no control characters.")
    token = headers.get(b"authorization", b"").split()[-1]
    return Run(scope["principal"].actor, GATEWAY, name or f"token-{hashlib.sha256(token).hexdigest()[:8]}")


async def _body(receive: Any) -> bytes:
    body = bytearray()
    while True:
        message = await receive()
        body += message.get("body", b"")
        if len(body) > MAX_BYTES:
            raise TooLarge
        if not message.get("more_body"):
            return bytes(body)


def _replayed(body: bytes, given_up: asyncio.Event) -> Any:
    """To the SDK, a request that its client cancels looks like one whose connection closed."""
    unread = [{"type": "http.request", "body": body}]

    async def receive() -> dict[str, Any]:
        if unread:
            return unread.pop()
        await given_up.wait()
        return {"type": "http.disconnect"}

    return receive


async def _with_session_id(send: Any, session_id: bytes, message: dict[str, Any]) -> None:
    if message["type"] == "http.response.start":
        message = message | {"headers": [*message.get("headers", ()), (_SESSION_HEADER, session_id)]}
    await send(message)
