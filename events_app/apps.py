from django.apps import AppConfig
from django.db.models.signals import post_migrate


class EventsConfig(AppConfig):
    name = "events_app"
    verbose_name = "The log"

    def ready(self) -> None:
        from events_app import audiences, projections
        from events_app.common.config import auth, sections
        from events_app.store.triggers import install_triggers

        sections.register(auth.AUTH)
        # Before every other app's projections, which copy a stream's audience into their own rows.
        projections.register(audiences.project_audiences)
        post_migrate.connect(install_triggers, sender=self)
