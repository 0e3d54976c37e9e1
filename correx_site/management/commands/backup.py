import signal
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from correx_site.operations import backups
from events_app import installation
from events_app.management.base import CorrexCommand


class Command(CorrexCommand):
    help = "Copy the database, the key and the config to a folder. Correx may be running."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("folder", type=Path, metavar="FOLDER", help="a new or empty folder")

    def needs_database(self, options: dict[str, Any]) -> bool:
        """The schema stays as it is, so that a backup made by a newer release can undo the upgrade."""
        return False

    def handle(self, *args: Any, **options: Any) -> str:
        installation.require_existing()
        installation.check_key()
        # Being stopped or losing the terminal then clears up, as Ctrl-C does.
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, signal.default_int_handler)
        backups.back_up(options["folder"], self.say)
        return f"Backed up to {options['folder']}. It holds the key, so guard it as you do the server."
