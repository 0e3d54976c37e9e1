import sys
from argparse import ArgumentParser
from typing import Any
from uuid import UUID

from events_app.audit import export, verify_database
from events_app.audit.progress import on_standard_error
from events_app.management.base import CorrexCommand


class Command(CorrexCommand):
    help = "Write the log to standard output."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--session",
            type=UUID,
            action="append",
            metavar="ID",
            help="only this session and its descendants; may be repeated",
        )
        parser.add_argument(
            "--format", choices=["jsonl", "csv"], default="jsonl", help="only jsonl can be verified"
        )

    def handle(self, *args: Any, **options: Any) -> None:
        sessions = options["session"] and export.with_descendants(options["session"])
        with verify_database.errors_explained(), on_standard_error("Exporting") as progress:
            sys.stdout.buffer.writelines(
                export.export(options["format"], sessions=sessions, progress=progress)
            )
            sys.stdout.buffer.flush()
