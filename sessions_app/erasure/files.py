"""The files that hold a session's content: those that Correx removes, and those that it can only name."""

import hashlib
import os
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path

from django.conf import settings

from events_app.envelope import Event
from events_app.payloads.guided import Planning
from events_app.payloads.sessions import SessionStarted
from events_app.payloads.tools import BranchPushed, ToolCompleted
from events_app.payloads.workspaces import Workspace
from sessions_app.erasure.selection import Target
from sessions_app.guided.planning import STATE_FILE
from sessions_app.tools.sandbox import journal
from sessions_app.workspaces import session_folders

# Retention gives a session's folder this prefix, and then removes it.
REMOVING = ".removing-"

# For the coarse clock by which files are stamped, and the moment between a result and its commit.
_LEEWAY = timedelta(seconds=5)


@dataclass
class Files:
    doomed: set[Path] = field(default_factory=set)
    # Sentences, each once and in the order in which they were found.
    left: dict[str, None] = field(default_factory=dict)

    def add_folders(self, target: Target) -> None:
        for stream_id in target.streams if target.is_session else ():
            own = session_folders() / str(stream_id)
            self._doom(own.with_name(REMOVING + own.name), journal.kept_for(own))
            # Version 0.1.0 listed there the folders that it had mounted on.
            self._doom(own, _data_dir() / "placeholders" / hashlib.sha256(os.fsencode(own)).hexdigest())
        for planning in target.planning:
            self._add_planning(planning)

    def notice(self, event: Event) -> None:
        match event.payload:
            case SessionStarted(workspace=workspace, kind="hosted"):
                self._add_workspace(workspace)
            case BranchPushed(remote=remote, branch=branch):
                self.left[f"The branch {branch}, which was pushed to the remote {remote}."] = None
            case ToolCompleted(result={"undone": str(undone)}, receipt=receipt) if receipt:
                began = event.at - timedelta(milliseconds=receipt.duration_ms)
                self._add_set_aside(undone, began - _LEEWAY, event.at + _LEEWAY)

    def unattributed(self) -> list[str]:
        if self._set_aside.keys() - self.doomed:
            return [f"The rest of {_data_dir() / 'set-aside'}, which no erased call is known to have made."]
        return []

    def _add_workspace(self, workspace: Workspace) -> None:
        folder = Path(workspace.path)
        if workspace.name and not workspace.branch:
            # The sandbox's copies of its git history may hold the session's commits. They are made again.
            self._doom(journal.kept_for(folder))
            self.left[
                f"The workspace {workspace.name} ({folder}), with whatever the session wrote there."
            ] = None
        elif folder.parent != session_folders() and os.path.lexists(folder):
            self.left[f"The folder {folder}, which is outside this installation's data folder."] = None

    def _add_planning(self, planning: Planning) -> None:
        folder = Path(planning.folder)
        if folder.parent.resolve() == _data_dir() / "planning":
            self._doom(_data_dir() / "planning" / folder.name)
        elif folder.is_dir() and not folder.is_symlink():
            self._doom(folder.resolve() / STATE_FILE)
            self.left[f"The planning folder {folder}, with whatever the agent wrote there."] = None

    def _add_set_aside(self, undone: str, since: datetime, until: datetime) -> None:
        """Version 0.1.0 recorded only which paths it set aside, so those and the time find their folder."""
        for folder, at in self._set_aside.items():
            if since <= at <= until and all(entry.name in undone for entry in folder.iterdir()):
                self._doom(folder)

    def _doom(self, *paths: Path) -> None:
        self.doomed.update(path for path in paths if os.path.lexists(path))

    @cached_property
    def _set_aside(self) -> dict[Path, datetime]:
        folders = (folder for folder in _data_dir().glob("set-aside/*") if folder.is_dir())
        return {folder: datetime.fromtimestamp(folder.stat().st_mtime, UTC) for folder in folders}


def _data_dir() -> Path:
    return Path(settings.CORREX_DATA_DIR).resolve()
