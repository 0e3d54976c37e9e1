from django.apps import AppConfig


class WorkflowsConfig(AppConfig):
    name = "workflows_app"
    verbose_name = "Workflows"

    def ready(self) -> None:
        from events_app import projections
        from events_app.common.config import sections
        from workflows_app.guided.config import GUIDED
        from workflows_app.versions import project_versions

        sections.register(GUIDED)
        projections.register(project_versions)
