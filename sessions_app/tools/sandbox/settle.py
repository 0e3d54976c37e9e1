"""Bringing what a command did in its view into the workspace, or saying why not."""

import os
import stat
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from events_app.common import storage
from sessions_app.tools.base import ToolError, ToolUnavailable
from sessions_app.tools.files import paths
from sessions_app.tools.files.changes import Changes
from sessions_app.tools.sandbox import hidden_in_git, journal, plan
from sessions_app.tools.sandbox.limits import OutOfRoom
from sessions_app.tools.sandbox.plan import Change
from sessions_app.tools.sandbox.views import View

MOST_NAMED = 20


class Conflict(ToolError):
    code = "workspace_conflict"
    # Only other commands were in the way, and no person or file tool.
    is_with_commands = False


@dataclass(frozen=True)
class Settled:
    changes: Changes
    undone: str = ""


def require_nothing_exposed(view: View) -> None:
    if exposed := view.exposed():
        raise ToolUnavailable(
            f"The policy forbids reading {_named(exposed)}, which appeared while the command ran. So its "
            "output is withheld, and none of its changes were kept. Call it again."
        )


def settle(view: View, guarded: Sequence[str]) -> Settled:
    """`guarded` has the patterns of the paths that must stay as they are."""
    try:
        edits = [e for e in view.edits() if not view.history.must_stay(e.path, is_removal=e.status is None)]
        if not edits:
            return Settled(Changes())
        files = {edit.path for edit in edits if edit.status and stat.S_ISREG(edit.status.st_mode)}
        for path in files:
            view.history.require_true_pack(view.written, path)
        for index in view.indexes:
            if index.path in files:
                hidden_in_git.unmark(view.written / index.path, index, view.root)
        with journal.exclusively(view.root):
            return _apply(view, plan.make(view, edits, guarded))
    except OSError as error:
        raise ToolError(f"The command's changes could not be applied: {error}.") from error


def _apply(view: View, planned: plan.Plan) -> Settled:
    if planned.conflicts:
        conflict = Conflict(
            f"Someone else changed {_named(c.path for c in planned.conflicts)} while the command was "
            "changing it too. Their version stays, and none of the command's changes were kept."
        )
        conflict.is_with_commands = all(
            view.scratch.was_a_command(c.rival_at or 0) for c in planned.conflicts
        )
        raise conflict
    _require_possible(view, planned.permitted)
    changes, steps = plan.receipt(view, planned.permitted), plan.steps(planned.permitted)
    if steps and (missed := view.scratch.apply(view.root, steps, by_copying=view.is_copy)):
        error = ToolError(f"The command's changes were applied, except to {_named(missed)}.")
        error.changed = tuple(change for change in changes.paths if change.path not in missed)
        error.changes_complete = changes.complete
        raise error
    if not planned.refused:
        return Settled(changes)
    undone = (
        f"The policy guards these paths, so they are unchanged: {_named(c.path for c in planned.refused)}."
    )
    if planned.is_abandoned:
        undone += " The command's other changes were dropped too, as they may have depended on these."
    return Settled(changes, undone)


def _require_possible(view: View, changes: Sequence[Change]) -> None:
    """Refuse at the start what would stop halfway."""
    touched = {change.path.rpartition("/")[0] for change in changes if not change.is_touch}
    touched |= {c.path for c in changes if c.before and c.after and not c.is_link and not c.is_touch}
    if locked := sorted(path or "." for path in touched if _is_closed(f"{view.root}/{path}")):
        raise ToolError(
            f"The server's user may not write to {_named(locked)}, so the command's changes were dropped."
        )
    if view.is_copy or view.root.stat().st_dev != view.written.stat().st_dev:
        needed = sum(
            change.after.st_blocks * 512 for change in changes if change.after and not change.is_touch
        )
        if needed > storage.free(view.root):
            raise OutOfRoom("The workspace's disk has no room for the command's changes, so none were kept.")


def _is_closed(path: str) -> bool:
    """Whether it is there, belongs to someone else, and cannot be written."""
    return os.path.lexists(path) and os.lstat(path).st_uid != os.geteuid() and not os.access(path, os.W_OK)


def _named(names: Iterable[str]) -> str:
    shown = sorted({paths.shown(name)[:200] for name in names})
    more = f" and {len(shown) - MOST_NAMED:,} more" if len(shown) > MOST_NAMED else ""
    return ", ".join(shown[:MOST_NAMED]) + more
