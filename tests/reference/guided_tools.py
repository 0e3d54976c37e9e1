"""The MCP tools with which an outside agent walks a guided workflow."""

from sessions_app.guided.tools import TOOLS, SessionTool
from tests.reference.markdown import code, described, page, table


def guided_tools() -> str:
    rows = (
        (
            code(name),
            described(tool.description, name),
            "refused" if isinstance(tool, SessionTool) and tool.is_gated else "allowed",
        )
        for name, tool in TOOLS.items()
    )
    return page(
        "The tools of guided sessions",
        "`sessions_app/guided/tools.py`",
        "MCP's `tools/list` gives each tool's arguments.",
        table(("Tool", "What the agent is told of it", "While a checkpoint is open"), rows),
    )
