from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser

from events_app.common.actors import local_principal
from events_app.management import records
from events_app.management.base import CorrexCommand


class Command(CorrexCommand):
    help = (
        "Run workflows against scripted cases. It uses the real loop and policy on a throwaway database, "
        "contacts nothing and runs no tool, so it suits a CI job."
    )

    def create_parser(self, prog_name: str, subcommand: str, **kwargs: Any) -> CommandParser:
        # The program looks for `--record` before Django has chosen a database.
        return super().create_parser(prog_name, subcommand, allow_abbrev=False, **kwargs)

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "paths",
            nargs="*",
            type=Path,
            metavar="PATH",
            help="a case, a folder of them or a config folder (default: tests/ in the config folder)",
        )
        parser.add_argument("--junit", type=Path, metavar="FILE", help="also write a report in JUnit's XML")
        parser.add_argument("--record", metavar="SESSION", help="instead, print a finished session as a case")

    def needs_database(self, options: dict[str, Any]) -> bool:
        return options["record"] is not None

    def handle(self, *args: Any, paths: list[Path], junit: Path | None, **options: Any) -> None:
        from correx_site.cases import recording, reports, suite
        from sessions_app import selectors

        if options["record"] is not None:
            if paths or junit:
                raise CommandError(
                    "--record prints a case and runs none, so it takes nothing else.", returncode=2
                )
            principal = local_principal()
            session_id = records.identify(selectors.sessions(principal), options["record"], "session")
            self.stdout.write(recording.record(principal, session_id))
            return
        done = []
        for report in suite.run(suite.find(paths)):
            done.append(report)
            self.stdout.write(reports.as_text(report))
        if junit:
            try:
                junit.parent.mkdir(parents=True, exist_ok=True)
                junit.write_bytes(reports.as_junit(done))
            except OSError as error:
                raise CommandError(f"Cannot write {junit}: {error.strerror}.") from error
        failed = sum(not report.passed for report in done)
        self.stdout.write(f"{len(done) - failed} passed, {failed} failed.")
        if failed:
            raise SystemExit(1)
