from datetime import datetime
from typing import Literal
from uuid import UUID

from pydantic import ValidationInfo, field_validator

from events_app.common.actors import Actor, Channel, Role
from events_app.common.values import JsonObject, Value
from events_app.payloads.base import Payload
from events_app.payloads.calls import ProposedCall, Risk, Verdict
from events_app.payloads.quorums import Quorum
from events_app.payloads.sessions import Ancestor

ApprovalKind = Literal["tool", "stage", "question", "unknown_outcome", "checkpoint", "outside"]
Outcome = Literal["approved", "rejected", "expired", "withdrawn"]


class Option(Value):
    """One of the answers that an approver may choose."""

    id: str
    label: str


class FormField(Value):
    """A value that an approver gives. It is required unless its schema has a `default`."""

    name: str
    json_schema: JsonObject


class Origin(Value):
    """Where a request comes from. An outside request has only a `starter`."""

    starter: Actor
    workflow_id: str = ""
    stage: str = ""
    ancestry: tuple[Ancestor, ...] = ()
    # In a fork, those who started its sources.
    earlier_starters: tuple[Actor, ...] = ()

    def was_started_by(self, person: Actor) -> bool:
        return any(map(person.is_same_person, (self.starter, *self.earlier_starters)))


class Terms(Value):
    """What a person is shown, and who must agree by when. An edit replaces all of it."""

    message: str = ""
    options: tuple[Option, ...] = ()
    # In the workflow's order, which an object's keys would lose in the log.
    form: tuple[FormField, ...] = ()
    call: ProposedCall | None = None
    risk: Risk = Risk(level="unrated")
    verdict: Verdict | None = None
    digest: str
    # People in all. Those whom `quorums` ask for are among them.
    required: int = 1
    quorums: tuple[Quorum, ...] = ()
    self_approval: bool = True
    expires_at: datetime

    @field_validator("risk")
    @classmethod
    def _only_a_call_is_rated(cls, risk: Risk, info: ValidationInfo) -> Risk:
        # 0.1.0 stored `low` or `medium` here, although nothing had judged the request.
        return risk if info.data.get("call") else Risk(level="unrated", reasons=risk.reasons)


class ApprovalRequested(Payload, name="approval.requested"):
    """Something waits for a person's decision."""

    approval_id: UUID
    kind: ApprovalKind
    origin: Origin
    terms: Terms
    call_id: str | None = None
    # What the model wrote beside its call: the agent's claim, not a fact.
    agent_reason: str = ""
    # The approved request that went stale before its call could run.
    replaces: UUID | None = None
    # Of an outside request's body, to tell a retry from another use of the same id.
    request_digest: str = ""


class ApprovalEdited(Payload, name="approval.edited"):
    """An approver changed the arguments, which voids the votes so far."""

    approval_id: UUID
    terms: Terms
    # Of an editor who may not decide the edited call, and so casts no vote to carry it.
    comment: str = ""


class ApprovalEscalated(Payload, name="approval.escalated"):
    """A request still waited at a rule's deadline, so the groups in `to` may now decide for that rule."""

    approval_id: UUID
    to: tuple[str, ...]
    # All of the request's, as they now stand.
    quorums: tuple[Quorum, ...]


class ApprovalVoted(Payload, name="approval.voted"):
    """One person's decision on what `digest` stands for."""

    approval_id: UUID
    decision: Literal["approve", "reject"]
    digest: str
    comment: str = ""
    option: str | None = None
    fields: JsonObject = {}
    roles: tuple[Role, ...] = ()
    groups: tuple[str, ...] = ()
    via: Channel = "browser"


class VoteLapsed(Payload, name="approval.vote_lapsed"):
    """A voter lost their account, their role or a group while the request was pending."""

    approval_id: UUID
    voter: Actor
    reason: str
    # The groups for which the vote still counts. With none, it has ended.
    kept: tuple[str, ...] = ()


class ApprovalResolved(Payload, name="approval.resolved"):
    """A request's one outcome."""

    approval_id: UUID
    status: Outcome
    option: str | None = None
    fields: JsonObject = {}
    comment: str = ""
    # Those whose votes settled it; nobody for an expiry or a withdrawal.
    decided_by: tuple[Actor, ...] = ()


class DecisionRefused(Payload, name="approval.decision_refused"):
    """Someone tried to decide, and was not allowed to."""

    approval_id: UUID
    code: str
    message: str


class PolicyChanged(Payload, name="policy.changed"):
    """A call was judged under another policy file than the call before it."""

    stored_apart = ("text",)

    policy_hash: str
    text: str
    # A policy with faults denies every call.
    faults: tuple[str, ...] = ()
    saved_at: datetime | None = None
    # In a git checkout: the last commit that changed the file, and whether the file has changed since.
    commit: str = ""
    author: str = ""
    is_uncommitted: bool = False
