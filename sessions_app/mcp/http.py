"""`/mcp`: stateless streamable HTTP, for a caller whom `socket_auth` has authenticated."""

import asyncio
from collections.abc import Callable, MutableMapping
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.http.request import split_domain_port, validate_host

from events_app.common.actors import Role
from events_app.common.errors import CorrexError, Forbidden
from events_app.common.web.access_log import audited
from events_app.common.web.errors import send_error
from events_app.common.web.parsing import MAX_BYTES

if TYPE_CHECKING:
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

Scope = MutableMapping[str, Any]
MakeManager = Callable[[], "StreamableHTTPSessionManager"]


class _Lifespan:
    """Daphne has no ASGI lifespan, so the first request starts a task that holds the SDK's open."""

    def __init__(self, make_manager: MakeManager) -> None:
        self.ready: asyncio.Future[StreamableHTTPSessionManager] = asyncio.get_running_loop().create_future()
        self.task = asyncio.create_task(self._run(make_manager))

    async def _run(self, make_manager: MakeManager) -> None:
        try:
            # The SDK takes a second to import, which would stall every other connection.
            manager = await asyncio.to_thread(make_manager)
            async with manager.run():
                self.ready.set_result(manager)
                await asyncio.Event().wait()
        except Exception as error:
            if self.ready.done():
                raise
            self.ready.set_exception(error)


class Endpoint:
    def __init__(self, make_manager: MakeManager, role: Role) -> None:
        self._make_manager, self._role = make_manager, role
        self._lifespan: _Lifespan | None = None

    def admit(self, scope: Scope) -> None:
        headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
        hosts = [headers.get(b"host", "")]
        if b"origin" in headers:
            hosts.append(headers[b"origin"].partition("://")[2])
        if not all(validate_host(split_domain_port(host)[0], settings.ALLOWED_HOSTS) for host in hosts):
            raise Forbidden("The Host or Origin is not this server's. CORREX_PUBLIC_URL names its address.")
        scope["principal"].require(self._role)

    async def serve(self, scope: Scope, receive: Any, send: Any) -> None:
        if self._lifespan is None or self._lifespan.task.done():
            self._lifespan = _Lifespan(self._make_manager)
        manager = await asyncio.shield(self._lifespan.ready)
        await manager.handle_request(scope, receive, send)


async def refuse(scope: Scope, send: Any, refusal: CorrexError) -> None:
    with audited("mcp", scope["path"], scope["principal"].actor) as call:
        call.outcome, call.status = refusal.code, refusal.status
        await send_error(send, refusal)


async def application(scope: Scope, receive: Any, send: Any) -> None:
    try:
        _guided.admit(scope)
    except Forbidden as error:
        await refuse(scope, send, error)
    else:
        await _guided.serve(scope, receive, send)


def _manager() -> "StreamableHTTPSessionManager":
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

    from sessions_app.mcp.server import build

    server = build(lambda context: context.request.scope["principal"])  # type: ignore[union-attr]
    return StreamableHTTPSessionManager(
        server, json_response=True, stateless=True, max_request_body_size=MAX_BYTES
    )


_guided = Endpoint(_manager, Role.OPERATOR)
