"""One request: what would happen, and the forms that decide it."""

import json
from collections.abc import Mapping
from typing import Any
from uuid import UUID

from django.http import HttpRequest
from django.template.response import TemplateResponse

from approvals_app import selectors, services
from approvals_app.bodies import Decision, GrantRequest
from approvals_app.errors import StaleDigest, UnknownApproval
from approvals_app.models import Approval, Status
from approvals_app.replies import ApprovalReply
from correx_site.console import json_forms
from correx_site.console.approvals import rows
from correx_site.console.frame import console_page, typed
from correx_site.templatetags.safe_text import as_json
from events_app import store
from events_app.common.actors import Principal, Role
from events_app.common.errors import Conflict
from events_app.common.web.parsing import parse_json, validated
from events_app.common.web.principals import principal_of
from events_app.models import StoredEvent
from events_app.payloads.approvals import ApprovalEdited, ApprovalRequested, Terms

GRANT_DURATIONS = (("1h", "1 hour"), ("8h", "8 hours"), ("1d", "1 day"), ("7d", "7 days"), ("30d", "30 days"))


def _decide(request: HttpRequest, principal: Principal, approval_id: UUID) -> str | dict[str, Any]:
    try:
        if request.POST.get("decision") == "preview":
            return _preview_edit(request, principal, approval_id)
        decision = _posted_decision(request)
        if decision.arguments is not None:
            terms = services.preview_edit(principal, approval_id, decision)
            if terms.digest != request.POST.get("edited_digest"):
                raise StaleDigest
        services.decide(principal, approval_id, decision)
    except StaleDigest:
        raise Conflict(
            "This request changed after you read it, so nothing was decided. Read it again."
        ) from None
    return request.path


def _posted_decision(request: HttpRequest) -> Decision:
    posted = request.POST
    body: dict[str, Any] = {name: posted[name] for name in ("decision", "digest") if name in posted}
    body["comment"] = typed(request, "comment").strip()
    if body.get("decision") == "approve":
        body["option"] = posted.get("option")
        if "arguments" in posted:
            body["arguments"] = parse_json(posted["arguments"])
        if "scope" in posted:
            body["grant"] = {"scope": posted["scope"], "duration": posted.get("duration")}
    return validated(Decision, body)


def _preview_edit(request: HttpRequest, principal: Principal, approval_id: UUID) -> dict[str, Any]:
    """Show the edited call as it would run. Nothing is recorded until it is approved."""
    row = _find(approval_id)
    call = _terms(row).call
    arguments = json_forms.read(json_forms.for_arguments(call.arguments if call else {}), request.POST)
    body = {"decision": "approve", "digest": request.POST.get("digest"), "arguments": arguments}
    terms = services.preview_edit(principal, approval_id, validated(Decision, body))
    if terms.digest == row.digest:
        return {"problem": "The edit changes nothing."}
    return {
        **_showing(terms),
        # As ASCII JSON, which a form carries back unchanged, line breaks and all.
        "edited_arguments": json.dumps(arguments),
        "approve_label": rows.approve_label(row.kind, terms, 0),
        "has_voted": False,
        "grant": None,
        "frozen": True,
    }


@console_page("inbox", on_post=_decide)
def request_page(request: HttpRequest, approval_id: UUID) -> TemplateResponse:
    row = _find(approval_id)
    [shown], terms, principal = rows.describe_rows([row]), _terms(row), principal_of(request)
    approval = shown.approval
    others = Approval.objects.filter(status=Status.PENDING).exclude(id=approval_id)
    context = {
        "row": shown,
        "approval": approval,
        **_showing(terms),
        "result_sequence": _sequence_of(row.outcome_event_id),
        "next_id": others.order_by("requested_event_id").values_list("id", flat=True).first(),
    }
    if row.status == Status.PENDING and principal.has(Role.APPROVER):
        context |= _forms(request, approval, terms, principal)
    return TemplateResponse(request, "inbox/detail.html", context)


def _forms(
    request: HttpRequest, approval: ApprovalReply, terms: Terms, principal: Principal
) -> dict[str, Any]:
    has_voted = any(vote.actor.is_same_person(principal.actor) for vote in approval.votes)
    arguments = json_forms.for_arguments(terms.call.arguments) if terms.call and approval.editable else []
    wanted = {name: request.GET[name] for name in ("scope", "duration") if name in request.GET}
    grant = validated(GrantRequest, wanted) if wanted and approval.grantable else None
    return {
        "may_decide": True,
        "is_own": not terms.self_approval and approval.starter.is_same_person(principal.actor),
        "has_voted": has_voted,
        "approve_label": rows.approve_label(approval.kind, terms, approval.approved_votes - has_voted),
        "reject_label": rows.reject_label(approval.kind),
        "comment": typed(request, "comment"),
        "fields": json_forms.as_posted(arguments, _typed_edit(request, approval.digest)),
        "durations": GRANT_DURATIONS,
        "grant": grant and selectors.preview_grant(approval.id, grant),
    }


def _showing(terms: Terms) -> dict[str, Any]:
    # A preview that only repeats the arguments as JSON reads better as the arguments, one by one.
    call = terms.call
    return {"terms": terms, "has_preview": call and call.preview not in ("", as_json(call.arguments))}


def _typed_edit(request: HttpRequest, digest: str) -> Mapping[str, Any]:
    """The edit that a refused or previewed form carried, unless it was of another version of the call."""
    if request.POST.get("digest") != digest:
        return {}
    if "arguments" in request.POST and isinstance(sent := parse_json(request.POST["arguments"]), dict):
        return {field.key: field.text for field in json_forms.for_arguments(sent)}
    return request.POST


def _find(approval_id: UUID) -> Approval:
    row = Approval.objects.filter(id=approval_id).first()
    if row is None:
        raise UnknownApproval(approval_id)
    return row


def _terms(row: Approval) -> Terms:
    """Read the terms and their digest from the checked log, so that a decision names what was shown."""
    payload = store.load_event(row.terms_event_id).payload
    if not isinstance(payload, ApprovalRequested | ApprovalEdited) or payload.approval_id != row.id:
        raise store.TamperedLog(row.stream_id, row.sequence, f"request {row.id} is not there")
    return payload.terms


def _sequence_of(event_id: int | None) -> int | None:
    return StoredEvent.objects.filter(id=event_id or 0).values_list("sequence", flat=True).first()
