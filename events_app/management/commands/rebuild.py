from typing import Any

from events_app.audit import verify_database
from events_app.audit.progress import on_standard_error
from events_app.common.visible_text import counted
from events_app.management.base import CorrexCommand


class Command(CorrexCommand):
    help = "Make the projections again from the log. Correx may be running."

    def handle(self, *args: Any, **options: Any) -> str:
        with on_standard_error("Rebuilding") as progress:
            events, corrected = verify_database.rebuild(progress)
        return (
            f"Rebuilt the projections from {counted(events, 'event')}; {counted(corrected, 'row')} corrected."
        )
