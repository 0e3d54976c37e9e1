"""Sessions as callers are shown them, over REST and the sockets."""

from datetime import datetime
from typing import Literal
from uuid import UUID

from pydantic import Field

from events_app.common.actors import Actor
from events_app.common.values import JsonObject, Value
from events_app.payloads.attribution import Attribution
from events_app.payloads.inference import Task
from events_app.payloads.sessions import Failure
from sessions_app.models import Status


class SessionUsage(Value):
    """What the session's own model calls used. Each child reports its own."""

    turns: int
    input_tokens: int
    output_tokens: int
    total_tokens: int
    cost: float = Field(description="US dollars, for the calls that have a known price.")
    estimated_calls: int = Field(description="Calls whose usage the provider did not report.")
    unpriced_calls: int = Field(description="Calls with no known price, which `cost` leaves out.")


class SessionSummary(Value):
    id: UUID
    kind: str = Field(description="`hosted` or `guided`.")
    workflow_id: str
    workflow_hash: str = Field(description="The version that the session is pinned to.")
    status: Status
    stage: str | None
    waiting_for: str | None = Field(
        description="`approval`, `children`, `retry`, `signal`, `timer` or `pause`. "
        "A queued session may wait for `tools` or `provider:NAME`."
    )
    workspace_path: str
    starter: Actor
    teams: tuple[str, ...] = Field(description="It is kept to those who are in all of these groups.")
    parent_id: UUID | None
    root_id: UUID
    forked_from: UUID | None = Field(None, description="The source, if it is a fork.")
    started_at: datetime
    finished_at: datetime | None
    erased_at: datetime | None = Field(description="When its content was erased, if it was.")
    usage: SessionUsage
    failure: Failure | None


class Ticket(Value):
    """Something that failed while the session went on."""

    event_id: int
    stage: str
    failure: Failure


class ForkReply(Value):
    """Where a fork came from, and what it reuses. Until it has got that far, this is what it plans to."""

    source_id: UUID
    stage: str | None = Field(description="The stage that was asked to run again.")
    works_in: Literal["copy", "same_workspace"] = Field(
        description="A copy of the source's own folder, or the same named workspace."
    )
    reused: tuple[str, ...] = Field(description="The stages whose outputs are the source's, in order.")
    stopped_at: str | None = Field(description="Where reuse stops early, if it does.")
    stopped_because: str | None


class SessionReply(SessionSummary):
    inputs: JsonObject
    outputs: dict[str, JsonObject] = Field(description="Each stage's latest output, by stage id.")
    tasks: tuple[Task, ...] = Field(description="The agent's latest task list.")
    tickets: tuple[Ticket, ...]
    fork: ForkReply | None = None
    session_index: str | None = Field(None, description="What agents call a guided session.")


class LayerCount(Value):
    attribution: Attribution
    count: int
    workflows: dict[str, int]
    reasons: dict[str, int]


class EventReply(Value):
    """An event of the log. The sockets send the same JSON."""

    id: int = Field(description="Its place in the whole log, and the cursor for `after` and `lastEventId`.")
    session_id: UUID
    sequence: int = Field(description="Its place in its session, from 1.")
    type: str
    at: datetime
    actor: Actor
    causation_id: int | None
    correlation_id: UUID = Field(description="The root session.")
    payload: JsonObject = Field(
        description="Its shape depends on `type`. Large content is put back in place."
    )
    erased: bool = Field(
        description="If so, `payload` is empty, and a later `content.erased` event says why."
    )
    artifacts: list[str] = Field(description="The SHA-256 of each piece of large content in the payload.")
    hash: str
    known: bool = Field(description="False for a type that a newer release wrote.")


class EventPage(Value):
    results: list[EventReply]
    next: str | None
