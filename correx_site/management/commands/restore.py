from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import call_command

from correx_site.operations import backups
from events_app import installation
from events_app.audit.reports import counted
from events_app.common.actors import local_principal
from events_app.management.base import CorrexCommand
from sessions_app import services
from sessions_app.models import ACTIVE, Session


class Command(CorrexCommand):
    help = "Make a new installation from a backup, and verify it."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("folder", type=Path, metavar="FOLDER", help="what `correx backup` wrote")
        # No default: either choice can do harm, and only a person knows what ran after the backup.
        parser.add_argument(
            "--unfinished",
            choices=["resume", "cancel"],
            required=True,
            help="for sessions that had not ended; `resume` repeats what they did after the backup",
        )

    def needs_database(self, options: dict[str, Any]) -> bool:
        return False

    def handle(self, *args: Any, **options: Any) -> str:
        backups.restore(options["folder"], self.say)
        installation.prepare(self.say)
        unfinished = list(Session.objects.filter(status__in=ACTIVE).order_by("started_event_id").only("id"))
        if options["unfinished"] == "cancel":
            for session in unfinished:
                services.cancel_session(local_principal(), session.id)
        call_command("verify")
        fate = "cancelled" if options["unfinished"] == "cancel" else "to go on when Correx starts"
        return f"Restored, with {counted(len(unfinished), 'unfinished session')} {fate}."
