from datetime import datetime
from typing import Literal
from uuid import UUID

from events_app.common.actors import Actor
from events_app.common.values import JsonObject, Value
from events_app.payloads.attribution import Attribution, attribute
from events_app.payloads.base import Payload
from events_app.payloads.workspaces import Workspace

WaitingFor = Literal["approval", "children", "retry", "pause", "signal", "timer"]


class Ancestor(Value):
    """A session above this one: its parent, or one further up."""

    session_id: UUID
    workflow_id: str


class Budget(Value):
    """Limits on what the session `owner` and all its descendants spend together."""

    owner: UUID
    tokens: int | None = None
    cost: float | None = None
    turns: int | None = None
    deadline: datetime | None = None


class Failure(Value):
    """What went wrong. `reason` is a stable code, and `attribution` says whose fault it was."""

    reason: str
    message: str = ""
    attribution: Attribution = Attribution.UNKNOWN

    @classmethod
    def of(cls, reason: str, message: str) -> "Failure":
        return cls(reason=reason, message=message, attribution=attribute(reason))

    def classified(self) -> "Failure":
        """Add the attribution that an event stored without one would be given today."""
        return Failure.of(self.reason, self.message) if self.attribution is Attribution.UNKNOWN else self


class SessionStarted(Payload, name="session.started"):
    """A session began, pinned to one version of its workflow."""

    kind: Literal["hosted", "guided", "governed"] = "hosted"
    workflow_id: str
    workflow_hash: str
    # The pinned version of each workflow that this session's descendants may run.
    child_versions: dict[str, str] = {}
    inputs: JsonObject = {}
    workspace: Workspace
    hosts: tuple[str, ...] = ()
    starter: Actor
    # Only someone who is in all of these sees it. It also has those of its parent and of `history_from`.
    teams: tuple[str, ...] = ()
    # From the root down to the parent.
    ancestry: tuple[Ancestor, ...] = ()
    budgets: tuple[Budget, ...] = ()
    # Of the request that started it, to tell a retry from another use of the same id.
    request_digest: str = ""
    # Whether a command that exits with an error fails its stage. It did not in 0.1.0.
    checks_exit_codes: bool = False
    # On a root: the earlier root sessions whose calls count as its own, for `after` and session totals.
    history_from: tuple[UUID, ...] = ()
    # Shared by the governed sessions that one person's agent calls by one name.
    governed_run: UUID | None = None
    # In a fork and its descendants: the first source of all, and who started each source.
    lineage_id: UUID | None = None
    earlier_starters: tuple[Actor, ...] = ()
    # The W3C header of the request that started it, which makes the caller's span the parent of its trace.
    traceparent: str = ""


class SessionSuspended(Payload, name="session.suspended"):
    """Nothing can be done until another event arrives, or `until`."""

    waiting_for: WaitingFor
    until: datetime | None = None


class SessionQueued(Payload, name="session.queued"):
    """The next call waits its turn under a `concurrency` limit. `queue` is `tools` or `provider:NAME`."""

    queue: str


class SessionCompleted(Payload, name="session.completed"):
    """The last stage finished."""


class SessionFailed(Payload, name="session.failed"):
    """The session stopped on a failure. It can be resumed."""

    failure: Failure
    # The stage that failed, which may not have begun.
    stage: str | None = None


class SessionCancelled(Payload, name="session.cancelled"):
    """Someone stopped the session, or its parent ended."""


class SessionResumed(Payload, name="session.resumed"):
    """A failed session, or a cancelled child of one, goes on where it stopped, with its own budget anew."""

    budgets: tuple[Budget, ...] = ()
    # Whether its cancelled children go on too. In 0.1.0 new ones took their place.
    keeps_children: bool = False


class FailureTicketOpened(Payload, name="failure.ticket_opened"):
    """Something failed, and the session went on."""

    stage: str
    failure: Failure


class ChildStarted(Payload, name="child.started"):
    """A `workflow` stage started the child for its item number `index`."""

    child_id: UUID
    index: int


class ChildFinished(Payload, name="child.finished"):
    """A child session ended."""

    child_id: UUID
    status: Literal["completed", "failed", "cancelled"]
    outputs: JsonObject = {}
    failure: Failure | None = None
    # Whether the child failed on a budget that it shares with its parent, and not on its own.
    spent_shared_budget: bool = False
