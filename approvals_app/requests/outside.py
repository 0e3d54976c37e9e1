"""Requests from programs that Correx does not run."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from uuid import UUID, uuid4

from approvals_app import gate
from approvals_app.bodies import OutsideRequest
from approvals_app.errors import IdTaken
from approvals_app.models import Approval
from approvals_app.policy import risk
from approvals_app.policy import verdict as verdicts
from approvals_app.policy.declared_call import described_call
from approvals_app.policy.rules import Policy
from approvals_app.requests.stream import History
from events_app import canonical, store
from events_app.common.actors import SYSTEM, Principal, Role
from events_app.common.errors import BadInput
from events_app.payloads.approvals import ApprovalRequested, ApprovalResolved, Origin, Terms
from events_app.payloads.calls import Risk


class Asked(NamedTuple):
    approval_id: UUID
    created: bool


def ask(principal: Principal, body: OutsideRequest) -> Asked:
    principal.require(Role.OPERATOR)
    if body.arguments and not body.tool:
        raise BadInput("arguments: name the `tool` that they are for.")
    approval_id = body.id or uuid4()
    person = principal.actor
    request = ApprovalRequested(
        approval_id=approval_id,
        kind="outside",
        origin=Origin(starter=person),
        terms=terms_for(body, gate.policy_in_force(), datetime.now(UTC)),
        request_digest=canonical.digest([person.kind, person.id, body.model_dump(mode="json")]),
    )
    with store.writing():
        if Approval.objects.filter(id=approval_id).exists():
            if History.of(approval_id).request.asked.request_digest != request.request_digest:
                raise IdTaken(approval_id)
            return Asked(approval_id, created=False)
        # Random, because a caller chooses both this request's id and those of its sessions.
        stream_id = uuid4()
        [asked] = store.append(stream_id, [request], actor=person, after=0)
        verdict = request.terms.verdict
        if verdict and verdict.action != "ask":
            resolution = ApprovalResolved(
                approval_id=approval_id,
                status="approved" if verdict.action == "allow" else "rejected",
                comment=verdict.reason,
            )
            store.append(stream_id, [resolution], actor=SYSTEM, after=1, caused_by=asked.id)
    return Asked(approval_id, created=True)


def terms_for(body: OutsideRequest, policy: Policy, now: datetime) -> Terms:
    call = described_call(body.tool or "", body.arguments or {}, summary=body.message)
    verdict = verdicts.judge(
        _for_outsiders(policy), call, "", timeout=body.timeout or verdicts.DEFAULT_TIMEOUT
    )
    allowed_time = timedelta(seconds=verdict.timeout_seconds)
    unrated = Risk(level="medium", reasons=("names no action, so only its message says what will happen",))
    return Terms(
        message=body.message,
        call=call if body.tool else None,
        risk=risk.rate(call) if body.tool else unrated,
        verdict=verdict,
        digest=canonical.digest([body.message, call.tool, call.arguments]),
        required=verdict.approvals,
        self_approval=False,
        expires_at=now + min(allowed_time, body.timeout or allowed_time),
    )


def _for_outsiders(policy: Policy) -> Policy:
    """A broad allow rule was written for sessions. Only one that names tools answers for a person here."""
    rules = [
        rule.model_copy(update={"tool": ("",)})
        if rule.action == "allow" and not rule.prefix and (not rule.tool or "*" in rule.tool)
        else rule
        for rule in policy.rules
    ]
    # They are made to match nothing, not dropped, so that the others keep their numbers.
    return replace(policy, rules=tuple(rules))
