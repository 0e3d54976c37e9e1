from events_app.common.values import Value
from events_app.payloads.base import Payload


class Workspace(Value):
    """The folder that a session's tools work in. `name` is None for a new empty folder."""

    path: str
    name: str | None = None
    # In a git repository: the commit that the session began at.
    base: str | None = None
    # In a worktree of the session's own: its branch, and the folder of git objects that it borrows.
    branch: str | None = None
    borrowed_objects: str | None = None
    # The remote that `base` was fetched from when the session began.
    fetched_from: str | None = None
    # Whether the worktree is yet to be made, by the session itself.
    awaits_checkout: bool = False


class WorkspaceCheckedOut(Payload, name="workspace.checked_out"):
    """A session that was stored without waiting for its worktree now has it."""

    workspace: Workspace


class HostAllowed(Payload, name="egress.host_allowed"):
    """An approved call added a host to its session's allow-list."""

    host: str
