from importlib import import_module

from django.apps import AppConfig

# Importing one of these registers what it holds: a config table, a projection, a check for `doctor`.
REGISTERING = [
    "sessions_app.projection",
    "sessions_app.hosted.wiring",
    "sessions_app.actions.projection",
    "sessions_app.guided.models",
    "sessions_app.inference.doctor",
    "sessions_app.streams.wiring",
    "sessions_app.tools.wiring",
]


class SessionsConfig(AppConfig):
    name = "sessions_app"
    verbose_name = "Sessions"

    def ready(self) -> None:
        for module in REGISTERING:
            import_module(module)
