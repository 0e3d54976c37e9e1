"""The teams that a new session is kept to, which follow from all that it can reach."""

from collections.abc import Iterator, Sequence

from approvals_app.notifications import targets
from events_app import audiences
from events_app.common.actors import Principal
from events_app.common.doctor import Finding
from events_app.common.values import JsonObject
from events_app.common.web.principals import members_of
from sessions_app import workspaces
from sessions_app.tools.base import ToolContext, ToolError
from sessions_app.tools.config import MCP_SERVERS
from sessions_app.tools.mcp_client.names import SEPARATOR
from sessions_app.tools.network.credentials import CREDENTIALS
from workflows_app import registry
from workflows_app.hosted.definition import AgentStage, ToolStage, Workflow

# Something that may name a team, in words, and that team.
Kept = tuple[str, str | None]


class OtherTeam(ToolError):
    code = "other_team"


def for_session(principal: Principal, workflows: Sequence[Workflow], chosen: str | None) -> tuple[str, ...]:
    """The teams of a session that runs the first workflow, and may start the others as its children.

    A parent holds its children's inputs and outputs, so it is as private as they are. The starter must be
    in every one of the teams. `chosen` is the workspace that they asked for.
    """
    kept = [found for workflow in workflows for found in _named_by(workflow)]
    if name := chosen or workflows[0].workspace:
        # The workflow's own text shows the workspace that it names, so that one need not pass for unknown.
        known = workspaces.WORKSPACES.current()
        among = known if name == workflows[0].workspace and name in known else workspaces.visible(principal)
        workspaces.find(name, among)
        kept += _of_workspace(name)
    for subject, team in kept:
        audiences.require_member(principal, team, subject)
    return audiences.teams_in(audiences.of_teams(team for _, team in kept))


def _named_by(workflow: Workflow) -> Iterator[Kept]:
    yield f"The workflow {workflow.id}", workflow.team
    for stage in workflow.stages.values():
        if isinstance(stage, ToolStage):
            yield from _of_call(stage.tool, stage.args)
        elif isinstance(stage, AgentStage):
            yield from (kept for tool in stage.tools for kept in _of_call(tool, {}))


def require_reach(tool: str, arguments: JsonObject, context: ToolContext) -> None:
    """Refuse a call that would bring what is a team's into a session that others can read and steer."""
    for subject, team in (*_of_call(tool, arguments), *_of_workspace(context.workspace.name)):
        if team and team not in audiences.teams_in(audiences.of_stream(context.session_id)):
            raise OtherTeam(f"{subject} is only for sessions that are kept to the team {team}.")


def check_teams() -> Iterator[Finding]:
    """Report teams with no members: only auditors and admins see what is kept to a misspelt one."""
    named: list[Kept] = [(f"the workflow {name}", team) for name, team in registry.teams().items()]
    named += [
        (f"the workspace {name}", table.team) for name, table in workspaces.WORKSPACES.current().items()
    ]
    named += [(f"the credential {name}", table.team) for name, table in CREDENTIALS.current().items()]
    named += [(f"the MCP server {name}", table.team) for name, table in MCP_SERVERS.current().items()]
    for team in sorted({team for _, team in named if team}):
        count, subjects = len(members_of(team)), ", ".join(subject for subject, of in named if of == team)
        yield Finding(
            f"team {team}", count > 0, f"has {count or 'no'} member{'s' * (count != 1)}, for {subjects}"
        )
        if (announcing := targets.announcing()) and not any(target.is_in(team) for target in announcing):
            advice = f'no notification target hears of its requests. Give one `groups = ["{team}"]`.'
            yield Finding(f"team {team}", True, advice, is_warning=True)


def _of_call(tool: str, arguments: JsonObject) -> Iterator[Kept]:
    name, is_mcp, _ = tool.partition(SEPARATOR)
    if is_mcp and (server := MCP_SERVERS.current().get(name)):
        yield f"The MCP server {name}", server.team
    elif tool == "http_request":
        yield from _of_credential(arguments.get("credential"))


def _of_workspace(name: str | None) -> Iterator[Kept]:
    if name and (workspace := workspaces.WORKSPACES.current().get(name)):
        yield f"The workspace {name}", workspace.team
        yield from _of_credential(workspace.credential)


def _of_credential(name: object) -> Iterator[Kept]:
    if isinstance(name, str) and (credential := CREDENTIALS.current().get(name)):
        yield f"The credential {name}", credential.team
