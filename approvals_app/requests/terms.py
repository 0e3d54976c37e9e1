"""The terms of a request, as pure functions."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from events_app import canonical
from events_app.payloads.approvals import Option, Terms
from events_app.payloads.calls import Assessment, ProposedCall, Risk


def terms_for_call(call: ProposedCall, assessment: Assessment, now: datetime) -> Terms:
    verdict = assessment.verdict
    return Terms(
        message=call.summary,
        call=call,
        risk=assessment.risk,
        verdict=verdict,
        digest=assessment.digest,
        required=verdict.approvals,
        self_approval=verdict.self_approval,
        expires_at=now + timedelta(seconds=verdict.timeout_seconds),
    )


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


def still_covers(approved: Terms, assessment: Assessment) -> bool:
    """Whether an approval given on these terms is enough for the call as it is assessed now."""
    verdict = assessment.verdict
    return (
        approved.digest == assessment.digest
        and approved.required >= verdict.approvals
        and (verdict.self_approval or not approved.self_approval)
    )
