import sys
from collections.abc import Sequence
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from events_app import installation
from events_app.common.errors import CorrexError


class CorrexCommand(BaseCommand):
    """A command that sets up what it needs, and reports a known error as one line and exit status 1."""

    requires_system_checks = []
    suppressed_base_arguments = {
        "--version",
        "--verbosity",
        "--settings",
        "--pythonpath",
        "--traceback",
        "--no-color",
        "--force-color",
    }

    def needs_database(self, options: dict[str, Any]) -> bool:
        return True

    def creates_installation(self, options: dict[str, Any]) -> bool:
        """Few commands do. Pointed at the wrong place, the others would report on an empty one."""
        return False

    def say(self, line: str) -> None:
        """Tell the person, on standard error, so that standard output holds only the result."""
        print(line, file=sys.stderr)

    def execute(self, *args: Any, **options: Any) -> Any:
        try:
            if self.needs_database(options):
                installation.prepare(self.say, create=self.creates_installation(options))
            return super().execute(*args, **options)
        except CorrexError as error:
            raise CommandError(error.message) from error


def tabulate(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns that are never wrapped or cut, so that `grep` and `awk` work on them."""
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in (headings, *rows))
