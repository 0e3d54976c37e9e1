from collections.abc import Iterator, Sequence
from typing import Any, get_args

from django.contrib import admin
from django.db.models import Exists, OuterRef, Q, prefetch_related_objects
from django.http import HttpRequest
from django.utils.safestring import SafeString

from approvals_app.admin.request_detail import TOLD_IN, about, erased_events, request_sections, standing
from approvals_app.models import ActionOutcome, Approval, Kind, Status, Vote
from events_app.admin.base import RecordAdmin, column, described, id_span
from events_app.admin.display import (
    Section,
    badge,
    facts,
    joined,
    link,
    list_link,
    person,
    short,
    text,
)
from events_app.admin.filters import ByDate, by_column, by_question
from events_app.admin.keyset import Narrowing
from events_app.admin.summaries import glances
from events_app.audit.export import with_descendants
from events_app.models import StoredEvent
from events_app.payloads.calls import RiskLevel
from events_app.payloads.tools import ToolStarted

_BY_RULE = Narrowing([Q(kind=Kind.OUTSIDE)], Q(status=Status.APPROVED, approved_votes=0))
_UNVOTED = ~Q(Exists(Vote.objects.filter(approval_id=OuterRef("id"))))
QUESTIONS = {
    "no_person": ("Outside requests that a rule allowed", _BY_RULE),
    "denied": (
        "Outside requests that a rule denied",
        Narrowing([Q(kind=Kind.OUTSIDE)], Q(status=Status.REJECTED) & _UNVOTED),
    ),
}


@admin.register(Approval)
class ApprovalAdmin(RecordAdmin):
    key, stream, id_columns = "requested_event_id", "stream_id", ("id",)
    offers_erasure = True
    list_display = ["asked", "about", "workflow", "risk", "starter", "state", "voters", "result"]
    list_display_links = ["asked", "about"]
    list_filter = [
        ByDate,
        by_question(QUESTIONS),
        by_column("status", "status", among=Status.values),
        by_column("outcome", "outcome", among=ActionOutcome.values),
        by_column("risk_level", "risk", among=get_args(RiskLevel)),
        by_column("kind", "kind", among=Kind.values),
        by_column("tool", "tool"),
        by_column("workflow_id", "workflow"),
        by_column("starter_name", "starter"),
    ]
    search_fields = ["tool", "kind", "workflow_id", "starter_name", "status", "outcome", "risk_level"]
    search_help_text = (
        "A request's or a session's id or its start, or text in the request or any other column."
    )
    told_by, told_in = "terms_event_id", TOLD_IN

    asked = column("Asked (UTC)", "requested_at")
    risk = column("Risk", "risk_level", show=badge)
    starter = column("Starter", "starter_kind", "starter_name", show=person)
    result = column("Outcome", "outcome", show=badge)

    def search(self, term: str) -> Narrowing:
        span = id_span(term)
        sessions = (
            StoredEvent.objects.filter(session_id__range=span, sequence=1)
            if span
            else StoredEvent.objects.none()
        )
        if family := with_descendants(sessions.values_list("session_id", flat=True)):
            return Narrowing([Q(stream_id__in=family)])
        return super().search(term)

    def shown_with(self, term: str) -> Q:
        votes = Vote.objects.filter(approval_id=OuterRef("id"), voided=False, actor_name__icontains=term)
        shown = super().shown_with(term) | Q(Exists(votes))
        return shown | Q(erased_at__isnull=False) if term.lower() == "erased" else shown

    def enrich(self, rows: Sequence[Any]) -> None:
        prefetch_related_objects(rows, "votes")
        terms = glances(row.terms_event_id for row in rows)
        for row in rows:
            row.terms = terms.get(row.terms_event_id)

    @admin.display(description="Request")
    def about(self, approval: Any) -> SafeString:
        return described(approval, about(approval, approval.terms))

    @admin.display(description="Session")
    def workflow(self, approval: Approval) -> SafeString:
        return link(
            "session", approval.session_id, joined([approval.workflow_id, short(approval.session_id)])
        )

    @admin.display(description="Status")
    def state(self, approval: Approval) -> SafeString:
        return standing(approval)

    def voters(self, approval: Approval) -> SafeString:
        counted = [vote for vote in approval.votes.all() if not vote.voided]
        return text(joined((person(vote.actor_kind, vote.actor_name) for vote in counted), ", ") or None)

    def is_erasable(self, row: Approval) -> bool:
        return row.kind == Kind.OUTSIDE and row.status != Status.PENDING and not row.erased_at

    def heading(self, row: Approval) -> str:
        return f"Request: {row.tool or row.kind.replace('_', ' ')}"

    def sections(self, request: HttpRequest, row: Approval) -> Iterator[Section]:
        grants = [link("grant", grant.id) for grant in row.grants.all()]
        known = {
            "Id": row.id,
            "Kind": row.kind.replace("_", " "),
            "Status": standing(row),
            "Started by": self.starter(row),
            "Session": link("session", row.session_id) if row.session_id else None,
            "Workflow and stage": f"{row.workflow_id}, {row.stage}" if row.workflow_id else None,
            "Events": list_link("event", "All in its stream", q=row.stream_id),
            "Replaces": link("approval", row.replaces_id) if row.replaces_id else None,
            "Replaced by": link("approval", row.replaced_by_id) if row.replaced_by_id else None,
            "Grant made": joined(grants) if grants else None,
            "Outcome": joined(filter(None, [badge(row.outcome), row.outcome_detail]))
            if row.outcome
            else None,
            "Action": _action(row),
        }
        yield Section("Request", facts(known))
        yield from request_sections(row)


def _action(approval: Approval) -> SafeString | None:
    if approval.outcome in (None, ActionOutcome.WAITING, ActionOutcome.STALE, ActionOutcome.NOT_RUN):
        return None
    later = StoredEvent.objects.filter(session_id=approval.stream_id, sequence__gt=approval.sequence)
    started = later.filter(type=ToolStarted.type_name, payload__contains=f'"approval_id":"{approval.id}"')
    first = started.order_by("sequence").values_list("id", flat=True).first()
    if approval.erased_at:
        first = next(
            (each.id for each in erased_events(approval) if each.type == ToolStarted.type_name), None
        )
    return link("action", first, "What ran, and its receipt") if first else None
