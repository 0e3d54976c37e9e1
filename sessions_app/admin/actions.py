from collections.abc import Iterator, Sequence
from typing import Any, get_args
from uuid import UUID

from django.contrib import admin
from django.db.models import OuterRef, Q, Subquery
from django.http import HttpRequest
from django.utils.safestring import SafeString

from approvals_app.models import Grant, Vote
from events_app.admin.base import RecordAdmin, as_uuid, column
from events_app.admin.display import Section, badge, brief, joined, link, text
from events_app.admin.filters import ByDate, by_column, by_question
from events_app.admin.keyset import Narrowing
from events_app.admin.summaries import summary
from events_app.admin.text_search import mentions
from events_app.models import StoredEvent
from events_app.payloads.calls import RiskLevel
from sessions_app.actions.models import USUAL, Action, Outcome
from sessions_app.admin.action_detail import action_sections
from sessions_app.admin.sessions import ByStarter


def _allowed_by(*ways: str) -> list[Q]:
    return [Q(allowed_by=way) & ~Q(allowed_by=USUAL["allowed_by"]) for way in ways]


def _by_unusual(column: str, label: str, among: Sequence[str]) -> Any:
    return by_column(column, label, among=among, unless=(column, USUAL[column]))


_RISKY = ~Q(tier__in=["T0", "T1"]) | ~Q(risk_level="low")
QUESTIONS = {
    "risky_unasked": ("Risky, allowed by a rule or grant", Narrowing(_allowed_by("rule", "grant"), _RISKY)),
    "no_person": ("Ran with no person at all", Narrowing(scanned=Q(allowed_by__in=["default", "rule"]))),
    "deviated": ("Ran other arguments than were allowed", Narrowing([Q(deviation_event_id__isnull=False)])),
}


@admin.register(Action)
class ActionAdmin(RecordAdmin):
    key, stream, id_columns = "event_id", "session_id", ("session_id",)
    list_display = ["when", "call", "about", "risk", "allowed", "workflow", "starter", "result"]
    list_display_links = ["when", "call"]
    list_filter = [
        ByDate,
        by_question(QUESTIONS),
        _by_unusual("outcome", "outcome", Outcome.values),
        _by_unusual("risk_level", "risk", [each for each in get_args(RiskLevel) if each != "unrated"]),
        _by_unusual("allowed_by", "allowed by", ["approval", "grant", "rule", "default"]),
        by_column("tool", "tool"),
        by_column("workflow_id", "workflow"),
        ByStarter,
    ]
    search_fields = ["tool", "workflow_id", "starter_name", "authority"]
    search_help_text = (
        "A session's or a grant's id, or text in the arguments, tool, workflow, starter or rule."
    )

    call = column("Tool", "tool")
    starter = column("Starter", "starter_name")

    def search(self, term: str) -> Narrowing:
        found = as_uuid(term)
        if found and Grant.objects.filter(id=found).exists():
            return Narrowing(_allowed_by("grant"), Q(authority=str(found)))
        narrowing = super().search(term)
        if not narrowing.scanned:
            return narrowing
        arguments = Subquery(StoredEvent.objects.filter(id=OuterRef("event_id")).values("payload"))
        return Narrowing(scanned=narrowing.scanned | mentions(arguments, term))

    def enrich(self, rows: Sequence[Any]) -> None:
        events = StoredEvent.objects.only("at", "payload").in_bulk([row.event_id for row in rows])
        people: dict[UUID | None, list[str]] = {}
        asked = [found for row in rows if (found := as_uuid(row.authority))]
        votes = Vote.objects.filter(approval_id__in=asked).order_by("event_id")
        for vote in votes.only("approval_id", "actor_name", "voided", "decision"):
            if vote.decision == "approve" and not vote.voided:
                people.setdefault(vote.approval_id, []).append(vote.actor_name)
        for grant_id, name in Grant.objects.filter(id__in=asked).values_list("id", "granter_name"):
            people[grant_id] = [name]
        for row in rows:
            row.event, row.people = events.get(row.event_id), people.get(as_uuid(row.authority), [])

    @admin.display(description="At (UTC)")
    def when(self, action: Any) -> SafeString:
        return text(action.event and action.event.at)

    @admin.display(description="Arguments")
    def about(self, action: Any) -> SafeString:
        return summary(action.event.payload, ("arguments",)) if action.event else text(None)

    def risk(self, action: Action) -> SafeString:
        return joined([action.tier, badge(action.risk_level)], "\N{NO-BREAK SPACE}")

    @admin.display(description="Allowed by")
    def allowed(self, action: Any) -> SafeString:
        people = ", ".join(action.people)
        if action.allowed_by == "approval":
            return link("approval", action.authority, people)
        if action.allowed_by == "grant":
            return link("grant", action.authority, f"grant {action.authority[:8]} of {people}")
        return brief(action.authority, 80) if action.allowed_by == "rule" else text("the default")

    @admin.display(description="Outcome")
    def result(self, action: Action) -> SafeString:
        flag = [link("event", action.deviation_event_id, "other arguments")] * bool(action.deviation_event_id)
        return joined([badge(action.outcome), *flag])

    def workflow(self, action: Action) -> SafeString:
        return link("session", action.session_id, action.workflow_id)

    def heading(self, row: Action) -> str:
        return f"Action: {row.tool}"

    def sections(self, request: HttpRequest, row: Action) -> Iterator[Section]:
        return action_sections(row)
