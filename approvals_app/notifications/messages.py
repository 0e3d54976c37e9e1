"""What is sent: names, a risk level, times and a link.

Arguments, previews, messages and comments stay behind the sign-in. They can hold secrets that Correx does
not know to mask, and a model's words must not speak in a team's chat with the voice of Correx.
"""

from datetime import UTC

from approvals_app.models import Approval, Kind
from approvals_app.notifications.targets import EXPIRING
from approvals_app.policy.risk import is_rated
from approvals_app.selectors import link
from events_app import canonical, store
from events_app.common.values import JsonObject
from events_app.common.web.links import public_url
from events_app.envelope import Event
from events_app.payloads.approvals import ApprovalRequested, ApprovalResolved
from events_app.payloads.sessions import SessionFailed, SessionStarted

_SUBJECTS: dict[str, str] = {
    Kind.STAGE: "a workflow stage",
    Kind.QUESTION: "a question from an agent",
    Kind.UNKNOWN_OUTCOME: "a call whose outcome is unknown",
    Kind.CHECKPOINT: "a checkpoint",
    Kind.OUTSIDE: "an outside request",
}


def for_people(topic: str, approval: Approval) -> tuple[str, str]:
    """A title and a body."""
    subject = _SUBJECTS.get(approval.kind) or approval.tool
    where = f" in {approval.workflow_id}" if approval.workflow_id else ""
    title = f"{'About to expire' if topic == EXPIRING else 'Approval needed'}: {subject}{where}"
    lines = [
        f"Risk: {approval.risk_level if is_rated(approval.kind, approval.tool) else 'not rated'}",
        f"Started by: {approval.starter_name}",
        f"Approvals: {approval.approved_votes} of {approval.required}",
        f"Expires: {approval.expires_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC",
        link(approval.id),
    ]
    return title, "\n".join(lines)


def for_programs(event: Event) -> JsonObject:
    """The same for every attempt, as it is made from events alone."""
    data = _request(event) if event.type.startswith("approval.") else _session(event)
    return {
        "type": event.type,
        "timestamp": canonical.timestamp(event.at),
        "data": {"event_id": event.id, **data},
    }


def _request(event: Event) -> JsonObject:
    payload = event.payload
    assert isinstance(payload, ApprovalRequested | ApprovalResolved)
    row = Approval.objects.get(id=payload.approval_id)
    data: JsonObject = {
        "approval_id": str(row.id),
        "session_id": str(row.session_id) if row.session_id else None,
        "workflow_id": row.workflow_id or None,
        "kind": row.kind,
        "tool": row.tool,
        "url": link(row.id),
    }
    if isinstance(payload, ApprovalResolved):
        people = [person.name for person in payload.decided_by]
        return data | {"status": payload.status, "option": payload.option, "decided_by": people}
    terms = payload.terms
    expires_at = canonical.timestamp(terms.expires_at)
    return data | {
        "status": "pending",
        "risk": terms.risk.level,
        "required": terms.required,
        "expires_at": expires_at,
    }


def _session(event: Event) -> JsonObject:
    first = store.load(event.session_id, until=1)[0].payload
    failure = event.payload.failure.classified() if isinstance(event.payload, SessionFailed) else None
    return {
        "session_id": str(event.session_id),
        "root_session_id": str(event.row.correlation_id),
        "workflow_id": first.workflow_id if isinstance(first, SessionStarted) else None,
        "status": event.type.removeprefix("session."),
        "failure": {"reason": failure.reason, "attribution": failure.attribution.value} if failure else None,
        "url": public_url(f"/ui/sessions/{event.session_id}"),
    }
