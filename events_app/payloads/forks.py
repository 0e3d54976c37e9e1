from typing import Literal
from uuid import UUID

from events_app.common.values import JsonObject, Value
from events_app.payloads.approvals import Outcome
from events_app.payloads.base import Payload
from events_app.payloads.sessions import Failure

WORKS_IN = {"copy": "a copy of the source's folder", "same_workspace": "the same workspace as the source"}


class Visit(Value):
    """What one visit to a stage gave in the source."""

    stage: str
    number: int
    # Of its `stage.started`, in the source's stream.
    sequence: int
    output: JsonObject = {}
    # The key of the route that it left by, if that was not `next`.
    detour: str | None = None
    failure: Failure | None = None
    # How the request of an `approval` stage was settled. The fork asks again, and compares.
    answer: Outcome | None = None
    # Why it cannot be reused, if it cannot. It is then the last visit, and has no output.
    obstacle: str = ""


class SessionForked(Payload, name="session.forked"):
    """Where a fork came from, with its own copy of all that it may reuse. It follows `session.started`."""

    source_id: UUID
    # The stage that was asked to run again, if one was.
    stage: str | None = None
    visits: tuple[Visit, ...] = ()
    # Whether it works in a copy of the source's own folder, or in the same named workspace.
    works_in: Literal["copy", "same_workspace"]
    # The source's `session.branch` and `session.changes`, which describe that folder.
    branch: str
    changes: tuple[JsonObject, ...] = ()
    changes_complete: bool = True


class ReuseStopped(Payload, name="fork.reuse_stopped"):
    """A fork stopped reusing its source's outputs early, and runs on from `stage`."""

    stage: str
    reason: str
