"""One request: what would happen, and the forms that decide it."""

import json
from dataclasses import replace
from typing import Any
from uuid import UUID

from django.http import HttpRequest

from approvals_app import inbox, selectors, services
from approvals_app.bodies import Decision
from approvals_app.errors import StaleDigest
from approvals_app.models import Kind, Status
from approvals_app.requests import quorums
from approvals_app.requests.forms import schemas
from approvals_app.requests.stream import History
from correx_site.console import json_forms
from correx_site.console.approvals import background, forms, messages, rows
from correx_site.console.frame import Context, console_page, typed, unsent
from correx_site.templatetags.safe_text import as_json
from events_app import selectors as log
from events_app.common.actors import Principal
from events_app.common.errors import Conflict
from events_app.common.web.parsing import parse_json, validated
from events_app.payloads.approvals import Terms
from events_app.payloads.calls import ProposedCall


def _decide(request: HttpRequest, principal: Principal, approval_id: UUID) -> str | Context:
    try:
        pressed = request.POST.get("decision")
        # Without a script, Approve can be pressed beside an edit that is folded away.
        if pressed == "preview" or (
            pressed == "approve" and _has_typed_edit(request, principal, approval_id)
        ):
            return _preview_edit(request, principal, approval_id)
        decision = _posted_decision(request)
        form = selectors.checked_terms(selectors.find(principal, approval_id)).form
        if form and decision.decision == "approve":
            given = json_forms.read(json_forms.for_inputs(schemas(form)), request.POST)
            decision = decision.model_copy(update={"fields": given})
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
    state = History.of(approval_id).request
    terms = terms.model_copy(update={"quorums": quorums.carried_over(terms.quorums, state.terms.quorums)})
    state = replace(state, terms=terms, ballots=())
    return {
        **_showing(terms),
        # As ASCII JSON, which a form carries back unchanged, line breaks and all.
        "edited_arguments": json.dumps(arguments),
        **forms.approving(state, principal),
        "needs": quorums.in_words(terms.quorums),
        "shortfall": forms.shortfall(state, terms),
        "grant": None,
        "frozen": True,
    }


@console_page("inbox", "inbox/detail.html", on_post=_decide)
def request_page(request: HttpRequest, principal: Principal, approval_id: UUID) -> Context:
    row = selectors.find(principal, approval_id)
    [shown], terms = rows.describe_rows([row]), selectors.checked_terms(row)
    result_id = row.outcome_event_id or 0
    inputs = background.inputs_of(principal, [row.stream_id]).get(row.stream_id)
    following = inbox.next_after(principal, row)
    context = {
        "row": shown,
        "erasure": log.erasure(principal, row.stream_id) if row.erased_at else None,
        "approval": shown.approval,
        **_showing(terms),
        "sees_session": inputs is not None,
        "task": background.task(inputs or {}),
        "stages": background.stages_before(principal, row) if row.kind == Kind.STAGE else [],
        "written": messages.written_to(principal, row),
        "result_sequence": log.sequences(principal, [result_id]).get(result_id),
        "saved_grants": selectors.describe_grants(
            principal, list(selectors.grants(principal).filter(approval=row))
        ),
        "next_id": following and following.id,
    }
    if row.status == Status.PENDING:
        state = History.of(approval_id).request
        context["shortfall"] = forms.shortfall(state, terms)
        context |= forms.offered(request, principal, row, shown.approval, state)
    if "may_decide" not in context or request.POST.get("digest") != terms.digest:
        context["unsent"] = unsent(request)
    return context


def _showing(terms: Terms) -> Context:
    # A preview that only repeats the arguments as JSON reads better as the arguments, one by one.
    call = terms.call
    return {"terms": terms, "has_preview": call and call.preview and not _repeats_the_arguments(call)}


def _repeats_the_arguments(call: ProposedCall) -> bool:
    # Line by line, since the log sorts the keys and the preview keeps their order.
    one, other = (text.replace(",\n", "\n").split("\n") for text in (call.preview, as_json(call.arguments)))
    return call.preview_format == "text" and sorted(one) == sorted(other)
