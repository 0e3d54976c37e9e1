"""Authentication for what does not pass Django's middleware: sockets and MCP.

The application behind it finds `scope["principal"]`, and `scope["reauthenticate"]`, a synchronous function
that gives the principal as of now, or None once the token, the sign-in or the user is no longer good.
"""

from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from django.conf import settings
from django.http import parse_cookie
from django.http.request import split_domain_port, validate_host

from correx_site.accounts.authentication import by_header, by_session_key
from events_app.common.actors import Principal
from events_app.common.errors import CorrexError, Forbidden
from events_app.common.web.access_log import audited
from events_app.common.web.api import off_loop
from events_app.common.web.errors import RateLimited, Unauthenticated, explain, send_error
from events_app.common.web.principals import admit, require_role

Scope = dict[str, Any]
Application = Callable[..., Awaitable[None]]

_open_sockets: Counter[str] = Counter()


def authenticated(application: Application, *, agents: bool = False) -> Application:
    async def gateway(scope: Scope, receive: Any, send: Any) -> None:
        is_socket = scope["type"] == "websocket"
        try:
            with audited("socket" if is_socket else "mcp", f"connect {scope['path']}", None) as call:
                principal = await off_loop(_admitted)(scope, agents)
                call.actor = principal.actor
                limit = settings.CORREX_SOCKETS_PER_USER
                if is_socket and _open_sockets[principal.actor.id] >= limit:
                    raise RateLimited(f"A user may have at most {limit} sockets open.")
        except CorrexError as error:
            await refuse(scope, send, error)
            return
        known = {"principal": principal, "reauthenticate": lambda: _reauthenticate(scope, agents)}
        _open_sockets[principal.actor.id] += is_socket
        try:
            await application(scope | known, receive, send)
        finally:
            _open_sockets[principal.actor.id] -= is_socket

    return gateway


async def refuse(scope: Scope, send: Any, error: CorrexError) -> None:
    if scope["type"] == "websocket":
        await send({"type": "websocket.close"})
    else:
        await send_error(send, error)


def headers_of(scope: Scope) -> dict[str, str]:
    return {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}


def _admitted(scope: Scope, agents: bool) -> Principal:
    try:
        principal = _identify(scope)
    except Exception as error:
        raise explain(error) or error from None
    admit(principal, agents=agents)
    return principal


def _reauthenticate(scope: Scope, agents: bool) -> Principal | None:
    try:
        principal = _identify(scope)
        require_role(principal, agents=agents)
    except (Unauthenticated, Forbidden):
        return None
    return principal


def _identify(scope: Scope) -> Principal:
    headers = headers_of(scope)
    if headers.get("authorization", "").lower().startswith("bearer"):
        return by_header(headers["authorization"])[1]
    key = parse_cookie(headers.get("cookie", "")).get(settings.SESSION_COOKIE_NAME, "")
    if scope["type"] != "websocket" or not key.isalnum():
        raise Unauthenticated("Send `Authorization: Bearer TOKEN`.")
    # A browser sends the cookie from any page, even one served on another port of this host.
    if headers.get("origin") not in _own_origins(headers.get("host", "")):
        raise Forbidden("A socket that uses the cookie must come from one of Correx's own pages.")
    return by_session_key(key)


def _own_origins(host: str) -> list[str]:
    origins = [settings.CORREX_PUBLIC_URL] if settings.CORREX_PUBLIC_URL else []
    if not settings.SECURE_SSL_REDIRECT and validate_host(split_domain_port(host)[0], settings.ALLOWED_HOSTS):
        origins.append(f"http://{host}")
    return origins
