"""Lets `correx test` take the place of the models, the tools and the workspace. No server can do so."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from events_app.payloads.workspaces import Workspace

if TYPE_CHECKING:
    from sessions_app.inference.base import Provider
    from sessions_app.inference.config import ProviderConfig
    from sessions_app.tools.base import Tool


class World(Protocol):
    has_sandbox: bool
    # The hosts of each credential that is taken to exist although the config lacks it.
    credentials: dict[str, tuple[str, ...]]

    def workspace(self, name: str | None, folder: Path) -> Workspace: ...

    def provider(self, name: str, config: "ProviderConfig | None") -> "Provider": ...

    def tool(self, real: "Tool") -> "Tool": ...

    def mcp_tool(self, name: str) -> "Tool": ...

    def offered_by(self, server: str) -> list[str]: ...


world: World | None = None


@contextmanager
def using(scripted: World) -> Iterator[None]:
    global world
    world = scripted
    try:
        yield
    finally:
        world = None
