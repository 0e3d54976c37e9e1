import sys
from argparse import ArgumentParser
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.core.management.base import CommandError

from approvals_app import selectors as approvals
from events_app.audit.progress import on_standard_error
from events_app.common.actors import Principal, local_principal
from events_app.common.errors import BadInput, NotFound
from events_app.common.visible_text import reveal
from events_app.common.web.parsing import validated
from events_app.management import records
from events_app.management.base import CorrexCommand
from sessions_app import selectors
from sessions_app.erasure import services
from sessions_app.erasure.replies import ErasureReply


class Command(CorrexCommand):
    help = "Erase the content of ended sessions or settled outside requests. The log still verifies."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "ids",
            nargs="+",
            metavar="SESSION",
            help="a root session's or a request's id, or a unique start of it",
        )
        parser.add_argument(
            "--reason",
            required=True,
            type=records.text,
            metavar="TEXT",
            help="why; it stays in the log for good",
        )
        parser.add_argument("--yes", action="store_true", help="do not ask first")

    def handle(self, *args: Any, **options: Any) -> None:
        principal = local_principal()
        request = validated(services.EraseRequest, {"reason": options["reason"]})
        ids = [_identify(principal, given) for given in options["ids"]]
        if not options["yes"]:
            with on_standard_error("Looking for shared artifacts") as progress:
                shown = services.preview(principal, ids, progress)
            self._tell(shown, "This will be erased, and cannot be brought back:", "This will not be removed:")
            self.say("Erase it? [y/N]")
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise CommandError("Nothing was erased. Answer y, or pass --yes.")
        with on_standard_error("Erasing") as progress:
            done = services.erase(principal, ids, request, progress)
        self._tell(done, "Erased:", "Not removed:")
        self.stdout.write("Auditors now need a newer attestation too: run `correx attest`.")
        if done.unfinished:
            raise CommandError(reveal(" ".join(done.unfinished)))

    def _tell(self, reply: ErasureReply, going: str, staying: str) -> None:
        self.stdout.write("\n".join([going, *_listed(reply.going()), staying, *_listed(reply.not_removed)]))
        self.stdout.flush()


def _listed(lines: Iterable[str]) -> list[str]:
    return [f"  - {reveal(' '.join(line.split()))}" for line in lines]


def _identify(principal: Principal, given: str) -> UUID:
    with suppress(ValueError):
        return UUID(given.strip())
    # A slip of a finger must not name some other session.
    if len(given.strip()) < records.SHORT_ID:
        raise BadInput(f"Give at least {records.SHORT_ID} characters of an id, not {given!r}.")
    try:
        return records.identify(selectors.sessions(principal), given, "session")
    except NotFound:
        with suppress(NotFound):
            return records.identify(approvals.requests(principal), given, "approval")
        raise
