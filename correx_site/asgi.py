"""Which application gets each connection."""

import os

import django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "correx_site.settings")
django.setup(set_prefix=False)

from correx_site.server.routing import route  # noqa: E402
from sessions_app.governed.gateway.http import application as gateway_application  # noqa: E402
from sessions_app.mcp.http import application as mcp_application  # noqa: E402
from sessions_app.streams.routing import websocket_urlpatterns  # noqa: E402

application = route(sockets=websocket_urlpatterns, mcp=mcp_application, gateway=gateway_application)
