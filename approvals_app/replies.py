"""What callers are sent, over REST and the sockets alike."""

from datetime import datetime
from typing import Literal
from uuid import UUID

from pydantic import Field

from events_app.common.actors import Actor
from events_app.common.values import JsonObject, Value
from events_app.payloads.approvals import ApprovalKind, FormField, Option, Outcome
from events_app.payloads.calls import Intent, Risk, Tier
from events_app.payloads.grants import GrantScope
from events_app.payloads.sessions import Ancestor

DeliveryState = Literal["queued", "retrying", "delivered", "given_up", "not_needed"]


class VoteReply(Value):
    actor: Actor
    decision: str
    option: str | None
    fields: JsonObject
    comment: str
    digest: str
    roles: list[str]
    groups: list[str] = Field(description="Those held when it was cast.")
    lapse: str = Field(description="What its author lost while the request was pending, if anything.")
    via: str
    at: datetime


class EditReply(Value):
    actor: Actor
    at: datetime
    comment: str = Field(
        description="Only of an editor who cast no vote, as it was no longer theirs to decide."
    )


class QuorumReply(Value):
    """What one rule or stage wants. A person's vote counts for only one."""

    rule: str
    groups: tuple[str, ...] = Field(description="Empty if the rule names none, and only escalates.")
    approvals: int
    approved_votes: int
    escalates_to: tuple[str, ...]
    escalates_at: datetime | None
    escalated: bool


class OutcomeReply(Value):
    """What became of an approved call."""

    status: Literal["waiting", "running", "succeeded", "failed", "unknown", "stale", "not_run"]
    detail: str
    event_id: int | None


class DeliveryReply(Value):
    id: int
    target: str
    topic: str
    event_id: int
    approval_id: UUID | None
    status: DeliveryState
    attempts: int
    error: str
    attempted_at: datetime | None
    due_at: datetime | None


class ApprovalReply(Value):
    id: UUID
    session_id: UUID | None
    kind: ApprovalKind
    status: Literal["pending"] | Outcome
    url: str = Field(description="Its page in the inbox.")
    workflow_id: str
    stage: str
    starter: Actor
    ancestry: tuple[Ancestor, ...]
    message: str
    agent_reason: str = Field(description="What the model wrote beside its call: a claim, not a fact.")
    options: tuple[Option, ...]
    form: tuple[FormField, ...] = Field(description="What an approval must give in `fields`.")
    tool: str | None
    arguments: JsonObject | None
    original_arguments: JsonObject | None = Field(description="As first proposed, if they were edited.")
    edits: list[EditReply] = Field(description="Those of earlier requests about the same call included.")
    preview: str
    preview_format: Literal["text", "diff", "command"]
    workspace: str
    intent: Intent
    tier: Tier | None
    risk: Risk
    rule: str | None
    reason: str = Field(description="Why the policy stopped it.")
    digest: str
    required: int
    approvers: list[str] = Field(description="The groups that may decide now. With none, any approver may.")
    quorums: list[QuorumReply]
    self_approval: bool
    approved_votes: int
    votes: list[VoteReply] = Field(description="Those that count, one for each person.")
    voided_votes: list[VoteReply]
    editable: bool
    grantable: bool
    requested_at: datetime
    expires_at: datetime
    resolved_at: datetime | None
    erased_at: datetime | None = Field(description="When its content was erased, if it was.")
    decided_by: tuple[Actor, ...]
    option: str | None
    fields: JsonObject = Field(description="The values that were approved.")
    comment: str
    outcome: OutcomeReply | None
    replaces: UUID | None
    replaced_by: UUID | None
    notifications: list[DeliveryReply]


class UseReply(Value):
    event_id: int
    session_id: UUID
    call_id: str
    at: datetime


class GrantPreview(Value):
    """Exactly what a grant lets through. `rule` says the same in a sentence."""

    scope: GrantScope
    session_id: UUID | None
    workflow_id: str
    workspace: str | None = Field(description="The one that it is bound to. Null for new empty folders.")
    tool: str
    arguments: JsonObject
    summary: str
    expires_at: datetime
    rule: str


class GrantReply(GrantPreview):
    id: UUID
    approval_id: UUID
    status: Literal["active", "expired", "revoked"]
    granted_by: Actor
    created_at: datetime
    revoked_at: datetime | None
    ended_with_session: bool = Field(description="Whether it expired early, because its one session ended.")
    revoked_by: str | None
    revoked_because: str = Field(description="Why Correx ended it, if no person did.")
    also_covered_by: list[UUID] = Field(description="Other active grants that let this call run unasked.")
    use_count: int
    uses: list[UseReply] = Field(description="The latest, newest first. `/grants/{id}/uses` has them all.")
