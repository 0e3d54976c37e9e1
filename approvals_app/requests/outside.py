"""Requests from programs that Correx does not run."""

from datetime import UTC, datetime
from uuid import UUID, uuid4

from approvals_app import gate, ruling
from approvals_app.bodies import OutsideRequest
from approvals_app.brake import state as brake
from approvals_app.errors import IdTaken
from approvals_app.history import ledger, recorded
from approvals_app.history.callers import Caller
from approvals_app.models import Approval
from approvals_app.policy.declared_call import for_outsiders, outside_call
from approvals_app.requests import quorums
from approvals_app.requests.rules import Request
from approvals_app.requests.stream import History
from events_app import canonical, store
from events_app.common.actors import SYSTEM, Actor, Principal, Role
from events_app.common.errors import BadInput, Conflict
from events_app.payloads.approvals import ApprovalRequested, ApprovalResolved, Origin, Outcome, Terms
from events_app.payloads.quorums import Quorum


def ask(principal: Principal, body: OutsideRequest) -> tuple[UUID, bool]:
    """Give the request's id, and whether it is new rather than sent again."""
    principal.require(Role.OPERATOR)
    if body.arguments and not body.tool:
        raise BadInput("arguments: name the `tool` that they are for.")
    approval_id = body.id or uuid4()
    person = principal.actor
    terms, outcome = _judged(body, approval_id, person)
    # A body without approvers keeps the digest that it had before the field existed.
    sent = body.model_dump(mode="json", exclude=None if body.approvers else {"approvers"})
    request = ApprovalRequested(
        approval_id=approval_id,
        kind="outside",
        origin=Origin(starter=person),
        terms=terms,
        request_digest=canonical.digest([person.kind, person.id, sent]),
    )
    with store.writing():
        if Approval.objects.filter(id=approval_id).exists():
            if History.of(approval_id).request.asked.request_digest != request.request_digest:
                raise IdTaken(approval_id)
            return approval_id, False
        pause = brake.holding(None)
        # Only under the lock do the totals and the brake stay as they are until the commit.
        if pause or (terms.verdict and terms.verdict.totals):
            held = f"No rule can allow it now. {pause}" if pause else ""
            terms, outcome = _judged(body, approval_id, person, must_ask=held)
            request = request.model_copy(update={"terms": terms})
        # Random, because a caller chooses both this request's id and those of its sessions.
        stream_id = uuid4()
        [asked] = store.append(stream_id, [request], actor=person, after=0)
        if outcome:
            store.append(stream_id, [outcome], actor=SYSTEM, after=1, caused_by=asked.id)
    return approval_id, True


def overruling(request: Request) -> ApprovalResolved | None:
    """The rejection of a pending outside request for which, by now, its approval would not be enough.

    Approving it is the last moment at which Correx has a say, so the policy and its totals are read again.
    """
    if request.asked.kind != "outside" or request.resolution:
        return None
    policy, call = for_outsiders(gate.policy_in_force()), recorded.outside_call_of(request.terms)
    if policy.faults:
        raise Conflict("The policy file has a fault, so nothing can be approved until it is mended.")
    assessment = gate.assess_under(
        policy, call, "", ledger.Live(lambda: Caller(request.asked.origin.starter))
    )
    terms = request.terms.model_copy(update={"digest": assessment.digest})
    approved = ApprovalResolved(approval_id=request.id, status="approved")
    ruled = ruling.decide(call, assessment, (terms, approved), datetime.now(UTC))
    if isinstance(ruled, ruling.Run):
        return None
    advice = "It now needs more than was asked for, so send it again." * isinstance(ruled, ruling.Ask)
    comment = f"{assessment.verdict.reason} {advice}".strip()
    return ApprovalResolved(approval_id=request.id, status="rejected", comment=comment)


def _judged(
    body: OutsideRequest, approval_id: UUID, person: Actor, must_ask: str = ""
) -> tuple[Terms, ApprovalResolved | None]:
    """The request's terms, and its outcome if the policy settles it at once."""
    call, now = outside_call(body.tool or "", body.arguments or {}, summary=body.message), datetime.now(UTC)
    if body.approvers:
        must_ask = f"{must_ask} The requester wants the approval of {' or '.join(body.approvers)}.".strip()
    call = call.model_copy(update={"must_ask": f"{call.must_ask} {must_ask}".strip()})
    policy = for_outsiders(gate.policy_in_force(), body.timeout)
    assessment = gate.assess_under(policy, call, "", ledger.Live(lambda: Caller(person)))
    terms = ruling.terms_for_call(call, assessment, now, by=now + body.timeout if body.timeout else None)
    terms = terms.model_copy(update={"call": call if body.tool else None, "self_approval": False})
    if body.approvers:
        terms = _also_needing(Quorum(groups=body.approvers, rule="the requester"), terms)
    ruled = ruling.decide(call, assessment, None, now)
    if isinstance(ruled, ruling.Ask):
        return terms, None
    status: Outcome = "approved" if isinstance(ruled, ruling.Run) else "rejected"
    return terms, ApprovalResolved(approval_id=approval_id, status=status, comment=assessment.verdict.reason)


def _also_needing(wanted: Quorum, terms: Terms) -> Terms:
    """Add the requester's groups to the policy's. Naming those that it names anyway adds nobody."""
    if quorums.covers(terms.quorums, [wanted]):
        return terms
    needed = (*terms.quorums, wanted)
    return terms.model_copy(
        update={"quorums": needed, "required": max(terms.required, quorums.seats(needed))}
    )
