from typing import Literal
from uuid import UUID

from events_app.common.values import JsonObject, Value
from events_app.payloads.base import Payload

ContextMode = Literal["persistent", "fresh"]
Basis = Literal["delta", "cumulative"]


class Planning(Value):
    """A planning folder. `keeper` is the session that had it first, whose tree `session.json` shows."""

    slug: str
    folder: str
    keeper: UUID


class CheckpointOption(Value):
    """One of the answers to a checkpoint."""

    id: str
    label: str
    description: str | None = None
    # As the workflow wrote it: `setVariable`, `transitionTo`, `skipActivities`.
    effect: JsonObject | None = None


class Checkpoint(Value):
    """A question as it was asked. One that the agent made up is not `declared`."""

    id: str
    message: str
    options: tuple[CheckpointOption, ...]
    declared: bool = True
    blocking: bool = True
    default_option: str | None = None
    auto_advance_ms: int | None = None
    condition: JsonObject | None = None


class StepReport(Value):
    """What the agent says that a step gave."""

    step_id: str
    output: str


class OutcomeReport(Value):
    """How the agent says that an activity ended."""

    activity_id: str
    outcome: str
    transition_condition: str | None = None


class ArtifactReport(Value):
    """Something that the agent says it made."""

    id: str
    name: str
    path: str | None = None


class GuidedOpened(Payload, name="guided.opened"):
    """A guided session got its index and its first variables. `slug` is reserved for a top-level one."""

    index: str
    workflow_title: str
    workflow_version: str
    agent_id: str
    variables: JsonObject
    context_mode: ContextMode | None = None
    repo: str | None = None
    slug: str | None = None
    slug_was_chosen: bool = False
    planning: Planning | None = None


class GuidedResumed(Payload, name="guided.resumed"):
    """An agent took the session up again, on the version named here."""

    agent_id: str
    workflow_hash: str
    workflow_version: str
    variables: JsonObject = {}
    context_mode: ContextMode | None = None


class RepoBound(Payload, name="guided.repo_bound"):
    """The session learned which repository it is about."""

    repo: str


class PlanningBound(Payload, name="guided.planning_bound"):
    """A `meta` session got its planning folder."""

    planning: Planning


class ChildAttached(Payload, name="guided.child_attached"):
    """The session dispatched a child, or took up one that another session dispatched."""

    child_id: UUID
    index: str
    workflow_id: str


class ChildReturned(Payload, name="guided.child_returned"):
    """A child of the session completed."""

    child_id: UUID
    index: str


class ActivityEntered(Payload, name="guided.activity_entered"):
    """The agent moved to an activity, and reported on the one that it left."""

    activity: str
    # False when it enters the same activity anew with a checkpoint still to be answered.
    completes_previous: bool = True
    agent_id: str | None = None
    condition: str | None = None
    variables: JsonObject = {}
    steps: tuple[StepReport, ...] = ()
    outcomes: tuple[OutcomeReport, ...] = ()
    artifacts: tuple[ArtifactReport, ...] = ()
    progress_published: bool | None = None
    # Of the call's arguments, to tell a retry from a second visit.
    request_digest: str = ""


class ContentDelivered(Payload, name="guided.content_delivered"):
    """An agent was served part of the workflow. `hashes` name the content that was new to it."""

    kind: Literal["workflow", "activity", "technique", "resource"]
    name: str
    agent_id: str
    chars: int
    step_id: str | None = None
    hashes: tuple[str, ...] = ()


class CheckpointRaised(Payload, name="guided.checkpoint_raised"):
    """The agent stopped at a checkpoint, which the request `approval_id` puts to a person."""

    checkpoint_id: str
    checkpoint: Checkpoint
    approval_id: UUID
    needs_approver: bool


class CheckpointDismissed(Payload, name="guided.checkpoint_dismissed"):
    """The agent said that the open checkpoint's condition does not hold."""

    checkpoint_id: str


class CheckpointReplayed(Payload, name="guided.checkpoint_replayed"):
    """The agent raised a checkpoint that was answered in this visit, and was given that answer."""

    checkpoint_id: str
    option: str


class AnswerCollected(Payload, name="guided.answer_collected"):
    """The agent was told the answer that a person gave in the inbox."""

    checkpoint_id: str


class UsageRecorded(Payload, name="guided.usage_recorded"):
    """What the agent says that an activity cost."""

    activity: str
    usage: JsonObject
    basis: Basis | None = None
    agent_id: str | None = None


class CallTraced(Payload, name="guided.call_traced"):
    """One MCP call on the session, whether it worked or not."""

    tool: str
    ms: int
    agent_id: str | None = None
    error: str | None = None
    warnings: tuple[str, ...] = ()
