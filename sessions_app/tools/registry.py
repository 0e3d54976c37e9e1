"""Finding a tool by its name."""

from collections.abc import Iterable

from events_app.values import JsonObject
from sessions_app.tools.base import Tool, UnknownTool
from sessions_app.tools.conversation import AskHuman, UpdateTasks
from sessions_app.tools.reading import ListDir, ReadFile
from sessions_app.tools.shell import Shell
from sessions_app.tools.writing import CopyFile, EditFile, WriteFile
from workflows_app.sources.faults import suggest

BUILT_IN: dict[str, Tool] = {
    tool.name: tool
    for tool in (
        ReadFile(),
        ListDir(),
        WriteFile(),
        EditFile(),
        CopyFile(),
        Shell(),
        UpdateTasks(),
        AskHuman(),
    )
}


def get(name: str) -> Tool:
    if tool := BUILT_IN.get(name):
        return tool
    raise UnknownTool(f"There is no tool {name[:100]!r} ({suggest(name[:100], BUILT_IN)}).")


def specs(names: Iterable[str]) -> tuple[JsonObject, ...]:
    """What a model is told of each tool."""
    return tuple(
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        for tool in map(get, dict.fromkeys(names))
    )


def known_parameters(name: str) -> JsonObject | None:
    """For the workflow loader: a tool's schema, found without starting anything."""
    return get(name).parameters
