import json
import sys
from typing import Any

from django.core.management.base import CommandParser

from events_app.common.actors import local_principal
from events_app.common.errors import BadInput
from events_app.management.base import CorrexCommand


class Command(CorrexCommand):
    help = (
        "Start a session and follow it here. It works with or without a server, asks for approvals if it "
        "has a terminal, and exits 0 only if the session completes. Ctrl-C cancels the session."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("workflow", help="the workflow's id")
        parser.add_argument(
            "--input",
            action="append",
            default=[],
            metavar="NAME=VALUE",
            help="an input; write the value as JSON unless the input is a string",
        )
        parser.add_argument("--workspace", metavar="NAME", help="a workspace that the config names")
        parser.add_argument(
            "--json",
            action="store_true",
            help="print each event as a line of JSON, and then the session, whose `type` is `result`",
        )

    def creates_installation(self, options: dict[str, Any]) -> bool:
        return True

    def handle(self, *args: Any, **options: Any) -> None:
        from events_app.common.web.parsing import parse_json, validated
        from sessions_app import services
        from sessions_app.bodies import StartRequest
        from sessions_app.terminal.displays import JsonDisplay, StoryDisplay
        from sessions_app.terminal.follow import Interruption, follow
        from sessions_app.terminal.inputs import parse_inputs
        from workflows_app import registry

        try:
            "".join([options["workflow"], options["workspace"] or "", *options["input"]]).encode()
        except UnicodeEncodeError:
            raise BadInput("The arguments are not UTF-8 text.") from None
        inputs = parse_inputs(options["input"], registry.get(options["workflow"]).workflow.inputs)
        body = {"workflow_id": options["workflow"], "inputs": inputs, "workspace": options["workspace"]}
        # The same limits as over REST.
        request = validated(StartRequest, parse_json(json.dumps(body, ensure_ascii=False)))
        principal = local_principal()
        with Interruption() as interruption:
            session_id = services.start_session(principal, request).session_id
            display = JsonDisplay(sys.stdout) if options["json"] else StoryDisplay(sys.stdout, session_id)
            session = follow(principal, session_id, display, interruption)
        if session.status != "completed":
            sys.exit(128 + interruption.signal if interruption.signal else 1)
