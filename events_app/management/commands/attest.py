from argparse import ArgumentParser
from typing import Any

from events_app.audit import verify_database
from events_app.audit.progress import on_standard_error
from events_app.management.base import CorrexCommand


class Command(CorrexCommand):
    help = "Check the log, and write a signed statement of it to standard output."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--public-key", action="store_true", help="only print the key that verifies attestations"
        )

    def handle(self, *args: Any, **options: Any) -> str:
        if options["public_key"]:
            return verify_database.public_key()
        with on_standard_error("Checking") as progress:
            attestation = verify_database.attest(progress)
        self.say(f"Signed with {verify_database.public_key()}. Keep it where this server cannot change it.")
        return attestation
