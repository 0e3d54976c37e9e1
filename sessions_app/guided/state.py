"""A guided session's state. It is immutable, and taking one step never costs more as the session grows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Generic, NamedTuple, TypeVar
from uuid import UUID

from events_app.common.actors import Actor
from events_app.common.values import JsonObject
from events_app.payloads.approvals import Outcome
from events_app.payloads.guided import (
    ArtifactReport,
    CallTraced,
    CheckpointRaised,
    ChildAttached,
    ContextMode,
    OutcomeReport,
    Planning,
    UsageRecorded,
)
from events_app.payloads.sessions import Ancestor

DISMISSED = "__condition_not_met__"

Item = TypeVar("Item")


class Trail(NamedTuple, Generic[Item]):
    """A list that grows without being copied: each link shares all that came before it."""

    size: int = 0
    link: "tuple[Trail[Item], Item] | None" = None

    def add(self, *items: Item) -> "Trail[Item]":
        trail = self
        for item in items:
            trail = Trail(trail.size + 1, (trail, item))
        return trail

    def items(self, start: int = 0) -> list[Item]:
        found, trail = [], self
        while trail.link and trail.size > start:
            trail, item = trail.link
            found.append(item)
        return found[::-1]


class HistoryEntry(NamedTuple):
    """A line of the protocol's history."""

    at: datetime
    type: str
    activity: str = ""
    checkpoint: str = ""
    data: JsonObject | None = None


class Span(NamedTuple):
    at: datetime
    sequence: int
    activity: str
    agent_id: str
    call: CallTraced


class Child(NamedTuple):
    at: datetime
    activity: str
    link: ChildAttached


class Usage(NamedTuple):
    at: datetime
    report: UsageRecorded


class Gate(NamedTuple):
    at: datetime
    activity: str
    raised: CheckpointRaised
    expires_at: datetime | None = None


class Answer(NamedTuple):
    """How a gate closed. With no `option` it was rejected, expired or withdrawn, and nothing is decided."""

    at: datetime
    gate: Gate
    outcome: Outcome
    option: str | None
    effect: JsonObject
    by: tuple[Actor, ...] = ()
    comment: str = ""

    @property
    def is_from_inbox(self) -> bool:
        return any(actor.kind != "agent" for actor in self.by)


class Reader(NamedTuple):
    """What one agent has been sent."""

    hashes: frozenset[str] = frozenset()
    activities: frozenset[str] = frozenset()
    chars: int = 0


@dataclass(frozen=True)
class Visit:
    """One stay in an activity. Answers count only here."""

    activity: str = ""
    answers: Mapping[str, Answer] = field(default_factory=dict)
    # Checkpoints that closed with no answer. They are owed until they get one.
    unanswered: Mapping[str, Answer] = field(default_factory=dict)
    # Pairs of step and agent.
    fetched: frozenset[tuple[str, str]] = frozenset()
    # Of the call that began it, until any work is done.
    request_digest: str | None = None
    latest: Answer | None = None
    is_latest_collected: bool = True


@dataclass(frozen=True)
class State:
    session_id: UUID
    started_at: datetime
    workflow_id: str
    workflow_hash: str
    starter: Actor
    ancestry: tuple[Ancestor, ...]
    # Of the last event, and its time.
    sequence: int
    at: datetime
    index: str = ""
    workflow_title: str = ""
    workflow_version: str = ""
    agent_id: str = ""
    context_mode: ContextMode | None = None
    repo: str | None = None
    slug: str | None = None
    slug_was_chosen: bool = False
    planning: Planning | None = None
    is_completed: bool = False
    is_cancelled: bool = False
    # The type of an event from a newer release, after which nothing more is decided here.
    unknown_type: str | None = None
    seq: int = 0
    variables: JsonObject = field(default_factory=dict)
    visit: Visit = Visit()
    visits: Mapping[str, int] = field(default_factory=dict)
    condition: str = ""
    technique: str = ""
    completed: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    outcomes: Mapping[str, OutcomeReport] = field(default_factory=dict)
    artifacts: Mapping[str, ArtifactReport] = field(default_factory=dict)
    progress: Mapping[str, bool | None] = field(default_factory=dict)
    gate: Gate | None = None
    last_gate: Gate | None = None
    # The newest answer to each checkpoint, by `<activity>-<checkpoint>`.
    responses: Mapping[str, Answer] = field(default_factory=dict)
    children: tuple[Child, ...] = ()
    readers: Mapping[str, Reader] = field(default_factory=dict)
    usage: Trail[Usage] = field(default_factory=Trail)
    history: Trail[HistoryEntry] = field(default_factory=Trail)
    trace: Trail[Span] = field(default_factory=Trail)
    # How much of the trace has gone out in tokens.
    traced_to: int = 0

    @property
    def activity(self) -> str:
        return self.visit.activity

    @property
    def status(self) -> str:
        return "aborted" if self.is_cancelled else "completed" if self.is_completed else "running"
