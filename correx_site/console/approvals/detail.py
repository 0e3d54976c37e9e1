"""One request: what would happen, and the forms that decide it."""

import json
from collections.abc import Mapping
from typing import Any
from uuid import UUID

from django.http import HttpRequest

from approvals_app import selectors, services
from approvals_app.bodies import Decision, GrantRequest
from approvals_app.errors import StaleDigest
from approvals_app.models import Status
from approvals_app.replies import ApprovalReply
from correx_site.console import json_forms
from correx_site.console.approvals import rows
from correx_site.console.frame import Context, console_page, typed
from correx_site.templatetags.safe_text import as_json
from events_app import selectors as log
from events_app.common.actors import Principal, Role
from events_app.common.errors import Conflict
from events_app.common.web.parsing import parse_json, validated
from events_app.payloads.approvals import Terms

GRANT_DURATIONS = (("1h", "1 hour"), ("8h", "8 hours"), ("1d", "1 day"), ("7d", "7 days"), ("30d", "30 days"))


def _decide(request: HttpRequest, principal: Principal, approval_id: UUID) -> str | Context:
    try:
        pressed = request.POST.get("decision")
        # Without a script, Approve can be pressed beside an edit that is folded away.
        if pressed == "preview" or (
            pressed == "approve" and _has_typed_edit(request, principal, approval_id)
        ):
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


def _has_typed_edit(request: HttpRequest, principal: Principal, approval_id: UUID) -> bool:
    """Whether the edit's boxes differ from the call that the page showed, which may itself be a preview."""
    if "arguments" in request.POST:
        shown = parse_json(request.POST["arguments"])
    else:
        call = selectors.checked_terms(selectors.find(principal, approval_id)).call
        shown = call and call.arguments
    return isinstance(shown, dict) and json_forms.was_edited(json_forms.for_arguments(shown), request.POST)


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


def _preview_edit(request: HttpRequest, principal: Principal, approval_id: UUID) -> Context:
    """Show the edited call as it would run. Nothing is recorded until it is approved."""
    row = selectors.find(principal, approval_id)
    call = selectors.checked_terms(row).call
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


@console_page("inbox", "inbox/detail.html", on_post=_decide)
def request_page(request: HttpRequest, principal: Principal, approval_id: UUID) -> Context:
    row = selectors.find(principal, approval_id)
    [shown], terms = rows.describe_rows([row]), selectors.checked_terms(row)
    result_id = row.outcome_event_id or 0
    others = selectors.pending(principal).exclude(id=approval_id)
    context = {
        "row": shown,
        "erasure": log.erasure(principal, row.stream_id) if row.erased_at else None,
        "approval": shown.approval,
        **_showing(terms),
        "result_sequence": log.sequences(principal, [result_id]).get(result_id),
        "next_id": others.values_list("id", flat=True).first(),
    }
    if row.status == Status.PENDING and principal.has(Role.APPROVER):
        context |= _forms(request, shown.approval, terms, principal)
    return context


def _forms(request: HttpRequest, approval: ApprovalReply, terms: Terms, principal: Principal) -> Context:
    has_voted = any(vote.actor.is_same_person(principal.actor) for vote in approval.votes)
    arguments = json_forms.for_arguments(terms.call.arguments) if terms.call and approval.editable else []
    edit = _typed_edit(request, approval.digest)
    wanted = {name: request.GET[name] for name in ("scope", "duration") if name in request.GET}
    grant = validated(GrantRequest, wanted) if wanted and approval.grantable else None
    return {
        "may_decide": True,
        "is_own": not terms.self_approval and approval.starter.is_same_person(principal.actor),
        "has_voted": has_voted,
        "approve_label": rows.approve_label(approval.kind, terms, approval.approved_votes - has_voted),
        "reject_label": rows.reject_label(approval.kind),
        "comment": typed(request, "comment"),
        "fields": json_forms.as_posted(arguments, edit),
        "has_typed_edit": json_forms.was_edited(arguments, edit),
        "durations": GRANT_DURATIONS,
        "grant": grant and selectors.preview_grant(principal, approval.id, grant),
    }


def _showing(terms: Terms) -> Context:
    # A preview that only repeats the arguments as JSON reads better as the arguments, one by one.
    call = terms.call
    return {"terms": terms, "has_preview": call and call.preview not in ("", as_json(call.arguments))}


def _typed_edit(request: HttpRequest, digest: str) -> Mapping[str, Any]:
    """The edit that a refused or previewed form carried, unless it was of another version of the call."""
    if request.POST.get("digest") != digest:
        return {}
    if "arguments" in request.POST and isinstance(sent := parse_json(request.POST["arguments"]), dict):
        previewed = json_forms.as_posted(json_forms.for_arguments(sent), request.POST)
        return {field.key: field.text for field in previewed}
    return request.POST
