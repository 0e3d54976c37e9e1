import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args
from uuid import UUID

from django.contrib import admin
from django.db.models import Case, Exists, OuterRef, Q, TextField, UUIDField, Value, When
from django.db.models.functions import Cast, Concat, Replace
from django.db.models.lookups import In
from django.http import HttpRequest
from django.utils.safestring import SafeString

from approvals_app.models import Grant, Vote
from events_app.admin.base import RecordAdmin, as_uuid, column, described, id_span
from events_app.admin.display import Section, badge, brief, joined, link, list_link, short, text
from events_app.admin.filters import ByDate, Filter, by_column, by_question, distinct_values
from events_app.admin.keyset import Narrowing
from events_app.admin.summaries import call_in_words, field, glances
from events_app.common.values import JsonObject
from events_app.common.visible_text import reveal
from events_app.payloads.calls import RiskLevel
from events_app.payloads.tools import ToolAssessed
from sessions_app.actions.models import USUAL, Action, Outcome
from sessions_app.admin.action_detail import action_sections
from sessions_app.admin.sessions import ByStarter, family_of, session_link


def _allowed_by(*ways: str) -> list[Q]:
    return [Q(allowed_by=way) & ~Q(allowed_by=USUAL["allowed_by"]) for way in ways]


def _by_unusual(column: str, label: str, among: Sequence[str]) -> Any:
    return by_column(column, label, among=among, unless=(column, USUAL[column]))


def _approval_or_grant() -> Case:
    """`authority` as an id. A rule's name is no id, and PostgreSQL would refuse to read it as one."""
    as_id = Cast(Replace(OuterRef("authority"), Value("-"), Value("")), UUIDField())
    return Case(When(In(OuterRef("allowed_by"), ["approval", "grant"]), then=as_id))


def _approved_by(**name: str) -> Q:
    votes = Vote.objects.filter(approval_id=_approval_or_grant(), voided=False).exclude(decision="reject")
    # Through an expression, or SQLite would take the index on the name and read all of that person's votes.
    return Q(
        Exists(votes.annotate(who=Concat("actor_name", Value(""), output_field=TextField())).filter(**name))
    )


class ByApprover(Filter):
    title = parameter_name = "approver"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(name, reveal(name)[:60]) for name in distinct_values(Vote, "actor_name")]

    def narrowing(self, value: str) -> Narrowing:
        """The actions that this person's vote, or their grant, let through."""
        granted = Grant.objects.filter(id=_approval_or_grant(), granter_name=value)
        first = Vote.objects.filter(actor_name=value).order_by("event_id").values_list("event_id", flat=True)
        if (since := first.first()) is None:
            return Narrowing(below=0)
        return Narrowing(
            _allowed_by("approval", "grant"), _approved_by(who=value) | Q(Exists(granted)), at_least=since
        )


def assessments(call_ids: Mapping[int, object]) -> dict[int, JsonObject]:
    """The verdict behind each of these events, which is committed just before it."""
    before = glances(event_id - 1 for event_id in call_ids)
    return {
        event_id: found.data.get("assessment", {})
        for event_id, call_id in call_ids.items()
        if (found := before.get(event_id - 1))
        and (found.type, found.data.get("call_id")) == (ToolAssessed.type_name, call_id)
    }


def policy_link(assessment: JsonObject) -> SafeString | None:
    """A link to the policy that judged a call, or None if there was no policy file."""
    version = field(assessment, "verdict.policy_hash")
    is_recorded = version and (field(assessment, "verdict.rule") or version != _NO_POLICY)
    return list_link("policy", short(version, 12), q=version) if is_recorded else None


_NO_POLICY = hashlib.sha256(b"").hexdigest()
# Every call of tier T2 or above is rated above low, so the indexes on the risk have all the risky ones.
_RISKY = [
    Q(risk_level=level) & ~Q(risk_level=USUAL["risk_level"]) for level in ("medium", "high", "critical", "")
]
QUESTIONS = {
    "risky_unasked": ("Risky, and approved by no person", Narrowing(_RISKY, ~Q(allowed_by="approval"))),
    "no_person": ("Ran with no person at all", Narrowing(scanned=Q(allowed_by__in=["default", "rule"]))),
    "deviated": ("Ran other arguments than were allowed", Narrowing([Q(deviation_event_id__isnull=False)])),
}


@admin.register(Action)
class ActionAdmin(RecordAdmin):
    key, stream = "event_id", "session_id"
    list_display = ["when", "call", "about", "risk", "allowed", "workflow", "starter", "result"]
    list_display_links = ["when", "call"]
    list_filter = [
        ByDate,
        by_question(QUESTIONS),
        _by_unusual("outcome", "outcome", Outcome.values),
        _by_unusual("risk_level", "risk", [each for each in get_args(RiskLevel) if each != "unrated"]),
        _by_unusual("allowed_by", "allowed by", ["approval", "grant", "rule", "default"]),
        ByApprover,
        by_column("tool", "tool"),
        by_column("workflow_id", "workflow"),
        ByStarter,
    ]
    search_fields = ["tool", "workflow_id", "starter_name", "outcome", "risk_level"]
    search_help_text = (
        "A session's or a grant's id or its start, or text in the arguments or any other column."
    )
    told_by, told_in = "event_id", ("arguments",)

    call = column("Tool", "tool")
    starter = column("Starter", "starter_name")

    def search(self, term: str) -> Narrowing:
        if family := family_of(term):
            return Narrowing([Q(session_id__in=family)])
        span = id_span(term)
        if span and (grant := Grant.objects.filter(id__range=span).first()):
            return Narrowing(
                _allowed_by("grant"), Q(authority=str(grant.id)), at_least=grant.created_event_id
            )
        return super().search(term)

    def shown_with(self, term: str) -> Q:
        granted = Grant.objects.filter(id=_approval_or_grant(), granter_name__icontains=term)
        by_people = Q(allowed_by__in=["approval", "grant"]) & (
            _approved_by(who__icontains=term) | Q(Exists(granted))
        )
        by_rule = Q(allowed_by="rule", authority__icontains=term)
        return super().shown_with(term) | Q(tier=term.upper()) | by_rule | by_people

    def enrich(self, rows: Sequence[Any]) -> None:
        events = glances(row.event_id for row in rows)
        judged = assessments(
            {row.event_id: row.call_id for row in rows if row.allowed_by in ("rule", "default")}
        )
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
            row.assessment = judged.get(row.event_id, {})

    @admin.display(description="At (UTC)")
    def when(self, action: Any) -> SafeString:
        return text(action.event and action.event.at)

    @admin.display(description="Arguments")
    def about(self, action: Any) -> SafeString:
        return described(action, call_in_words(action.event))

    def risk(self, action: Action) -> SafeString:
        return joined([action.tier, badge(action.risk_level)], "\N{NO-BREAK SPACE}")

    @admin.display(description="Allowed by")
    def allowed(self, action: Any) -> SafeString:
        people = ", ".join(action.people)
        if action.allowed_by == "approval":
            return link("approval", action.authority, people)
        if action.allowed_by == "grant":
            return link("grant", action.authority, joined(["grant", short(action.authority), "of", people]))
        why = brief(action.authority, 80) if action.allowed_by == "rule" else text("the default")
        version = policy_link(action.assessment)
        return joined([why, "in policy", version]) if version else why

    @admin.display(description="Outcome")
    def result(self, action: Action) -> SafeString:
        flag = [link("event", action.deviation_event_id, "other arguments")] * bool(action.deviation_event_id)
        return joined([badge(action.outcome), *flag])

    @admin.display(description="Session")
    def workflow(self, action: Action) -> SafeString:
        return session_link(action.session_id, action.workflow_id)

    def heading(self, row: Action) -> str:
        return f"Action: {row.tool}"

    def sections(self, request: HttpRequest, row: Action) -> Iterator[Section]:
        return action_sections(row)
