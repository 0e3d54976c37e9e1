"""All that the log says about a session, in the form that deciding needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal
from uuid import UUID

from events_app.common.values import JsonObject
from events_app.payloads.approvals import ApprovalKind, ApprovalResolved, Outcome, Terms
from events_app.payloads.calls import Assessment, RequestedCall
from events_app.payloads.chat import MessageReceived
from events_app.payloads.forks import Visit
from events_app.payloads.inference import InferenceFailed, InferenceStarted, Task
from events_app.payloads.sessions import Budget, ChildFinished, Failure, SessionStarted, SessionSuspended
from events_app.payloads.signals import SignalReceived
from events_app.payloads.stages import StageStarted
from events_app.payloads.tools import ToolStarted
from sessions_app.hosted.context.journal import Journal, Thought
from sessions_app.hosted.rules.changed_files import ChangedFiles

ENDED = ("completed", "failed", "cancelled")


@dataclass(frozen=True)
class Request:
    """A request to people. It is pending until it has a `resolution`."""

    approval_id: UUID
    kind: ApprovalKind
    terms: Terms
    resolution: ApprovalResolved | None = None

    @property
    def status(self) -> Outcome | Literal["pending"]:
        return self.resolution.status if self.resolution else "pending"


@dataclass(frozen=True)
class Call:
    requested: RequestedCall
    # As an approver edited them, if one did.
    arguments: JsonObject
    not_before: datetime | None = None
    assessment: Assessment | None = None
    request: Request | None = None
    # The latest attempt to run it.
    started: ToolStarted | None = None
    is_running: bool = False
    # That attempt has no result, and nobody has yet said what to do about it.
    is_interrupted: bool = False
    outcome: JsonObject | Failure | None = None

    @classmethod
    def of(cls, requested: RequestedCall, not_before: datetime | None = None) -> "Call":
        return cls(requested, requested.arguments, not_before)

    @property
    def id(self) -> str:
        return self.requested.call_id

    @property
    def tool(self) -> str:
        return self.requested.tool


@dataclass(frozen=True)
class Counted:
    """A provider's own count of a turn's input. Until a compaction, each later turn must count more."""

    tokens: int
    head: str
    entries: int
    reasoning_tokens: int


@dataclass(frozen=True)
class Agent:
    journal: Journal = field(default_factory=Journal)
    repo_map: str = ""
    # The task list as of the stage's start or the last compaction. Later changes are in the history.
    tasks: tuple[Task, ...] = ()
    turns: int = 0
    # The tools that its latest turn was offered, which are all that it may call.
    offered: tuple[str, ...] = ()
    # One of its results was cut, so it is offered `read_output` as well.
    has_cut_output: bool = False
    # What the model wrote beside the stage's open calls. None if they are not the model's.
    remark: str | None = None
    thought: Thought | None = None
    # Its latest reply, if that had no calls and has not been refused.
    answer: str | None = None
    refusals: int = 0
    refusal_reasons: tuple[str, ...] = ()
    # How often each call has failed since anything last changed.
    repeats: Mapping[str, int] = field(default_factory=dict)
    # Since the last call that worked.
    failed_attempts: tuple[InferenceFailed, ...] = ()
    # When each provider that failed may next be tried.
    not_before: Mapping[str, datetime] = field(default_factory=dict)
    # The size of the request that each provider last refused as too long.
    overflowed_at: Mapping[str, int] = field(default_factory=dict)
    # The latest count by each provider and model.
    counted: Mapping[tuple[str, str], Counted] = field(default_factory=dict)
    must_compact: bool = False
    latest_summary: str = ""


@dataclass(frozen=True)
class Child:
    child_id: UUID
    finished: ChildFinished | None = None


@dataclass(frozen=True)
class StageRun:
    """One visit to a stage."""

    started: StageStarted
    calls: tuple[Call, ...] = ()
    retries: int = 0
    request: Request | None = None
    agent: Agent = field(default_factory=Agent)
    children: Mapping[int, Child] = field(default_factory=dict)

    @property
    def open_calls(self) -> list[Call]:
        return [call for call in self.calls if call.outcome is None]

    @property
    def live_children(self) -> list[Child]:
        return [child for child in self.children.values() if not child.finished]


@dataclass(frozen=True)
class SessionState:
    session_id: UUID | None = None
    started: SessionStarted | None = None
    status: str = "queued"
    # The stage that is running or, between stages, the one that ran last.
    stage: str | None = None
    run: StageRun | None = None
    # None until the first stage has completed.
    next_stage: str | None = None
    # The last stage gave its output, and choosing the next one failed.
    is_unrouted: bool = False
    # The latest call that ran in the unfinished stage, and whether a resume is about to make it again.
    last_started: ToolStarted | None = None
    repeats_last_call: bool = False
    # In a `tool` stage, the id that its call had at first. A retry or a resume gives it a new one.
    first_call_id: str | None = None
    changed_files: ChangedFiles = field(default_factory=ChangedFiles)
    visits: Mapping[str, int] = field(default_factory=dict)
    outputs: JsonObject = field(default_factory=dict)
    budgets: tuple[Budget, ...] = ()
    hosts: frozenset[str] = frozenset()
    tasks: tuple[Task, ...] = ()
    calls_requested: int = 0
    # Tool and model calls are numbered together. `open_intent` is the one that has no result yet.
    intents: int = 0
    open_intent: int | None = None
    model_call: InferenceStarted | None = None
    steering: tuple[MessageReceived, ...] = ()
    questions: tuple[MessageReceived, ...] = ()
    # Those that no `wait` stage has taken yet, oldest first.
    signals: tuple[SignalReceived, ...] = ()
    # The providers that failed to answer the oldest question.
    answer_failures: tuple[InferenceFailed, ...] = ()
    # A failure that becomes a ticket if the session goes on.
    setback: Failure | None = None
    tickets: tuple[Failure, ...] = ()
    failure: Failure | None = None
    suspended: SessionSuspended | None = None
    unknown_type: str | None = None
    # Set if its calls may have been made before: it is a fork, or could be forked before it was resumed.
    lineage_id: UUID | None = None
    # In a fork: the visits that it has yet to reuse, why it cannot after all, and its source's branch.
    reusable: tuple[Visit, ...] = ()
    reuse_obstacle: str = ""
    inherited_branch: str | None = None

    @property
    def origin(self) -> SessionStarted:
        assert self.started is not None
        return self.started

    @property
    def current(self) -> StageRun:
        assert self.run is not None
        return self.run

    @property
    def stage_at_hand(self) -> str | None:
        """The stage that is running or is to be entered next. None stands for the workflow's first."""
        return self.run.started.stage if self.run else self.next_stage

    @property
    def has_ended(self) -> bool:
        return self.status in ENDED

    @property
    def branch(self) -> str:
        return self.origin.workspace.branch or self.inherited_branch or f"correx/{self.session_id}"

    @property
    def root_id(self) -> UUID | None:
        ancestry = self.origin.ancestry
        return ancestry[0].session_id if ancestry else self.session_id

    @property
    def scope(self) -> JsonObject:
        """What conditions and templates see."""
        workspace = self.origin.workspace
        session = {
            "id": str(self.session_id),
            "branch": self.branch,
            "base": workspace.base,
            "worktree": workspace.branch is not None,
            **self.changed_files.in_scope,
        }
        return {"inputs": self.origin.inputs, "stages": self.outputs, "session": session}

    @property
    def deadline(self) -> datetime | None:
        return min((budget.deadline for budget in self.budgets if budget.deadline), default=None)

    @property
    def pending_requests(self) -> list[Request]:
        requests = [self.run.request, *(call.request for call in self.run.calls)] if self.run else []
        return [request for request in requests if request and request.resolution is None]

    def as_json(self) -> JsonObject:
        return {
            "workflow_id": self.origin.workflow_id,
            "workflow_hash": self.origin.workflow_hash,
            "status": self.status,
            "stage": self.stage,
            "workspace_path": self.origin.workspace.path,
            "inputs": self.origin.inputs,
            "outputs": self.outputs,
            "visits": dict(self.visits),
            "tasks": [task.model_dump() for task in self.tasks],
            "allowed_hosts": sorted(self.hosts),
            "pending_approvals": [str(request.approval_id) for request in self.pending_requests],
            "tickets": [ticket.model_dump(mode="json") for ticket in self.tickets],
            "failure": self.failure and self.failure.model_dump(mode="json"),
        }
