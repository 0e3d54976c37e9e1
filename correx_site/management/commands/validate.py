from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management.base import CommandError

from correx_site.operations import validate
from events_app.common.visible_text import counted
from events_app.management.base import CorrexCommand


class Command(CorrexCommand):
    help = "Check the config, the policy and the workflows. It needs no database, so it suits a CI job."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "paths",
            nargs="*",
            type=Path,
            metavar="PATH",
            help="a config folder, a folder of workflows, a guided workflow's folder, or one .toml file of "
            "any kind (default: the config folder)",
        )

    def needs_database(self, options: dict[str, Any]) -> bool:
        return False

    def handle(self, *args: Any, paths: list[Path], **options: Any) -> None:
        reports = [report for path in paths for report in validate.check_path(path)]
        if not paths:
            reports = validate.check_installation()
        if not reports:
            self.say(f"There is nothing to check in {settings.CORREX_CONFIG_DIR} yet.")
        for report in dict.fromkeys(reports):
            lines = [f"FAULT  {fault}" for fault in report.faults] or [f"ok     {report.file}"]
            self.stdout.write("\n".join([*lines, *(f"note   {notice}" for notice in report.notices)]))
        if faults := {fault for report in reports for fault in report.faults}:
            raise CommandError(f"Found {counted(len(faults), 'fault')}.")
