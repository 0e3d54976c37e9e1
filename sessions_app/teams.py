"""The teams that a new session is kept to, which follow from all that it can reach."""

from collections.abc import Iterator, Sequence

from events_app import audiences
from events_app.common.actors import Principal
from sessions_app import workspaces
from sessions_app.tools.config import MCP_SERVERS
from sessions_app.tools.mcp_client.tools import SEPARATOR
from workflows_app.hosted.definition import AgentStage, ToolStage, Workflow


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
        kept.append((f"The workspace {name}", workspaces.find(name, among).team))
    for subject, team in kept:
        audiences.require_member(principal, team, subject)
    return audiences.teams_in(audiences.of_teams(team for _, team in kept))


def _named_by(workflow: Workflow) -> Iterator[tuple[str, str | None]]:
    yield f"The workflow {workflow.id}", workflow.team
    servers = MCP_SERVERS.current()
    for stage in workflow.stages.values():
        tools = [stage.tool] if isinstance(stage, ToolStage) else []
        for tool in stage.tools if isinstance(stage, AgentStage) else tools:
            name, is_mcp, _ = tool.partition(SEPARATOR)
            if is_mcp and name in servers:
                yield f"The MCP server {name}", servers[name].team
