from importlib import import_module

from django.apps import AppConfig


class WorkflowsConfig(AppConfig):
    name = "workflows_app"
    verbose_name = "Workflows"

    def ready(self) -> None:
        import_module("workflows_app.versions")
        import_module("workflows_app.registry").use_source(
            import_module("workflows_app.guided.registry").entries
        )
