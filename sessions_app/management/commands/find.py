from argparse import ArgumentParser
from dataclasses import asdict
from typing import Any

from events_app.audit.progress import on_standard_error
from events_app.common.actors import local_principal
from events_app.management import records
from events_app.management.base import CorrexCommand
from sessions_app.erasure import finding


class Command(CorrexCommand):
    help = "List the sessions and outside requests whose events or artifacts hold a text."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("text", type=records.text, metavar="TEXT", help="in any case; not a pattern")
        parser.add_argument("--json", action="store_true", help="print JSON")

    def handle(self, *args: Any, **options: Any) -> None:
        with on_standard_error("Searching") as progress:
            holders = finding.find(local_principal(), options["text"], progress)
        if options["json"]:
            self.stdout.write(
                records.as_json([asdict(each) | {"types": sorted(each.types)} for each in holders])
            )
        elif holders:
            rows = [
                (each.id, each.kind, each.workflow_id, each.status, each.events, ",".join(sorted(each.types)))
                for each in holders
            ]
            self.stdout.write(records.as_table(["ID", "KIND", "WORKFLOW", "STATUS", "EVENTS", "IN"], rows))
        else:
            self.say("No event or artifact holds that text.")
        if any(each.kind == "system" for each in holders):
            self.say("The system stream has accounts, policies and workflows, and cannot be erased.")
