from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from correx_site.operations import backups
from events_app.management.base import CorrexCommand


class Command(CorrexCommand):
    help = "Copy the database, the key and the config to a folder. Correx may be running."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("folder", type=Path, metavar="FOLDER", help="a new or empty folder")

    def handle(self, *args: Any, **options: Any) -> str:
        backups.back_up(options["folder"], self.say)
        return f"Backed up to {options['folder']}. It holds the key, so guard it as you do the server."
