from argparse import ArgumentParser
from typing import Any

from approvals_app.brake import services
from events_app.common.actors import local_principal
from events_app.common.visible_text import reveal
from events_app.management.base import CorrexCommand


class Command(CorrexCommand):
    help = "End a pause, so that the sessions which it holds go on."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--workflow", metavar="ID", help="end the pause of this workflow")

    def handle(self, *args: Any, workflow: str | None, **options: Any) -> None:
        services.unpause(local_principal(), workflow)
        self.stdout.write(
            reveal("\n".join(map(str, services.in_force(local_principal())))) or "Nothing is paused."
        )
