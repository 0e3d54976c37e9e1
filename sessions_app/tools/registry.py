"""Finding a tool by its name: built in, from an installed package, or from an MCP server."""

from collections.abc import Iterable, Mapping
from typing import Any

from events_app.common.config.faults import suggest
from events_app.common.values import JsonObject
from sessions_app import stand_ins
from sessions_app.tools import plugins
from sessions_app.tools.base import Tool, UnknownTool
from sessions_app.tools.builtin.conversation import AskHuman, UpdateTasks
from sessions_app.tools.builtin.diagnostics import Diagnostics
from sessions_app.tools.builtin.git_push import GitPush
from sessions_app.tools.builtin.http_fetch import HttpFetch
from sessions_app.tools.builtin.http_request import HttpRequest
from sessions_app.tools.builtin.read import ListDir, ReadFile
from sessions_app.tools.builtin.read_output import ReadOutput
from sessions_app.tools.builtin.repo_map import RepoMap
from sessions_app.tools.builtin.search import Search
from sessions_app.tools.builtin.shell import Shell
from sessions_app.tools.builtin.write import CopyFile, EditFile, WriteFile
from sessions_app.tools.mcp_client import tools
from sessions_app.tools.mcp_client.names import SEPARATOR
from sessions_app.tools.typed import TypedTool

LONGEST_NAME = 100

_ALL: tuple[TypedTool[Any], ...] = (
    *(ReadFile(), ListDir(), Search(), RepoMap(), Diagnostics(), WriteFile(), EditFile(), CopyFile()),
    *(Shell(), HttpFetch(), HttpRequest(), GitPush(), ReadOutput(), UpdateTasks(), AskHuman()),
)
BUILT_IN: Mapping[str, TypedTool[Any]] = {tool.name: tool for tool in _ALL}


def get(name: str) -> Tool:
    """Find a tool by name. For an MCP tool this starts its server, if it is not running."""
    name, world = name[:LONGEST_NAME], stand_ins.world
    if world:
        return world.tool(world.mcp_tool(name) if SEPARATOR in name else _real(name))
    return _real(name)


def _real(name: str) -> Tool:
    if name in BUILT_IN:
        return BUILT_IN[name]
    if SEPARATOR in name:
        return tools.find(name)
    if entry := plugins.installed().get(name):
        return plugins.load(entry)
    raise _unknown(name, [*BUILT_IN, *plugins.installed()])


def expand(names: Iterable[str]) -> tuple[str, ...]:
    """The names, with each `server__*` replaced by all that the server offers."""
    expanded: list[str] = []
    for name in names:
        is_wildcard = name.endswith(f"{SEPARATOR}*")
        expanded += _offered_with(name) if is_wildcard else [name]
    return tuple(dict.fromkeys(expanded))


def specs(names: Iterable[str]) -> tuple[JsonObject, ...]:
    """What a model is told of each tool."""
    return tuple(
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        for tool in map(get, expand(names))
    )


def known_parameters(name: str) -> JsonObject | None:
    """Give the workflow loader a tool's schema, if it can be had without starting anything."""
    if SEPARATOR in name:
        tools.server_of(name[:LONGEST_NAME])
        return None
    return get(name).parameters


def _offered_with(wildcard: str) -> list[str]:
    server, config = tools.server_of(wildcard)
    return stand_ins.world.offered_by(server) if stand_ins.world else sorted(tools.offered_by(server, config))


def _unknown(name: str, known: Iterable[str]) -> UnknownTool:
    return UnknownTool(f"There is no tool {name!r} ({suggest(name, known) or 'its server offers none'}).")
