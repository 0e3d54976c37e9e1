import re
from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError

from events_app.audit import verify_database
from events_app.audit.progress import on_standard_error
from events_app.audit.verify_export import verify_export
from events_app.common.errors import BadInput
from events_app.management.base import CorrexCommand


def public_key(text: str) -> str:
    key = text.strip().lower()
    if not re.fullmatch("[0-9a-f]{64}", key):
        raise ArgumentTypeError("expected the 64 hexadecimal digits that `correx attest --public-key` prints")
    return key


class Command(CorrexCommand):
    help = "Check the database, or an export with no database or secret."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", nargs="?", type=Path, metavar="FILE", help="a JSONL export")
        parser.add_argument(
            "--attestation",
            type=Path,
            action="append",
            default=[],
            metavar="FILE",
            help="what `correx attest` wrote; may be repeated",
        )
        parser.add_argument(
            "--public-key", type=public_key, metavar="KEY", help="the key that must have signed it"
        )
        parser.add_argument(
            "--partial", action="store_true", help="with --public-key, accept an export of chosen sessions"
        )

    def needs_database(self, options: dict[str, Any]) -> bool:
        return options["file"] is None

    def handle(self, *args: Any, **options: Any) -> None:
        file, attestations, key = options["file"], options["attestation"], options["public_key"]
        if key and not attestations:
            raise BadInput("--public-key checks an attestation, so it needs --attestation.")
        with on_standard_error("Verifying") as progress:
            if file is None:
                report = verify_database.verify(
                    attestation_paths=attestations, pinned_key=key, progress=progress
                )
            else:
                report = verify_export(
                    file,
                    attestation_paths=attestations,
                    public_key=key,
                    may_be_partial=options["partial"],
                    progress=progress,
                )
        self.stdout.write(str(report))
        if not report.passed:
            raise CommandError("Verification failed.")
