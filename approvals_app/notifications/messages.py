"""What is sent: names, a risk level, times and a link.

Arguments, previews, messages and comments stay behind the sign-in. They can hold secrets that Correx does
not know to mask, and a model's words must not speak in a team's chat with the voice of Correx.
"""

from datetime import UTC

from approvals_app.models import Approval, Kind
from approvals_app.notifications.targets import ESCALATED, EXPIRING, REQUESTED
from approvals_app.requests import quorums, rules
from approvals_app.selectors import link
from events_app import canonical, store
from events_app.common.values import JsonObject
from events_app.common.web.links import public_url
from events_app.envelope import Event
from events_app.payloads.approvals import (
    ApprovalEdited,
    ApprovalEscalated,
    ApprovalRequested,
    ApprovalResolved,
    Terms,
)
from events_app.payloads.sessions import SessionFailed, SessionStarted
from events_app.payloads.triggers import TriggerSkipped

_SUBJECTS: dict[str, str] = {
    Kind.STAGE: "a workflow stage",
    Kind.QUESTION: "a question from an agent",
    Kind.UNKNOWN_OUTCOME: "a call whose outcome is unknown",
    Kind.CHECKPOINT: "a checkpoint",
    Kind.OUTSIDE: "an outside request",
}
_HEADINGS = {REQUESTED: "Approval needed", ESCALATED: "Escalated", EXPIRING: "About to expire"}


def call_to_decide(topic: str, approval: Approval) -> tuple[str, str]:
    """A title and a body."""
    groups = quorums.in_words(approval.quorums)
    lines = [
        f"Risk: {approval.risk_level.replace('unrated', 'not rated')}",
        f"Started by: {approval.starter_name}",
        f"Approvals: {approval.approved_votes} of {approval.required}" + f" ({groups})" * bool(groups),
        f"Expires: {approval.expires_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC",
        link(approval.id),
    ]
    return f"{_HEADINGS[topic]}: {_subject(approval)}", "\n".join(lines)


def news(event: Event) -> tuple[str, str]:
    """A title and a body, for a request or a session that has ended, or for a trigger's skip."""
    if isinstance(skip := event.payload, TriggerSkipped):
        slot = [f"Slot: {skip.slot.astimezone(UTC):%Y-%m-%d %H:%M} UTC"] if skip.slot else []
        lines = [f"Reason: {skip.reason}", *slot, public_url("/ui/triggers")]
        return f"Trigger skipped: {skip.trigger} of {skip.workflow_id}", "\n".join(lines)
    if isinstance(outcome := event.payload, ApprovalResolved):
        approval = Approval.objects.get(id=outcome.approval_id)
        people = ", ".join(person.name for person in outcome.decided_by)
        lines = [f"Started by: {approval.starter_name}", f"Decided by: {people or 'no person'}"]
        return f"{outcome.status.capitalize()}: {_subject(approval)}", "\n".join([*lines, link(approval.id)])
    data, start = _session(event), store.load(event.session_id, until=1, or_erased=True)[0]
    starter = start.payload.starter if isinstance(start.payload, SessionStarted) else start.actor
    lines = [f"Started by: {starter.name}"]
    if failure := data["failure"]:
        lines.append(f"Reason: {failure['reason']} ({failure['attribution']})")
    return f"Session {data['status']}: {data['workflow_id']}", "\n".join([*lines, data["url"]])


def for_programs(topic: str, event: Event) -> JsonObject:
    """The same for every attempt, as it is made from events alone."""
    if isinstance(event.payload, TriggerSkipped):
        data = _skip(event.payload)
    else:
        data = _request(event) if event.type.startswith("approval.") else _session(event)
    return {
        "type": topic,
        "timestamp": canonical.timestamp(event.at),
        "data": {"event_id": event.id, **data},
    }


def _subject(approval: Approval) -> str:
    where = f" in {approval.workflow_id}" if approval.workflow_id else ""
    return f"{_SUBJECTS.get(approval.kind) or approval.tool}{where}"


def _request(event: Event) -> JsonObject:
    payload = event.payload
    assert isinstance(payload, ApprovalRequested | ApprovalEdited | ApprovalEscalated | ApprovalResolved)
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
    # The row's own terms may have been edited since, and a retry must say the same.
    terms = _terms_before(event, row) if isinstance(payload, ApprovalEscalated) else payload.terms
    expires_at = canonical.timestamp(terms.expires_at)
    return data | {
        "status": "pending",
        "risk": terms.risk.level,
        "required": terms.required,
        "approvers": sorted(quorums.deciders(terms.quorums)),
        "expires_at": expires_at,
        **({"escalated_to": list(payload.to)} if isinstance(payload, ApprovalEscalated) else {}),
    }


def _terms_before(event: Event, row: Approval) -> Terms:
    asked, *later = store.load(row.stream_id, after=row.sequence - 1, until=event.sequence, or_erased=True)
    assert isinstance(asked.payload, ApprovalRequested)
    request = rules.Request(asked.payload, asked.payload.terms)
    for each in later:
        request = rules.evolve(request, each.actor, each.payload)
    return request.terms


def _skip(skip: TriggerSkipped) -> JsonObject:
    return {
        "workflow_id": skip.workflow_id,
        "trigger": skip.trigger,
        "reason": skip.reason,
        "slot": skip.slot and canonical.timestamp(skip.slot),
        "url": public_url("/ui/triggers"),
    }


def _session(event: Event) -> JsonObject:
    first = store.load(event.session_id, until=1, or_erased=True)[0].payload
    failure = event.payload.failure.classified() if isinstance(event.payload, SessionFailed) else None
    return {
        "session_id": str(event.session_id),
        "root_session_id": str(event.row.correlation_id),
        "workflow_id": first.workflow_id if isinstance(first, SessionStarted) else None,
        "status": event.type.removeprefix("session."),
        "failure": {"reason": failure.reason, "attribution": failure.attribution.value} if failure else None,
        "url": public_url(f"/ui/sessions/{event.session_id}"),
    }
