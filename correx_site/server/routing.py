from collections.abc import Sequence
from typing import Any, cast

from channels.routing import URLRouter
from django.conf import settings
from django.contrib.staticfiles import finders
from django.urls import re_path
from servestatic import ServeStaticASGI

from correx_site.server.django_handler import Handler
from correx_site.server.socket_auth import Application, Scope, authenticated, headers_of, refuse
from events_app.common.errors import NotFound
from events_app.common.web.parsing import MAX_BYTES, TooLarge


def route(*, sockets: Sequence[Any], mcp: Application, gateway: Application) -> Application:
    """Sockets and MCP are authenticated here; static files and everything else go to Django."""
    pages = Handler()
    static_files = _static_files(otherwise=pages)
    socket_gateway = authenticated(URLRouter([*sockets, re_path("", _no_such_socket)]))  # type: ignore[arg-type,list-item]
    endpoints = {"/mcp": authenticated(mcp), "/mcp/gateway": authenticated(gateway, agents=True)}

    async def application(scope: Scope, receive: Any, send: Any) -> None:
        if scope["type"] == "websocket":
            await socket_gateway(scope, receive, send)
        elif int(headers_of(scope).get("content-length", 0)) > MAX_BYTES:
            await refuse(scope, send, TooLarge())
        elif scope["path"] in endpoints:
            await endpoints[scope["path"]](scope, receive, send)
        elif scope["path"].startswith(settings.STATIC_URL):
            await static_files(scope, receive, send)
        else:
            await pages(scope, receive, send)

    return application


def _static_files(otherwise: Any) -> Application:
    """Served from each app's own folder, so there is nothing to collect. Browsers revalidate by ETag."""
    files = ServeStaticASGI(otherwise, max_age=0, allow_all_origins=False)
    for finder in finders.get_finders():
        for storage in reversed(getattr(finder, "storages", {}).values()):
            files.add_files(storage.location, prefix=settings.STATIC_URL)
    return cast(Application, files)


async def _no_such_socket(scope: Scope, receive: Any, send: Any) -> None:
    await refuse(scope, send, NotFound("There is no socket at this address."))
