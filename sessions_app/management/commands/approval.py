import json
import sys
from argparse import ArgumentParser
from typing import Any
from uuid import UUID

from approvals_app import selectors, services
from approvals_app.bodies import Decision
from approvals_app.models import Status
from approvals_app.replies import ApprovalReply
from approvals_app.requests import forms
from events_app.common.actors import Principal, local_principal
from events_app.common.errors import BadInput
from events_app.common.web.parsing import validated
from events_app.management import records
from events_app.management.base import CorrexCommand
from sessions_app import selectors as sessions
from sessions_app.terminal.inputs import parse_inputs
from sessions_app.terminal.prompts import show_request
from sessions_app.terminal.screen import Screen

_PAGE = 500


class Command(CorrexCommand):
    help = "List, show, approve and reject requests for a person's decision."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        listing = records.add_action(actions, "list", "list requests, newest first", on_one=False)
        listing.add_argument(
            "--status",
            choices=[*Status.values, "all"],
            default="pending",
            help="only those with this status (default: pending)",
        )
        listing.add_argument("--session", metavar="ID", help="only those of this session and its descendants")
        records.add_action(actions, "show", "show all that a request asks for")
        approve = records.add_action(actions, "approve", "approve a request, or answer a question")
        approve.add_argument("--option", type=records.text, metavar="ID", help="which of its options")
        approve.add_argument(
            "--field",
            type=records.text,
            action="append",
            metavar="NAME=VALUE",
            help="a value for its form; give it once for each field",
        )
        for deciding in (approve, records.add_action(actions, "reject", "reject a request")):
            deciding.add_argument(
                "--comment", type=records.text, metavar="TEXT", help="a reason or an answer"
            )
            deciding.add_argument(
                "--digest", type=records.text, help="from `show`; needed to approve a call that was edited"
            )

    def handle(self, *args: Any, action: str, **options: Any) -> None:
        principal = local_principal()
        if action == "list":
            self._list(principal, options)
            return
        approval_id = records.identify(selectors.requests(principal), options["id"], "approval")
        if action != "show":
            _decide(principal, approval_id, action, options)
        request = selectors.describe(principal, approval_id)
        if options["json"]:
            self.stdout.write(records.as_json(request))
        else:
            _show(request)

    def _list(self, principal: Principal, options: dict[str, Any]) -> None:
        matching = selectors.requests(principal).order_by("-requested_event_id")
        if options["status"] != "all":
            matching = matching.filter(status=options["status"])
        if options["workflow"]:
            matching = matching.filter(workflow_id=options["workflow"])
        if options["session"]:
            session_id = records.identify(sessions.sessions(principal), options["session"], "session")
            matching = matching.filter(session_id=session_id) | matching.filter(root_id=session_id)
        rows = list(matching[: options["limit"]])
        if options["json"]:
            pages = (rows[start : start + _PAGE] for start in range(0, len(rows), _PAGE))
            self.stdout.write(
                records.as_json([one for page in pages for one in selectors.describe_all(page)])
            )
        else:
            headings = ("ID", "STATUS", "SESSION", "WORKFLOW", "WHAT", "RISK", "EXPIRES", "SUMMARY")
            cells = [
                (
                    *(records.short(row.id), row.status, records.short(row.session_id), row.workflow_id),
                    *(row.tool or row.kind, row.risk_level, row.expires_at, row.summary),
                )
                for row in rows
            ]
            self.stdout.write(records.as_table(headings, cells))
        if (total := matching.count()) > len(rows):
            self.say(f"These are the newest {len(rows):,} of {total:,}. --limit shows more.")


def _decide(principal: Principal, approval_id: UUID, action: str, options: dict[str, Any]) -> None:
    row = selectors.find(principal, approval_id)
    # Until someone edits a request, its id stands for one digest, so the id says what the person saw.
    if row.edits and row.status == Status.PENDING and action == "approve" and not options["digest"]:
        raise BadInput(
            f"Someone has edited this call. Read it with `correx approval show {records.short(row.id)}`, "
            "and give its digest in --digest."
        )
    schemas = forms.schemas(selectors.checked_terms(row).form)
    decision = {
        "decision": action,
        "digest": options["digest"] or row.digest,
        "comment": options["comment"],
        "option": options.get("option"),
        "fields": parse_inputs(options.get("field") or (), schemas, "field"),
    }
    services.decide(principal, approval_id, validated(Decision, decision))


def _show(request: ApprovalReply) -> None:
    screen, is_pending = Screen(sys.stdout), request.status == "pending"
    votes = f", with {request.approved_votes} of {request.required} approvals" * (request.required > 1)
    facts = {
        "Request": request.id,
        "Status": request.status + votes * is_pending,
        "Session": request.session_id,
        "Workflow": request.workflow_id,
        "Stage": request.stage,
        "Started by": request.starter.name + ", who may not approve it" * (not request.self_approval),
        "Approvers": ", ".join(request.approvers),
        "Tool": request.tool and f"{request.tool} ({request.tier}, {request.risk.level} risk)",
        "Workspace": request.workspace,
        "Expires": is_pending and request.expires_at,
        "Decided by": ", ".join(person.name for person in request.decided_by),
        "Option": request.option,
        "Fields": json.dumps(request.fields, ensure_ascii=False) if request.fields else None,
        "Comment": request.comment,
        "Outcome": request.outcome and f"{request.outcome.status} {request.outcome.detail}",
        "Digest": request.digest,
    }
    for line in records.as_facts(facts):
        screen.line(line)
    show_request(screen, request)
    if request.agent_reason:
        screen.line("The agent says:", "dim")
        screen.quote(request.agent_reason)
