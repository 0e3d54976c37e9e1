import json
import sys
from argparse import ArgumentParser
from typing import Any
from uuid import UUID

from approvals_app import selectors as approvals
from events_app import store
from events_app.common.actors import Principal, local_principal
from events_app.common.web.parsing import parse_json, validated
from events_app.management import records
from events_app.management.base import CorrexCommand
from events_app.payloads.forks import WORKS_IN
from sessions_app import selectors, services, signals
from sessions_app.bodies import ForkRequest, SignalRequest
from sessions_app.forks.services import fork_session
from sessions_app.models import Status
from sessions_app.terminal.displays import JsonDisplay, StoryDisplay
from sessions_app.terminal.follow import Interruption, follow
from sessions_app.terminal.screen import Screen

_FOLLOW = "follow it here as `correx run` does, which works with no server too"


class Command(CorrexCommand):
    help = "List, show, cancel, resume, signal and fork sessions."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        listing = records.add_action(actions, "list", "list sessions, newest first", on_one=False)
        listing.add_argument("--status", choices=Status.values, help="only those with this status")
        records.add_action(actions, "show", "show a session's status, inputs, outputs and failure")
        records.add_action(actions, "cancel", "cancel a session and its descendants")
        resume = records.add_action(actions, "resume", "retry a failed session from its failed stage")
        resume.add_argument("--follow", action="store_true", help=_FOLLOW)
        fork = records.add_action(actions, "fork", "start a new session that reuses an ended one's outputs")
        fork.add_argument(
            "--from", dest="stage", type=records.text, metavar="STAGE", help="run again from here"
        )
        fork.add_argument("--follow", action="store_true", help=_FOLLOW)
        signal = records.add_action(actions, "signal", "send a signal, which releases one `wait` stage")
        signal.add_argument("name", type=records.text, metavar="NAME", help="the signal's name")
        signal.add_argument("data", nargs="?", default="null", metavar="JSON", help="its data")
        signal.add_argument(
            "--id", dest="key", type=records.text, help="your id for it; a repeat counts once"
        )

    def handle(self, *args: Any, action: str, **options: Any) -> None:
        principal = local_principal()
        if action == "list":
            self._list(principal, options)
            return
        session_id = records.identify(selectors.sessions(principal), options["id"], "session")
        seen = store.last_id()
        match action:
            case "cancel":
                services.cancel_session(principal, session_id)
            case "resume":
                services.resume_session(principal, session_id)
            case "fork":
                request = validated(ForkRequest, {"stage": options["stage"]})
                session_id = fork_session(principal, session_id, request).session_id
            case "signal":
                self._signal(principal, session_id, options)
                return
        if options.get("follow"):
            _follow(principal, session_id, seen, as_json=options["json"])
        elif options["json"]:
            self.stdout.write(records.as_json(selectors.describe(principal, session_id)))
        else:
            self._show(principal, session_id, in_full=action == "show")
        if options.get("follow") is False:
            self.say("A server or a worker carries it on. With none, use --follow next time.")

    def _signal(self, principal: Principal, session_id: UUID, options: dict[str, Any]) -> None:
        request = validated(SignalRequest, {"data": parse_json(options["data"]), "id": options["key"]})
        sent = signals.send_signal(principal, session_id, options["name"], request)
        said = "already had" if sent.repeated else "has"
        self.stdout.write(
            records.as_json(sent)
            if options["json"]
            else f"Session {session_id} {said} the signal {sent.name}."
        )

    def _list(self, principal: Principal, options: dict[str, Any]) -> None:
        wanted = {"status": options["status"], "workflow_id": options["workflow"]}
        matching = selectors.sessions(principal).filter(**{key: one for key, one in wanted.items() if one})
        rows = list(matching[: options["limit"]])
        if options["json"]:
            self.stdout.write(records.as_json(list(map(selectors.summarise, rows))))
        else:
            headings = ("ID", "WORKFLOW", "STATUS", "STAGE", "STARTED", "BY", "PARENT")
            cells = [
                (
                    records.short(row.id),
                    *(row.workflow_id, row.status, row.stage, row.started_at, row.starter_name),
                    records.short(row.parent_id),
                )
                for row in rows
            ]
            self.stdout.write(records.as_table(headings, cells))
        if (total := matching.count()) > len(rows):
            self.say(f"These are the newest {len(rows):,} of {total:,}. --limit shows more.")

    def _show(self, principal: Principal, session_id: UUID, *, in_full: bool) -> None:
        session, screen = selectors.describe(principal, session_id), Screen(sys.stdout)
        usage, failure, fork = session.usage, session.failure, session.fork
        waiting = approvals.pending(principal).filter(root_id=session.root_id)
        if session.parent_id:
            waiting = waiting.filter(session_id=session_id)
        facts = {
            "Session": session.id,
            "Workflow": f"{session.workflow_id} ({session.kind}, version {session.workflow_hash[:12]})",
            "Status": session.status + (f" for {session.waiting_for}" if session.waiting_for else ""),
            "Stage": session.stage,
            "Requests": " ".join(map(records.short, waiting.values_list("id", flat=True))),
            "Started": session.started_at,
            "By": session.starter.name,
            "Ended": session.finished_at,
            "Parent": session.parent_id,
            "Fork of": fork and f"{fork.source_id}, in {WORKS_IN[fork.works_in]}",
            "Reuses": fork and ", ".join(fork.reused),
            "Reuse stops": fork and fork.stopped_because,
            "Workspace": session.workspace_path,
            "Tokens": usage.total_tokens and f"{usage.input_tokens:,} in, {usage.output_tokens:,} out",
            "Cost": usage.cost and f"{'over ' * bool(usage.unpriced_calls)}${usage.cost:.4f}",
            "Failure": failure and f"{failure.reason} ({failure.attribution})",
        }
        for line in records.as_facts(facts):
            screen.line(line)
        screen.quote(failure.message if failure else "")
        outputs = {f"Output of {stage}": output for stage, output in session.outputs.items()}
        for title, values in ({"Inputs": session.inputs} | outputs).items() if in_full else ():
            if values:
                screen.line(title, "bold")
                screen.quote(json.dumps(values, ensure_ascii=False, indent=2))


def _follow(principal: Principal, session_id: UUID, after: int, *, as_json: bool) -> None:
    with Interruption() as interruption:
        display = JsonDisplay(sys.stdout) if as_json else StoryDisplay(sys.stdout, session_id)
        session = follow(principal, session_id, display, interruption, after=after)
    if session.status != Status.COMPLETED:
        sys.exit(128 + interruption.signal if interruption.signal else 1)
