from importlib import import_module

from django.apps import AppConfig


class ApprovalsConfig(AppConfig):
    name = "approvals_app"
    verbose_name = "Approvals"

    def ready(self) -> None:
        for module in ("projection", "notifications.targets", "checkups"):
            import_module(f"approvals_app.{module}")
