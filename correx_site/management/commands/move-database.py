from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import call_command

from correx_site.operations import move_database
from events_app.audit.progress import on_standard_error
from events_app.management.base import CorrexCommand


class Command(CorrexCommand):
    help = "Move everything from SQLite to the PostgreSQL database that DATABASE_URL names."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--from",
            dest="file",
            type=Path,
            metavar="FILE",
            help="the SQLite database (default: correx.sqlite3 in the data folder)",
        )

    def needs_database(self, options: dict[str, Any]) -> bool:
        return False

    def handle(self, *args: Any, **options: Any) -> str:
        file = options["file"] or settings.CORREX_DATA_DIR / "correx.sqlite3"
        with on_standard_error("Copying") as progress:
            move_database.move(file, self.say, progress)
        call_command("verify")
        return f"Moved. Keep DATABASE_URL set from now on: {file} takes no more events."
