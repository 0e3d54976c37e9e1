from typing import Any, cast

from django.urls import path

from sessions_app.streams.consumer import stream

# Channels routes with Django's patterns, whose types expect a view.
_application = cast(Any, stream)

websocket_urlpatterns = [
    path("stream", _application),
    path("sessions/<uuid:session_id>/stream", _application),
]
