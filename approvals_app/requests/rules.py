"""The life of one request, as pure functions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from uuid import UUID

from approvals_app.bodies import Decision, GrantRequest
from approvals_app.errors import AlreadySettled, CannotApprove, InvalidDecision, OwnRequest, StaleDigest
from events_app import canonical
from events_app.common.actors import Actor, Principal, Role
from events_app.payloads import Payload
from events_app.payloads.approvals import (
    ApprovalEdited,
    ApprovalRequested,
    ApprovalResolved,
    ApprovalVoted,
    Option,
    Terms,
)
from events_app.payloads.calls import ProposedCall, Risk
from events_app.payloads.grants import GrantCreated


@dataclass(frozen=True)
class Ballot:
    person: Actor
    vote: ApprovalVoted


@dataclass(frozen=True)
class Request:
    asked: ApprovalRequested
    terms: Terms
    # Each person's latest vote on these terms.
    ballots: tuple[Ballot, ...] = ()
    resolution: ApprovalResolved | None = None

    @property
    def id(self) -> UUID:
        return self.asked.approval_id

    def is_overdue(self, now: datetime) -> bool:
        return self.resolution is None and now >= self.terms.expires_at


def terms_for_message(
    message: str,
    *,
    expires_at: datetime,
    options: Sequence[Option] = (),
    required: int = 1,
    self_approval: bool = True,
) -> Terms:
    return Terms(
        message=message,
        options=tuple(options),
        risk=Risk(level="low"),
        digest=canonical.digest([message, [[option.id, option.label] for option in options]]),
        required=required,
        self_approval=self_approval,
        expires_at=expires_at,
    )


def evolve(request: Request, actor: Actor, payload: Payload) -> Request:
    match payload:
        case ApprovalEdited() if payload.approval_id == request.id:
            return replace(request, terms=payload.terms, ballots=())
        case ApprovalVoted() if payload.approval_id == request.id:
            others = [ballot for ballot in request.ballots if not ballot.person.is_same_person(actor)]
            return replace(request, ballots=(*others, Ballot(actor, payload)))
        case ApprovalResolved() if payload.approval_id == request.id:
            return replace(request, resolution=payload)
    return request


def expiry(request: Request) -> ApprovalResolved:
    return ApprovalResolved(approval_id=request.id, status="expired")


def require_approver(principal: Principal) -> None:
    principal.require(Role.APPROVER)
    if not principal.can_approve:
        raise CannotApprove


def check(request: Request, principal: Principal, decision: Decision, now: datetime) -> None:
    """Raise unless this person may make this decision on the request as it stands."""
    require_approver(principal)
    if resolution := expiry(request) if request.is_overdue(now) else request.resolution:
        raise AlreadySettled(resolution)
    if decision.digest != request.terms.digest:
        raise StaleDigest
    if decision.decision == "approve":
        _check_not_own(request, request.terms, principal.actor)
    _check_answer(request, decision)


def is_edit(request: Request, decision: Decision) -> bool:
    shown = request.terms.call.arguments if request.terms.call else {}
    return decision.arguments is not None and canonical.dumps(decision.arguments) != canonical.dumps(shown)


def decide(
    request: Request, principal: Principal, decision: Decision, now: datetime, *, edited: Terms | None = None
) -> list[Payload]:
    """The events of one decision. `edited` holds the terms for its arguments, if those are new."""
    check(request, principal, decision, now)
    person = principal.actor
    events: list[Payload] = []
    if edited is not None:
        _check_not_own(request, edited, person)
        events.append(ApprovalEdited(approval_id=request.id, terms=edited))
        request = evolve(request, person, events[-1])
    if decision.grant and (why_not := why_no_grant(request)):
        raise InvalidDecision(why_not)

    approves = decision.decision == "approve"
    vote = ApprovalVoted(
        approval_id=request.id,
        decision=decision.decision,
        digest=request.terms.digest,
        comment=decision.comment or "",
        option=decision.option if approves else None,
        roles=tuple(sorted(principal.roles)),
        via=principal.via,
    )
    if any(ballot.person.is_same_person(person) and _agree(ballot.vote, vote) for ballot in request.ballots):
        return []
    events.append(vote)
    agreeing = [ballot for ballot in evolve(request, person, vote).ballots if _agree(ballot.vote, vote)]
    if not approves or len(agreeing) >= request.terms.required:
        events.append(
            ApprovalResolved(
                approval_id=request.id,
                status="approved" if approves else "rejected",
                option=vote.option,
                comment="\n".join(ballot.vote.comment for ballot in agreeing if ballot.vote.comment),
                decided_by=tuple(ballot.person for ballot in agreeing),
            )
        )
    return events


def why_no_grant(request: Request) -> str:
    if request.asked.kind != "tool":
        return "Only a tool call in a session can be given a grant."
    if request.terms.required > 1:
        return "A call that needs several approvals cannot be given a grant."
    return ""


def grant_on(
    request: Request, wanted: GrantRequest, *, grant_id: UUID, session_id: UUID, now: datetime
) -> GrantCreated:
    call = request.terms.call
    if call is None or why_no_grant(request):
        raise InvalidDecision(why_no_grant(request))
    return GrantCreated(
        grant_id=grant_id,
        approval_id=request.id,
        scope=wanted.scope,
        session_id=session_id,
        workflow_id=request.asked.origin.workflow_id,
        tool=call.tool,
        arguments=call.arguments,
        summary=call.summary,
        call_key=call_key(call),
        expires_at=now + wanted.duration,
    )


def call_key(call: ProposedCall) -> str:
    """What a grant is for. Unlike a digest it leaves out the workspace and what the files hold."""
    return canonical.digest(call.model_dump(include={"tool", "arguments", "intent", "sandboxed"}))


def _agree(one: ApprovalVoted, other: ApprovalVoted) -> bool:
    return (one.decision, one.option) == (other.decision, other.option)


def _check_not_own(request: Request, terms: Terms, person: Actor) -> None:
    if request.asked.origin.starter.is_same_person(person) and not terms.self_approval:
        did = "made this request" if request.asked.kind == "outside" else "started this session"
        raise OwnRequest(f"You {did}, so someone else must approve it.")


def _check_answer(request: Request, decision: Decision) -> None:
    offered = [option.id for option in request.terms.options]
    approves = decision.decision == "approve"
    if decision.option is not None and not offered:
        raise InvalidDecision("This request has no options.")
    if (decision.option is not None or (approves and offered)) and decision.option not in offered:
        raise InvalidDecision(f"Choose an option: {', '.join(offered)}.")
    if approves and request.asked.kind == "question" and not offered and not (decision.comment or "").strip():
        raise InvalidDecision("A question is answered in the comment, which is empty.")
    if not approves and (decision.grant or is_edit(request, decision)):
        raise InvalidDecision("A rejection cannot carry a grant or new arguments.")
    if is_edit(request, decision) and request.asked.kind != "tool":
        raise InvalidDecision("Only a tool call in a session can be edited.")
