"""Where a fork works: in a copy of its source's own folder, or in the same named workspace."""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import UUID

from events_app.payloads.workspaces import Workspace
from sessions_app import workspaces
from sessions_app.erasure import unborn
from sessions_app.tools.base import WorkspaceUnavailable
from sessions_app.tools.sandbox import journal, processes


def is_own(workspace: Workspace) -> bool:
    return workspace.name is None or workspace.branch is not None


def prepare(source: Workspace, fork_id: UUID) -> Workspace:
    if source.awaits_checkout:
        return workspaces.check_out(source, fork_id)
    workspaces.require_usable(source)
    if is_own(source):
        copy = workspaces.session_folders() / str(fork_id)
        _copy(Path(source.path), copy, unborn.draft_of(fork_id))
        return source.model_copy(update={"path": str(copy)})
    name = source.name or ""
    if str(workspaces.locate(name)) != source.path or workspaces.WORKSPACES.current()[name].worktree:
        raise WorkspaceUnavailable(
            f"The workspace {name!r} no longer means working in {source.path}, where the source's outputs "
            "were made. Start the workflow again instead."
        )
    return source


def _copy(source: Path, copy: Path, drafts: Path) -> None:
    """Build it aside and rename it, so that neither a crash nor a racing retry leaves half a copy."""
    try:
        with TemporaryDirectory(dir=drafts) as scratch:
            draft = Path(scratch, "copy")
            # Unlike `copytree`, this keeps pipes, holes and hard links, and shares blocks where the disk can.
            command = [processes.system_program("cp") or "cp", "--archive", "--reflink=auto"]
            with journal.exclusively(source):
                copied = subprocess.run(
                    [*command, source, draft], capture_output=True, text=True, errors="replace"
                )
            if copied.returncode:
                raise WorkspaceUnavailable(f"Cannot copy the folder {source}: {copied.stderr.strip()[:500]}")
            try:
                draft.rename(copy)
            except OSError:
                if not copy.is_dir():
                    raise
    except OSError as error:
        raise WorkspaceUnavailable(f"Cannot copy the folder {source}: {error.strerror}.") from error
