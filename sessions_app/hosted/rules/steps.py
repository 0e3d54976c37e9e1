"""What `decide` can ask the loop to do."""

from dataclasses import dataclass, field
from datetime import datetime
from uuid import UUID

from events_app.common.values import JsonObject
from events_app.payloads import Payload
from events_app.payloads.approvals import ApprovalKind, Terms
from events_app.payloads.sessions import Failure, WaitingFor
from sessions_app.hosted.rules.state import Call


@dataclass(frozen=True)
class Record:
    """Events that follow from the state alone. They share the next commit, unless `commit` is set."""

    payloads: tuple[Payload, ...]
    commit: bool = False


@dataclass(frozen=True)
class AskPeople:
    kind: ApprovalKind
    terms: Terms
    call_id: str | None = None
    replaces: UUID | None = None


@dataclass(frozen=True)
class GateCall:
    """Judge a call, and run it if it is allowed. If it must wait, ask about those `behind` it as well."""

    call: Call
    behind: tuple[Call, ...] = ()


@dataclass(frozen=True)
class CheckOut:
    """Make the worktree that the session was stored without."""


@dataclass(frozen=True)
class TakeTurn:
    pass


@dataclass(frozen=True)
class AnswerQuestion:
    pass


@dataclass(frozen=True)
class AbandonModelCall:
    """The worker that made the open model call is gone."""


@dataclass(frozen=True)
class StartChildren:
    indexes: tuple[int, ...]


@dataclass(frozen=True)
class Wait:
    waiting_for: WaitingFor
    until: datetime | None = None


@dataclass(frozen=True)
class End:
    """The session completes, or fails if there is a `failure`, after the events `first`."""

    failure: Failure | None = None
    first: tuple[Payload, ...] = ()
    # What the stage has to show for itself, should `on_error` catch the failure.
    output: JsonObject = field(default_factory=dict)
    stage: str | None = None


Step = (
    Record
    | CheckOut
    | AskPeople
    | GateCall
    | TakeTurn
    | AnswerQuestion
    | AbandonModelCall
    | StartChildren
    | Wait
    | End
)


def record(*payloads: Payload) -> Record:
    return Record(payloads)


def fail(reason: str, message: str, *first: Payload) -> End:
    return End(Failure.of(reason, message), first)
