"""The life of one request, as pure functions."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from uuid import UUID

from approvals_app.bodies import Decision, GrantRequest
from approvals_app.errors import (
    AlreadySettled,
    CannotApprove,
    InvalidDecision,
    NotAnApprover,
    OwnRequest,
    StaleDigest,
)
from approvals_app.requests import forms, quorums
from events_app import canonical
from events_app.common.actors import Actor, Principal, Role
from events_app.payloads import Payload
from events_app.payloads.approvals import (
    ApprovalEdited,
    ApprovalEscalated,
    ApprovalRequested,
    ApprovalResolved,
    ApprovalVoted,
    FormField,
    Option,
    Terms,
    VoteLapsed,
)
from events_app.payloads.calls import ProposedCall
from events_app.payloads.grants import GrantCreated
from events_app.payloads.quorums import Quorum


@dataclass(frozen=True)
class Ballot:
    person: Actor
    vote: ApprovalVoted
    # Fixed when it is cast, so neither joining a group nor an escalation gives an old vote more weight.
    standing: quorums.Standing = ()


@dataclass(frozen=True)
class Request:
    asked: ApprovalRequested
    terms: Terms
    # Each person's latest vote on these terms.
    ballots: tuple[Ballot, ...] = ()
    resolution: ApprovalResolved | None = None
    # Those that its session is kept to.
    teams: tuple[str, ...] = ()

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
    form: Sequence[FormField] = (),
    required: int = 1,
    self_approval: bool = True,
    quorums: Sequence[Quorum] = (),
) -> Terms:
    shown: list[object] = [message, [[option.id, option.label] for option in options]]
    return Terms(
        message=message,
        form=tuple(form),
        options=tuple(options),
        digest=canonical.digest([*shown, forms.schemas(form)] if form else shown),
        required=required,
        quorums=tuple(quorums),
        self_approval=self_approval,
        expires_at=expires_at,
    )


def evolve(request: Request, actor: Actor, payload: Payload) -> Request:
    match payload:
        case ApprovalEdited() if payload.approval_id == request.id:
            return replace(request, terms=payload.terms, ballots=())
        case ApprovalVoted() if payload.approval_id == request.id:
            others = [ballot for ballot in request.ballots if not ballot.person.is_same_person(actor)]
            return replace(request, ballots=(*others, _ballot(request, actor, payload)))
        case ApprovalEscalated() if payload.approval_id == request.id:
            return replace(request, terms=request.terms.model_copy(update={"quorums": payload.quorums}))
        case VoteLapsed() if payload.approval_id == request.id:
            ballots = (_after_lapse(ballot, payload) for ballot in request.ballots)
            return replace(request, ballots=tuple(filter(None, ballots)))
        case ApprovalResolved() if payload.approval_id == request.id:
            return replace(request, resolution=payload)
    return request


def expiry(request: Request) -> ApprovalResolved:
    return ApprovalResolved(approval_id=request.id, status="expired")


def escalation(request: Request, now: datetime) -> ApprovalEscalated | None:
    """The event for the escalations that are due, if the request still waits."""
    before = request.terms.quorums
    after = quorums.escalated(before, now)
    if request.resolution or request.is_overdue(now) or after == before:
        return None
    passed = [new.escalation for old, new in zip(before, after, strict=True) if new != old]
    to = sorted({group for one in passed if one for group in one.to})
    return ApprovalEscalated(approval_id=request.id, to=tuple(to), quorums=after)


def lapses(request: Request, as_of_now: Callable[[Actor], Principal | None]) -> list[VoteLapsed]:
    """The events that take from a pending request's votes what their authors no longer hold."""
    found = []
    for ballot in () if request.resolution else request.ballots:
        held = frozenset[str]().union(*ballot.standing) if quorums.named(request.terms.quorums) else ()
        reason, kept = loss(ballot.person, now := as_of_now(ballot.person), held)
        if now and not reason and not is_within_reach(request, now):
            reason, kept = f"{now.actor.name} is not in {' and '.join(request.teams)}.", ()
        if reason:
            found.append(VoteLapsed(approval_id=request.id, voter=ballot.person, reason=reason, kept=kept))
    return found


def loss(person: Actor, now: Principal | None, groups: Collection[str]) -> tuple[str, tuple[str, ...]]:
    """What someone who decided as a member of `groups` has lost since, if anything, and the groups kept."""
    if now is None:
        return f"{person.name} no longer has access.", ()
    if not now.has(Role.APPROVER):
        return f"{person.name} no longer has the approver role.", ()
    left = sorted(set(groups) - now.groups)
    return f"{person.name} left {' and '.join(left)}." * bool(left), tuple(sorted(now.groups & set(groups)))


def require_approver(principal: Principal) -> None:
    principal.require(Role.APPROVER)
    if not principal.can_approve:
        raise CannotApprove


def is_own_question(request: Request, principal: Principal) -> bool:
    """An answer allows no call, so whoever started the agent may give it. A token may be the agent's own."""
    terms = request.terms
    return (
        request.asked.kind == "question"
        and principal.via == "browser"
        and principal.has(Role.OPERATOR)
        and request.asked.origin.starter.is_same_person(principal.actor)
        and not (quorums.named(terms.quorums) or terms.required > 1 or not terms.self_approval)
    )


def require_decider(request: Request, principal: Principal) -> None:
    if not is_own_question(request, principal):
        require_approver(principal)


def is_within_reach(request: Request, principal: Principal) -> bool:
    """A team's request is for its members and those whom it names. An auditor only sees it."""
    is_named = not principal.groups.isdisjoint(quorums.deciders(request.terms.quorums))
    return is_named or principal.is_in(request.teams)


def check(request: Request, principal: Principal, decision: Decision, now: datetime) -> None:
    """Raise unless this person may make this decision on the request as it stands."""
    require_decider(request, principal)
    if resolution := expiry(request) if request.is_overdue(now) else request.resolution:
        raise AlreadySettled(resolution)
    if decision.digest != request.terms.digest:
        raise StaleDigest
    if not quorums.admits(request.terms.quorums, principal.groups):
        names = " or ".join(sorted(quorums.deciders(request.terms.quorums)))
        raise NotAnApprover(f"Only members of {names} can decide this request.")
    if not is_within_reach(request, principal):
        raise NotAnApprover(f"Only members of {' and '.join(request.teams)} can decide this request.")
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
        events.append(_edit(request, edited, principal, decision))
        request = evolve(request, person, events[-1])
    if decision.grant and (why_not := why_no_grant(request)):
        raise InvalidDecision(why_not)
    if decision.grant and not (quorums.named(request.terms.quorums) or principal.is_in(request.teams)):
        raise NotAnApprover(f"Only members of {' and '.join(request.teams)} can give a grant for this call.")
    if decision.grant and (why_not := why_not_theirs_to_grant(request.terms, principal)):
        raise NotAnApprover(why_not)
    if not (quorums.admits(request.terms.quorums, principal.groups) and is_within_reach(request, principal)):
        # Their edit has moved it out of their hands.
        return events

    approves = decision.decision == "approve"
    vote = ApprovalVoted(
        approval_id=request.id,
        decision=decision.decision,
        digest=request.terms.digest,
        comment=decision.comment or "",
        option=decision.option if approves else None,
        fields=forms.filled_in(request.terms.form, decision.fields) if approves else {},
        roles=tuple(sorted(principal.roles)),
        groups=tuple(sorted(principal.groups)),
        via=principal.via,
    )
    if any(_repeats(_ballot(request, person, vote), ballot) for ballot in request.ballots):
        return []
    events.append(vote)
    agreeing = [ballot for ballot in evolve(request, person, vote).ballots if agree(ballot.vote, vote)]
    terms, standings = request.terms, [ballot.standing for ballot in agreeing]
    if not approves or quorums.progress(terms.quorums, terms.required, standings) >= terms.required:
        events.append(
            ApprovalResolved(
                approval_id=request.id,
                status="approved" if approves else "rejected",
                option=vote.option,
                fields=vote.fields,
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
    if request.terms.verdict and not request.terms.verdict.grantable:
        return "A call that is stopped for what has already run cannot be given a grant."
    return ""


def why_not_theirs_to_grant(terms: Terms, principal: Principal) -> str:
    """An escalation hands over one request, and not the calls that come after it."""
    for quorum in quorums.named(terms.quorums):
        if principal.groups.isdisjoint(quorum.groups):
            return f"Only members of {' or '.join(quorum.groups)} can give a grant for this call."
    return ""


def grant_on(
    request: Request,
    wanted: GrantRequest,
    *,
    grant_id: UUID,
    session_id: UUID,
    now: datetime,
    groups: Collection[str] = (),
) -> GrantCreated:
    call = request.terms.call
    if call is None or why_no_grant(request):
        raise InvalidDecision(why_no_grant(request))
    if call.governed and wanted.scope != "session":
        raise InvalidDecision("A grant on a governed call is for its own session only.")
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
        groups=tuple(name for quorum in request.terms.quorums for name in quorum.groups if name in groups),
    )


def call_key(call: ProposedCall) -> str:
    """What a grant is for. Unlike a digest it leaves out the workspace and what the files hold."""
    key = call.model_dump(include={"tool", "arguments", "intent", "sandboxed"})
    if call.governed:
        # The same words mean something else in another folder.
        key["where"] = [call.workspace, call.governed.cwd, call.governed.aliases]
        if call.governed.aliases and call.tool == "shell":
            # A coding agent words its description of the same command anew each time.
            key["arguments"].pop("description", None)
    return canonical.digest(key)


def _edit(request: Request, edited: Terms, editor: Principal, decision: Decision) -> ApprovalEdited:
    carried = quorums.carried_over(edited.quorums, request.terms.quorums)
    return ApprovalEdited(
        approval_id=request.id,
        terms=edited.model_copy(update={"quorums": carried}),
        comment="" if quorums.admits(carried, editor.groups) else decision.comment or "",
    )


def _ballot(request: Request, person: Actor, vote: ApprovalVoted) -> Ballot:
    return Ballot(person, vote, quorums.standing(request.terms.quorums, vote.groups))


def _after_lapse(ballot: Ballot, lapse: VoteLapsed) -> Ballot | None:
    if ballot.person != lapse.voter:
        return ballot
    return replace(ballot, standing=quorums.narrowed(ballot.standing, lapse.kept)) if lapse.kept else None


def _repeats(new: Ballot, old: Ballot) -> bool:
    return (
        old.person.is_same_person(new.person) and agree(old.vote, new.vote) and old.standing == new.standing
    )


def agree(one: ApprovalVoted, other: ApprovalVoted) -> bool:
    # As JSON, since to Python `true` equals 1.
    has_same_values = canonical.dumps(one.fields) == canonical.dumps(other.fields)
    return has_same_values and (one.decision, one.option) == (other.decision, other.option)


def _check_not_own(request: Request, terms: Terms, person: Actor) -> None:
    if request.asked.origin.was_started_by(person) and not terms.self_approval:
        did = "made this request" if request.asked.kind == "outside" else "started this session"
        did += " or its source" * bool(request.asked.origin.earlier_starters)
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
