"""The folder that a session works in."""

import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Self
from uuid import UUID

from django.conf import settings
from pydantic import Field, StrictBool, model_validator

from events_app import audiences
from events_app.common.actors import GroupName, Principal
from events_app.common.config.faults import suggest
from events_app.common.config.sections import ConfigSection
from events_app.common.config.toml import AbsolutePath, Table
from events_app.common.errors import CorrexError
from events_app.payloads.calls import Tier
from events_app.payloads.workspaces import Workspace
from events_app.store import sql
from sessions_app import stand_ins
from sessions_app.tools.base import ToolError, WorkspaceUnavailable
from sessions_app.tools.files import worktrees
from sessions_app.tools.network.credentials import CredentialName

_ANY_CALL_IN_FAMILY = """
    SELECT 1 FROM sessions JOIN actions ON actions.session_id = sessions.id
    WHERE sessions.root_id = %s AND actions.tier != %s LIMIT 1
"""


class UnknownWorkspace(CorrexError):
    code = "unknown_workspace"


class WorkspaceSettings(Table):
    """A folder that sessions may work in."""

    path: AbsolutePath
    """The folder."""
    team: GroupName | None = None
    """Only this group starts sessions here, and sees them."""
    worktree: StrictBool = False
    """Whether each session gets a checkout and a branch of its own."""
    base: Annotated[str, Field(pattern=r"^[^-\s\x00][^\s\x00]*$")] = "HEAD"
    """The revision that each checkout is made from."""
    fetch: StrictBool = False
    """Whether `base` is taken from the remote, as it is when the session starts."""
    credential: CredentialName | None = None
    """What a push or a fetch signs in with, at a remote that is among the credential's hosts."""

    @model_validator(mode="after")
    def _base_needs_a_worktree(self) -> Self:
        for key in ("base", "fetch"):
            if key in self.model_fields_set and not self.worktree:
                raise ValueError(f"`{key}` applies only with `worktree = true`")
        return self


WORKSPACES = ConfigSection("workspaces", dict[str, WorkspaceSettings])


def visible(principal: Principal) -> dict[str, WorkspaceSettings]:
    return {
        name: table for name, table in WORKSPACES.current().items() if audiences.sees(principal, table.team)
    }


def find(name: str, among: Mapping[str, WorkspaceSettings]) -> WorkspaceSettings:
    if name not in among:
        hint = suggest(name[:100], among) or "add [workspaces.NAME] with a `path` to config.toml"
        raise UnknownWorkspace(f"There is no workspace {name[:100]!r} ({hint}).")
    return among[name]


def prepare(name: str | None, session_id: UUID) -> Workspace:
    """Make a session's worktree, or find the one made before. An empty folder waits until it is needed."""
    own = session_folders() / str(session_id)
    if stand_ins.world:
        return stand_ins.world.workspace(name, own)
    try:
        if name is None:
            return Workspace(path=str(own))
        folder, configured = locate(name), WORKSPACES.current()[name]
        if configured.worktree:
            return worktrees.check_out(
                folder,
                configured.base,
                own,
                name=name,
                branch=branch_for(session_id),
                fetch=configured.fetch,
                credential=configured.credential,
            )
        return Workspace(path=str(folder), name=name, base=worktrees.head_of(folder))
    except WorkspaceUnavailable:
        raise
    except ToolError as error:
        raise WorkspaceUnavailable(f"Cannot make a worktree of the workspace {name!r}. {error}") from error
    except OSError as error:
        raise WorkspaceUnavailable(f"Cannot make the workspace {own}: {error.strerror}.") from error


def reserve(name: str | None, session_id: UUID) -> Workspace:
    """Like `prepare`, but a worktree, which can take minutes to make, is left to the session."""
    if name is None or not find(name, WORKSPACES.current()).worktree:
        return prepare(name, session_id)
    locate(name)
    own = session_folders() / str(session_id)
    return Workspace(path=str(own), name=name, branch=branch_for(session_id), awaits_checkout=True)


def check_out(reserved: Workspace, session_id: UUID) -> Workspace:
    configured = WORKSPACES.current().get(reserved.name or "")
    if not (configured and configured.worktree):
        raise WorkspaceUnavailable(f"The config no longer has a workspace {reserved.name!r} with `worktree`.")
    return prepare(reserved.name, session_id)


def locate(name: str) -> Path:
    """The real folder of a workspace that the config names."""
    folder = Path(os.path.realpath(find(name, WORKSPACES.current()).path))
    _check(folder)
    if folder.is_relative_to(settings.CORREX_DATA_DIR.resolve()):
        raise WorkspaceUnavailable(f"The workspace {folder} lies in Correx's data folder. Move it out.")
    return folder


def require_usable(workspace: Workspace) -> None:
    make_own(workspace)
    _check(Path(workspace.path))


def make_own(workspace: Workspace) -> None:
    """A session's own empty folder is made here, when a tool first needs it."""
    if workspace.name is not None or os.path.lexists(workspace.path):
        return
    folder = Path(workspace.path)
    if folder.parent != session_folders():
        return
    # An empty folder in the place of one that held earlier stages' files would mislead the later ones.
    # The second look is for a sibling that has made the folder, and a call, since the first.
    if sql.prepared(_ANY_CALL_IN_FAMILY, [UUID(folder.name), Tier.T0.value]) and not os.path.lexists(folder):
        raise WorkspaceUnavailable(f"The workspace {folder} is gone: [retention], or a person, removed it.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise WorkspaceUnavailable(f"Cannot make the workspace {folder}: {error.strerror}.") from error


def is_open_to_agents(path: Path) -> bool:
    """Whether some session can write there."""
    in_place = [table.path for table in WORKSPACES.current().values() if not table.worktree]
    folders = {session_folders(), *in_place, *(Path(os.path.realpath(folder)) for folder in in_place)}
    return any(place.is_relative_to(top) for place in (path, Path(os.path.realpath(path))) for top in folders)


def branch_for(session_id: UUID) -> str:
    return f"correx/{session_id}"


def session_folders() -> Path:
    return _within(settings.CORREX_DATA_DIR)


@lru_cache(maxsize=1)
def _within(data: Path) -> Path:
    return Path(data).resolve() / "workspaces"


def _check(folder: Path) -> None:
    if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises when a parent cannot be read)
        raise WorkspaceUnavailable(f"The workspace {folder} is gone, or is not a folder.")
    if os.path.realpath(folder) != str(folder):
        raise WorkspaceUnavailable(f"The workspace {folder} has been replaced by a link.")
    _keep_apart(folder, settings.CORREX_CONFIG_DIR, settings.CORREX_DATA_DIR)


# This runs twice for every call. The settings hold real paths, so its answer depends only on the names.
@lru_cache(maxsize=1024)
def _keep_apart(folder: Path, config: Path, data: Path) -> None:
    config, data = config.resolve(), data.resolve()
    for kind, own in (("config", config), ("data", data)):
        if own.is_relative_to(folder):
            raise WorkspaceUnavailable(
                f"The workspace {folder} contains Correx's {kind} folder, which an agent must not reach."
            )
    if folder.is_relative_to(config) and folder.parent != session_folders():
        raise WorkspaceUnavailable(f"The workspace {folder} lies in Correx's config folder. Move it out.")
