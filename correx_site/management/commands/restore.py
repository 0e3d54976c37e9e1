from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError

from correx_site.operations import backups, restoring
from events_app.audit import verify_database
from events_app.audit.progress import on_standard_error
from events_app.common.visible_text import counted
from events_app.management.base import CorrexCommand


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
        parser.add_argument(
            "--keep-access",
            action="store_true",
            help="keep tokens, passwords, sign-ins and grants, even those that were ended after the backup",
        )

    def needs_database(self, options: dict[str, Any]) -> bool:
        return False

    def handle(self, *args: Any, **options: Any) -> str:
        cancel = options["unfinished"] == "cancel"
        backups.begin_restore(options["folder"], self.say)
        with on_standard_error("Verifying") as progress:
            report = verify_database.verify(progress=progress)
        self.stdout.write(str(report))
        # Even after a failure, as a damaged log may be all that is left.
        unfinished = restoring.finish(cancel=cancel, keep_access=options["keep_access"], say=self.say)
        fate = "cancelled" if cancel else "to go on when Correx starts"
        outcome = f"Restored, with {counted(unfinished, 'unfinished session')} {fate}."
        if not report.passed:
            raise CommandError(f"{outcome} Verification failed.")
        return outcome
