"""The gate's one decision, for every kind of caller: a call runs, waits for people, or is refused."""

from datetime import datetime, timedelta
from typing import Literal, NamedTuple
from uuid import UUID

from approvals_app.requests import quorums
from events_app.payloads.approvals import ApprovalResolved, Option, Terms
from events_app.payloads.calls import Assessment, ProposedCall, Verdict
from events_app.payloads.tools import ToolStarted

# The terms of the latest request about a call, and its outcome unless it is still pending.
Earlier = tuple[Terms, ApprovalResolved | None]

_UNKNOWN_OUTCOME_OPTIONS = (
    Option(id="rerun", label="Run it again"),
    Option(id="done", label="Treat it as done"),
)
_UNKNOWN_OUTCOME_TIMEOUT = timedelta(hours=24)


class Run(NamedTuple):
    allowed_by: Literal["default", "rule", "grant", "approval"]
    approval_id: UUID | None = None
    grant_id: UUID | None = None

    def intent(self, call: ProposedCall, call_id: str, attempt: int = 1) -> ToolStarted:
        """Nothing else makes a `ToolStarted`, and no tool runs until one is committed."""
        return ToolStarted(**dict(call), **self._asdict(), call_id=call_id, attempt=attempt)


class Ask(NamedTuple):
    terms: Terms
    replaces: UUID | None = None


class Refuse(NamedTuple):
    reason: Literal["denied", "rejected", "expired", "withdrawn"]
    message: str


def decide(
    call: ProposedCall, assessment: Assessment, earlier: Earlier | None, now: datetime
) -> Run | Ask | Refuse:
    """While the earlier request is pending, the answer is `Ask` with its terms, and no other is needed."""
    verdict, (terms, outcome) = assessment.verdict, earlier or (None, None)
    if verdict.action == "deny":
        return Refuse("denied", f"The policy denies this call: {verdict.reason}")
    if terms and not outcome:
        return Ask(terms)
    if terms and outcome:
        if outcome.status != "approved":
            return Refuse(outcome.status, refusal_message(outcome))
        if _is_enough(terms, verdict) and terms.digest == assessment.digest:
            return Run("approval", approval_id=outcome.approval_id)
    if verdict.action == "allow" and verdict.grant_id:
        return Run("grant", grant_id=verdict.grant_id)
    if verdict.action == "allow":
        return Run("rule" if verdict.rule else "default")
    return Ask(terms_for_call(call, assessment, now), replaces=outcome.approval_id if outcome else None)


def terms_for_call(
    call: ProposedCall, assessment: Assessment, now: datetime, by: datetime | None = None
) -> Terms:
    """What people are asked about a call. They have the time that its verdict gives, but not past `by`."""
    verdict = assessment.verdict
    expires_at = now + timedelta(seconds=verdict.timeout_seconds)
    return Terms(
        message=call.summary,
        call=call,
        risk=assessment.risk,
        verdict=verdict,
        digest=assessment.digest,
        required=verdict.approvals,
        quorums=quorums.timed(verdict.quorums, now),
        self_approval=verdict.self_approval,
        expires_at=min(expires_at, by or expires_at),
    )


def terms_for_unknown_outcome(
    started: ToolStarted, assessment: Assessment, workspace: str, failing: Option, now: datetime
) -> Terms:
    message = f"Interrupted, and may or may not have taken effect: {started.summary or started.tool}"
    ran = ProposedCall.model_validate(started.model_dump() | {"summary": message, "workspace": workspace})
    # With the call's own digest and quorum, "run it again" is as strong an approval as the first one.
    options = (*_UNKNOWN_OUTCOME_OPTIONS, failing)
    return terms_for_call(ran, assessment, now).model_copy(
        update={"options": options, "expires_at": now + _UNKNOWN_OUTCOME_TIMEOUT}
    )


def refusal_message(resolution: ApprovalResolved) -> str:
    if resolution.status == "expired":
        return "Nobody decided the request in time."
    if resolution.status == "withdrawn":
        return "The request was withdrawn."
    names = ", ".join(actor.name for actor in resolution.decided_by) or "an approver"
    return f"Rejected by {names}" + (f": {resolution.comment}" if resolution.comment else ".")


def _is_enough(terms: Terms, verdict: Verdict) -> bool:
    return (
        terms.required >= verdict.approvals
        and (verdict.self_approval or not terms.self_approval)
        and quorums.covers(terms.quorums, verdict.quorums)
    )
