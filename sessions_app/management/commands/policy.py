import json
from argparse import ArgumentParser
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from approvals_app import gate
from approvals_app.history.replay import replay
from approvals_app.policy import explain, loader
from approvals_app.policy.conditions import Starter
from approvals_app.policy.declared_call import described_call, for_outsiders, outside_call
from approvals_app.policy.totals import FirstCall
from events_app.audit.progress import on_standard_error
from events_app.common.actors import local_principal
from events_app.common.config.faults import FaultyFile
from events_app.common.durations import parse_duration
from events_app.common.errors import BadInput, CorrexError, NotFound
from events_app.common.masking import column_text
from events_app.common.values import JsonObject
from events_app.common.visible_text import reveal
from events_app.common.web.parsing import parse_json
from events_app.management.base import CorrexCommand
from events_app.payloads.calls import ProposedCall, Tier
from events_app.payloads.governed import CallReceived
from events_app.payloads.workspaces import Workspace
from sessions_app import workspaces
from sessions_app.governed import runs
from sessions_app.governed.gateway import calls as gateway
from sessions_app.governed.mapping.describing import describe
from sessions_app.governed.mapping.known_tools import GATEWAY
from sessions_app.models import Session
from sessions_app.tools import executor, registry
from sessions_app.tools.base import InvalidArguments, ToolContext, ToolError, UnknownTool
from workflows_app import registry as workflows


class Command(CorrexCommand):
    help = "Try the policy, or a draft of it, on one call or on the calls that the log holds."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        check = actions.add_parser("check", help="judge one call, without running it")
        check.add_argument("tool", help="such as shell or write_file; any other name is an outside request's")
        check.add_argument("json", nargs="?", default="{}", help="""its arguments: '{"command": "ls"}'""")
        check.add_argument("--workflow", default="", metavar="ID", help="as a call in this workflow")
        check.add_argument(
            "--agent", metavar="NAME", help="as this agent's call, with this folder as its root"
        )
        check.add_argument("--workspace", metavar="NAME", help="in this workspace (default: an empty folder)")
        check.add_argument(
            "--starter", default="", metavar="NAME", help="in a session that this user started"
        )
        check.add_argument("--group", action="append", default=[], help="one of the starter's groups")
        check.add_argument("--policy", type=Path, metavar="FILE", help="try this file, not the one in force")

        again = actions.add_parser("replay", help="judge recorded calls under a draft, and say what changes")
        again.add_argument("--policy", type=Path, metavar="FILE", required=True, help="the draft")
        again.add_argument("--since", metavar="DURATION", help="such as 7d (default: the whole log)")
        again.add_argument("--workflow", default="", metavar="ID", help="report only this workflow's calls")
        again.add_argument("--json", action="store_true", help="print one JSON object")

    def needs_database(self, options: dict[str, Any]) -> bool:
        return bool(options["action"] == "replay")

    def handle(self, *args: Any, action: str, **options: Any) -> None:
        for line in self._check(**options) if action == "check" else self._replay(**options):
            self.stdout.write(reveal(line))

    def _check(self, *, tool: str, workflow: str, workspace: str | None, **options: Any) -> Iterator[str]:
        arguments = parse_json(options["json"])
        if not isinstance(arguments, dict):
            raise BadInput('The arguments must be a JSON object, such as {"command": "ls"}.')
        policy = loader.read(options["policy"]) if options["policy"] else loader.current()
        with TemporaryDirectory() as empty:
            folder = Path(empty).resolve() if workspace is None else workspaces.locate(workspace)
            context = ToolContext(
                uuid4(), workflow, Workspace(path=str(folder), name=workspace), _hosts_of(workflow)
            )
            if agent := options["agent"]:
                call, workflow = _governed(agent, tool, arguments), runs.workflow_id_of(agent)
            else:
                call = self._inspected(tool, arguments, context)
        if call.declared and not call.governed:
            policy = for_outsiders(policy)
        scene = FirstCall(Starter(options["starter"], tuple(options["group"])))
        assessment = gate.assess_under(policy, call, workflow, scene)
        if assessment.verdict.totals:
            self.say("Judged as if no call had run before it.")
        return explain.explain(policy, call, workflow, scene, assessment)

    def _inspected(self, tool: str, arguments: JsonObject, context: ToolContext) -> ProposedCall:
        try:
            return executor.inspect(tool, arguments, context)
        except InvalidArguments:
            raise
        except UnknownTool as error:
            self.say(f"Judged as an outside request. {error}")
            return outside_call(tool, arguments)
        except ToolError as error:
            # The question is about the policy, so a file that is not there need not prevent an answer.
            tier = getattr(registry.get(tool), "tier", Tier.T4)
            self.say(f"Judged by its arguments alone, as it could not run here: {error}")
            return described_call(tool, arguments, tier=tier)

    def _replay(self, *, policy: Path, since: str | None, workflow: str, **options: Any) -> Iterable[str]:
        if (draft := loader.read(policy)).faults:
            raise FaultyFile(draft.faults)
        try:
            start = None if since is None else datetime.now(UTC) - parse_duration(since)
        except ValueError as error:
            raise BadInput(f"--since: {error}.") from error
        # A misspelt id would report that nothing changes.
        if workflow and not Session.objects.filter(workflow_id=column_text(workflow)).exists():
            raise NotFound(f"No session of the workflow {workflow!r:.200} is recorded.")
        with on_standard_error("Replaying") as progress:
            findings = replay(draft, since=start, workflow_id=workflow, progress=progress)
        return [json.dumps(findings.as_json())] if options["json"] else findings.lines()


def _governed(agent: str, tool: str, arguments: JsonObject) -> ProposedCall:
    call = CallReceived(call_id="", agent=agent, tool=tool, arguments=arguments, root=str(Path.cwd()))
    return gateway.describe(local_principal().actor, call) if agent == GATEWAY else describe(call)


def _hosts_of(workflow_id: str) -> frozenset[str]:
    """The list of hosts that its sessions start with. A rule can be tried before its workflow exists."""
    with suppress(CorrexError):
        return frozenset(workflows.get(workflow_id).workflow.hosts)
    return frozenset()
