from argparse import ArgumentParser, Namespace
from typing import Any

from events_app.common.errors import BadInput
from events_app.management.base import CorrexCommand
from sessions_app.governed.client import correx_connect


class Command(CorrexCommand):
    help = "Print, install or remove the hook with which a coding agent asks Correx before each tool call."

    def add_arguments(self, parser: ArgumentParser) -> None:
        correx_connect.add_arguments(parser)

    def needs_database(self, options: dict[str, Any]) -> bool:
        return False

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            correx_connect.connect(Namespace(**options))
        except (correx_connect.Problem, OSError, EOFError) as error:
            raise BadInput(str(error) or "No token was given.") from error
