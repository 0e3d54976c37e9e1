"""What a pending request offers to one reader: its buttons and boxes, or why there are none."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from django.http import HttpRequest

from approvals_app import selectors
from approvals_app.bodies import Decision, GrantRequest
from approvals_app.errors import NotAnApprover
from approvals_app.models import Approval
from approvals_app.replies import ApprovalReply
from approvals_app.requests import forms, quorums, reach, rules
from approvals_app.requests.rules import Request
from correx_site.console import json_forms
from correx_site.console.approvals import background, rows
from correx_site.console.frame import Context, typed
from events_app.common.actors import Principal
from events_app.common.errors import CorrexError, Forbidden
from events_app.common.web.parsing import parse_json, validated
from events_app.payloads.approvals import Terms

GRANT_DURATIONS = (("1h", "1 hour"), ("8h", "8 hours"), ("1d", "1 day"), ("7d", "7 days"), ("30d", "30 days"))


def offered(
    request: HttpRequest, principal: Principal, row: Approval, approval: ApprovalReply, state: Request
) -> Context:
    if why_not := _why_not_theirs(state, principal):
        return {"why_not": why_not}
    terms = state.terms
    arguments = json_forms.for_arguments(terms.call.arguments) if terms.call and approval.editable else []
    form, proposed = json_forms.for_inputs(forms.schemas(terms.form)), forms.proposed(approval.votes)
    edit = _typed_edit(request, approval.digest)
    wanted = {name: request.GET[name] for name in ("scope", "duration") if name in request.GET}
    may_grant = approval.grantable and not rules.why_not_theirs_to_grant(terms, principal)
    grant = validated(GrantRequest, wanted) if wanted and may_grant else None
    return {
        "may_decide": True,
        "is_own": not terms.self_approval and state.asked.origin.was_started_by(principal.actor),
        "is_fork": bool(state.asked.origin.earlier_starters),
        **approving(state, principal),
        "rejection": background.rejection(row),
        "comment": typed(request, "comment"),
        "form": json_forms.as_posted(json_forms.holding(form, proposed), request.POST),
        "is_form_proposed": bool(proposed),
        "fields": json_forms.as_posted(arguments, edit),
        "has_typed_edit": json_forms.was_edited(arguments, edit),
        "durations": GRANT_DURATIONS,
        "may_grant": may_grant,
        "grant": grant and selectors.preview_grant(principal, approval.id, grant),
    }


def approving(state: Request, principal: Principal) -> Context:
    """What this reader's approval would do."""
    terms, needed = state.terms, state.terms.quorums
    if not quorums.admits(needed, principal.groups):
        # Only an edit that is being previewed gets here.
        label = f"Save the edit for {' and '.join(sorted(quorums.deciders(needed)))}"
        return {"approve_label": label, "has_voted": False, "would_count": True}
    mine = quorums.standing(needed, principal.groups)
    cast = [ballot for ballot in state.ballots if ballot.person.is_same_person(principal.actor)]
    others = [ballot for ballot in state.ballots if ballot not in cast]
    camps = [[each.standing for each in others if rules.agree(each.vote, one.vote)] for one in others] or [[]]
    before = max(quorums.progress(needed, terms.required, camp) for camp in camps)
    after = max(quorums.progress(needed, terms.required, [*camp, mine]) for camp in camps)
    return {
        "approve_label": rows.approve_label(state.asked.kind, terms, after - 1),
        # After an escalation or a change of groups, the same vote may count for more.
        "has_voted": any(ballot.standing == mine for ballot in cast),
        "would_count": after > before,
    }


def shortfall(state: Request, terms: Terms) -> str:
    origin = state.asked.origin
    barred = () if terms.self_approval else (origin.starter, *origin.earlier_starters)
    if not (terms.quorums or terms.required > 1 or barred):
        return ""
    return reach.shortfall(reach.approvers(), terms.quorums, terms.required, teams=state.teams, barred=barred)


def _why_not_theirs(state: Request, principal: Principal) -> str:
    """Anyone who may decide may reject, so the rules are asked about a rejection."""
    try:
        rules.check(
            state, principal, Decision(decision="reject", digest=state.terms.digest), datetime.now(UTC)
        )
    except Forbidden as refusal:
        return refusal.message if isinstance(refusal, NotAnApprover) else "Deciding needs the approver role."
    except CorrexError as error:
        return error.message
    return ""


def _typed_edit(request: HttpRequest, digest: str) -> Mapping[str, Any]:
    """The edit that a refused or previewed form carried, unless it was of another version of the call."""
    if request.POST.get("digest") != digest:
        return {}
    if "arguments" in request.POST and isinstance(sent := parse_json(request.POST["arguments"]), dict):
        previewed = json_forms.as_posted(json_forms.for_arguments(sent), request.POST)
        return {field.key: field.text for field in previewed}
    return request.POST
