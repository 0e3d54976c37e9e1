"""Everything that settles a request or changes a grant."""

import logging
from dataclasses import replace
from datetime import UTC, datetime
from uuid import UUID, uuid4

from approvals_app import departures, selectors
from approvals_app.bodies import Decision
from approvals_app.errors import AlreadySettled, EditDenied, OwnRequest, StaleDigest
from approvals_app.models import Approval, Status
from approvals_app.requests import edits, outside, rules
from approvals_app.requests.stream import History
from events_app import audiences, store
from events_app.common.actors import SYSTEM, Actor, Principal, Role
from events_app.common.errors import CorrexError, Forbidden
from events_app.common.web.principals import current_principal
from events_app.envelope import SYSTEM_STREAM
from events_app.payloads.approvals import ApprovalResolved, ApprovalVoted, DecisionRefused, Terms
from events_app.payloads.grants import GrantRevoked

logger = logging.getLogger(__name__)

# Invalid input is not among these: it changes nothing, not even the log.
_REFUSALS = (Forbidden, AlreadySettled, StaleDigest, OwnRequest, EditDenied)

_unloadable: set[UUID] = set()


def decide(principal: Principal, approval_id: UUID, decision: Decision) -> None:
    """Cast one person's vote, which may settle the request. Call it outside any transaction: a refusal is
    committed before it is raised."""
    history = History.of(selectors.find(principal, approval_id).id)
    try:
        _check_early(history, principal, decision)
        edited = None
        if decision.arguments is not None and rules.is_edit(history.request, decision):
            # Before the lock, as it reads files. The digest is checked again under the lock.
            edited = edits.edited_terms(history, principal, decision.arguments)
        approves = decision.decision == "approve"
        if approves:
            # A total that this process has not read yet is read here, and not under the lock.
            outside.overruling(history.request)
        with store.writing():
            latest = _expired_if_due(history.caught_up())
            if overruled := outside.overruling(latest.request) if approves else None:
                latest.appended(overruled, actor=SYSTEM)
            else:
                _vote(latest, principal, decision, edited)
        if overruled:
            raise AlreadySettled(overruled)
    except _REFUSALS as refusal:
        refused = DecisionRefused(approval_id=approval_id, code=refusal.code, message=refusal.message)
        with store.writing():
            _past_deadlines(history.caught_up()).appended(refused, actor=principal.actor)
        raise


def preview_edit(principal: Principal, approval_id: UUID, decision: Decision) -> Terms:
    """The terms that a decision's arguments would get, without deciding anything."""
    history = History.of(selectors.find(principal, approval_id).id)
    _check_early(history, principal, decision)
    if decision.arguments is None or not rules.is_edit(history.request, decision):
        return history.request.terms
    return edits.edited_terms(history, principal, decision.arguments)


def relay(principal: Principal, approval_id: UUID, option: str, *, comment: str = "") -> ApprovalResolved:
    """Settle a checkpoint with an answer that an agent passes on, unless it is settled already.

    Returns the outcome that stands. The caller checks the option, and that relaying is allowed.
    """
    principal.require(Role.OPERATOR)
    agent = principal.actor.model_copy(update={"kind": "agent"})
    with store.writing():
        history = _expired_if_due(History.of(approval_id))
        request = history.request
        if request.asked.kind != "checkpoint":
            raise Forbidden("Only the answer to a checkpoint can be relayed.")
        if request.resolution:
            return request.resolution
        vote = ApprovalVoted(
            approval_id=approval_id,
            decision="approve",
            digest=request.terms.digest,
            comment=comment,
            option=option,
            roles=tuple(sorted(principal.roles)),
            via=principal.via,
        )
        resolution = ApprovalResolved(
            approval_id=approval_id, status="approved", option=option, comment=comment, decided_by=(agent,)
        )
        history.appended(vote, resolution, actor=agent)
        return resolution


def withdraw_open(session_id: UUID, *, actor: Actor) -> None:
    """It appends to the session's stream, so the caller's last sequence is stale afterwards."""
    with store.writing():
        still_open = Approval.objects.filter(session_id=session_id, status=Status.PENDING)
        for approval_id in list(still_open.order_by("requested_event_id").values_list("id", flat=True)):
            history = _expired_if_due(History.of(approval_id))
            if history.request.resolution is None:
                history.appended(ApprovalResolved(approval_id=approval_id, status="withdrawn"), actor=actor)


def expire_due() -> None:
    """Record every expiry and escalation whose time has come."""
    pending = Approval.objects.filter(status=Status.PENDING).values_list("id", flat=True)
    expiring = pending.filter(expires_at__lte=_now()).order_by("expires_at")
    escalating = pending.filter(escalates_at__lte=_now()).order_by("escalates_at")
    for approval_id in dict.fromkeys([*expiring, *escalating]):
        try:
            expire(approval_id)
        except CorrexError as error:
            # One damaged stream must neither hold up the other deadlines nor flood the server's log.
            if approval_id not in _unloadable:
                _unloadable.add(approval_id)
                logger.error("Request %s cannot be expired: %s", approval_id, error)


def expire(approval_id: UUID) -> None:
    """Does nothing unless the request is pending and a deadline of its has passed."""
    history = History.of(approval_id)
    with store.writing():
        _past_deadlines(history.caught_up())


def revoke_grant(principal: Principal, grant_id: UUID) -> None:
    rules.require_approver(principal)
    with store.writing():
        grant = selectors.find_grant(principal, grant_id)
        if (
            not selectors.requests(principal)
            .filter(selectors.naming(principal), id=grant.approval_id)
            .exists()
        ):
            audiences.require_member(principal, audiences.of_stream(grant.session_id), "This grant")
        if grant.revoked_at is None:
            revoked = GrantRevoked(grant_id=grant_id)
            store.append(
                SYSTEM_STREAM, [revoked], actor=principal.actor, after=None, caused_by=grant.created_event_id
            )


def _check_early(history: History, principal: Principal, decision: Decision) -> None:
    now = _now()
    if history.request.is_overdue(now) or rules.escalation(history.request, now):
        # A vote cast in time may still be committing, so only the lock can tell that it expired.
        expire(history.request.id)
        history = history.caught_up()
    rules.check(history.request, principal, decision, now)


def _vote(history: History, principal: Principal, decision: Decision, edited: Terms | None) -> None:
    now = _now()
    # The voter may have lost a group or their role since this call was authenticated.
    current = current_principal(principal.actor)
    if current is None:
        raise Forbidden(f"{principal.actor.name} no longer has access.")
    rules.require_decider(history.request, replace(current, via=principal.via))
    principal = replace(principal, groups=principal.groups & current.groups)
    history = departures.without_lapsed_votes(_past_deadlines(history))
    events = rules.decide(history.request, principal, decision, now, edited=edited)
    if not events:
        return
    history = history.appended(*events, actor=principal.actor)
    if decision.grant:
        grant = rules.grant_on(
            history.request,
            decision.grant,
            grant_id=uuid4(),
            session_id=history.stream_id,
            now=now,
            groups=principal.groups,
        )
        store.append(SYSTEM_STREAM, [grant], actor=principal.actor, after=None, caused_by=store.last_id())


def _expired_if_due(history: History) -> History:
    if not history.request.is_overdue(_now()):
        return history
    return history.appended(rules.expiry(history.request), actor=SYSTEM)


def _past_deadlines(history: History) -> History:
    history = _expired_if_due(history)
    escalated = rules.escalation(history.request, _now())
    return history.appended(escalated, actor=SYSTEM) if escalated else history


def _now() -> datetime:
    return datetime.now(UTC)
