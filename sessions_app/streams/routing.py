from typing import Any

from django.urls import path

from sessions_app.streams.consumer import StreamConsumer

# Channels routes with Django's patterns, whose types expect a view.
_application: Any = StreamConsumer.as_asgi()

websocket_urlpatterns = [
    path("stream", _application),
    path("sessions/<id:session_id>/stream", _application),
]
