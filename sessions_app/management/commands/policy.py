from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from approvals_app import gate
from approvals_app.policy import explain, loader
from approvals_app.policy.conditions import Starter
from approvals_app.policy.declared_call import described_call
from approvals_app.policy.totals import FirstCall
from events_app.common.errors import BadInput
from events_app.common.values import JsonObject
from events_app.common.visible_text import reveal
from events_app.common.web.parsing import parse_json
from events_app.management.base import CorrexCommand
from events_app.payloads.calls import ProposedCall, Tier
from events_app.payloads.workspaces import Workspace
from sessions_app import workspaces
from sessions_app.tools import executor, registry
from sessions_app.tools.base import InvalidArguments, ToolContext, ToolError, UnknownTool


class Command(CorrexCommand):
    help = "Say whether the policy would allow, ask about or deny a tool call, and why."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        check = actions.add_parser("check", help="judge one call, without running it")
        check.add_argument("tool", help="such as shell or write_file")
        check.add_argument("json", nargs="?", default="{}", help="""its arguments: '{"command": "ls"}'""")
        check.add_argument("--workflow", default="", metavar="ID", help="as a call in this workflow")
        check.add_argument("--workspace", metavar="NAME", help="in this workspace (default: an empty folder)")
        check.add_argument("--policy", type=Path, metavar="FILE", help="try this file, not the one in force")

    def needs_database(self, options: dict[str, Any]) -> bool:
        return False

    def handle(self, *args: Any, tool: str, workflow: str, workspace: str | None, **options: Any) -> None:
        arguments = parse_json(options["json"])
        if not isinstance(arguments, dict):
            raise BadInput('The arguments must be a JSON object, such as {"command": "ls"}.')
        policy = loader.read(options["policy"]) if options["policy"] else loader.current()
        with TemporaryDirectory() as empty:
            folder = Path(empty).resolve() if workspace is None else workspaces.locate(workspace)
            context = ToolContext(uuid4(), workflow, Workspace(path=str(folder), name=workspace))
            call = self._inspected(tool, arguments, context)
        scene = FirstCall(Starter(""))
        assessment = gate.assess_under(policy, call, workflow, scene)
        for line in explain.explain(policy, call, workflow, scene, assessment):
            self.stdout.write(reveal(line))

    def _inspected(self, tool: str, arguments: JsonObject, context: ToolContext) -> ProposedCall:
        try:
            return executor.inspect(tool, arguments, context)
        except (InvalidArguments, UnknownTool):
            raise
        except ToolError as error:
            # The question is about the policy, so a file that is not there need not prevent an answer.
            tier = getattr(registry.get(tool), "tier", Tier.T4)
            self.say(f"Judged by its arguments alone, as it could not run here: {error}")
            return described_call(tool, arguments, tier=tier)
