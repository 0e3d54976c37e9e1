from argparse import ArgumentParser
from typing import Any

from approvals_app.brake import services
from events_app.common.actors import local_principal
from events_app.common.visible_text import reveal
from events_app.management.base import CorrexCommand


class Command(CorrexCommand):
    help = "Stop new model and tool calls from starting, on every worker. Running calls finish."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--workflow", metavar="ID", help="only this workflow, with its children")
        parser.add_argument("--reason", metavar="TEXT", required=True, help="shown on every page")

    def handle(self, *args: Any, workflow: str | None, reason: str, **options: Any) -> None:
        services.pause(local_principal(), reason, workflow)
        for pause in services.in_force(local_principal()):
            self.stdout.write(reveal(str(pause)))
