"""The calls that the policy denied. They never ran, so they are not among the actions."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils.safestring import SafeString

from approvals_app.admin.request_detail import judgement
from events_app import store
from events_app.admin import sheets
from events_app.admin.base import RecordAdmin, column
from events_app.admin.display import Section, brief, data, facts, link, text
from events_app.admin.filters import ByDate, Filter, distinct_values
from events_app.admin.keyset import Narrowing
from events_app.admin.summaries import arguments_in_words, field, glances
from events_app.common.errors import NotFound
from events_app.common.values import JsonObject
from events_app.common.visible_text import reveal
from events_app.envelope import Event
from events_app.payloads.outlines import ERASED
from events_app.payloads.tools import ToolAssessed, ToolRefused
from sessions_app.actions import lookup
from sessions_app.actions.models import Action, DeniedCall
from sessions_app.admin.action_detail import PROPOSERS, proposal
from sessions_app.admin.actions import assessments, policy_link
from sessions_app.admin.sessions import EventsByWorkflow, family_of, session_link
from sessions_app.models import Session


def _whose(test: Callable[[JsonObject], bool]) -> Callable[[Collection[int]], Collection[int]]:
    """An erased event's fields are in its outline, where no query reaches them."""
    return lambda ids: {key for key, event in glances(ids).items() if test(event.data)}


class ByTool(Filter):
    title = parameter_name = "tool"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(name, reveal(name)[:60]) for name in distinct_values(Action, "tool")]

    def narrowing(self, value: str) -> Narrowing:
        return Narrowing(confirm=_whose(lambda refusal: refusal.get("tool") == value))


@admin.register(DeniedCall)
class DeniedCallAdmin(RecordAdmin):
    key, stream = "id", "session_id"
    list_display = ["when", "call", "about", "why", "policy", "workflow", "starter"]
    list_display_links = ["when", "call"]
    list_filter = [ByDate, ByTool, EventsByWorkflow]
    search_fields = ["type"]
    search_help_text = "A session's id or its start, or any text that the list shows."

    when = column("At (UTC)", "at")
    starter = column("Starter", "starter_name")

    def get_queryset(self, request: HttpRequest) -> QuerySet[DeniedCall]:
        return DeniedCall.objects.defer("payload")

    def scope(self) -> Narrowing:
        is_denied = _whose(lambda refusal: refusal.get("reason") == "denied")
        likely = Q(payload__contains='"reason":"denied"') | Q(salt=b"")
        return Narrowing([Q(type=ToolRefused.type_name)], likely, confirm=is_denied)

    def search(self, term: str) -> Narrowing:
        if family := family_of(term):
            return Narrowing([Q(session_id__in=family)])

        def shows_it(ids: Collection[int]) -> Collection[int]:
            self.enrich(rows := list(DeniedCall.objects.filter(id__in=ids)))
            wanted = term.casefold()
            return {row.id for row in rows if wanted in "\n".join(sheets.cells(self, row)[1:]).casefold()}

        return Narrowing(confirm=shows_it)

    def enrich(self, rows: Sequence[Any]) -> None:
        refusals = glances(row.id for row in rows)
        judged = assessments({row.id: refusals[row.id].data.get("call_id") for row in rows})
        sessions = Session.objects.only("workflow_id", "starter_name").in_bulk(
            {row.session_id for row in rows}
        )
        for row in rows:
            row.refusal, row.assessment = refusals[row.id], judged.get(row.id, {})
            session = sessions.get(row.session_id)
            row.workflow_id, row.starter_name = (
                (session.workflow_id, session.starter_name) if session else ("", "")
            )

    @admin.display(description="Tool")
    def call(self, row: Any) -> SafeString:
        return text(row.refusal.data.get("tool"))

    @admin.display(description="Arguments")
    def about(self, row: Any) -> SafeString:
        if row.refusal.is_erased:
            return text(ERASED)
        arguments = field(row.assessment, "call.arguments")
        # Release 0.1.0 kept a denied call's arguments only where it was proposed.
        return brief(
            arguments_in_words(_proposed(store.read_ids([row.id])[0]) if arguments is None else arguments)
        )

    def why(self, row: Any) -> SafeString:
        reason = field(row.assessment, "verdict.reason") or row.refusal.data.get("message")
        return brief(reason or field(row.assessment, "verdict.rule") or "", 100)

    @admin.display(description="Policy version")
    def policy(self, row: Any) -> SafeString:
        return policy_link(row.assessment) or text(None)

    @admin.display(description="Session")
    def workflow(self, row: Any) -> SafeString:
        return session_link(row.session_id, row.workflow_id)

    def heading(self, row: DeniedCall) -> str:
        return "Denied call"

    def sections(self, request: HttpRequest, row: Any) -> Iterator[Section]:
        event = store.load_event(row.id)
        if not isinstance(refusal := event.payload, ToolRefused) or refusal.reason != "denied":
            raise NotFound("There is no such denied call.")
        self.enrich([row])
        about: dict[str, object] = {
            "At (UTC)": link("event", event.id, event.at),
            "Tool": refusal.tool,
            "Session": self.workflow(row),
            "Started by": row.starter_name,
            "It was told": data(refusal.message),
        }
        assessed = lookup.latest_about(event, refusal.call_id, [ToolAssessed])
        if row.assessment and assessed and isinstance(assessed.payload, ToolAssessed):
            about |= judgement(assessed.payload.assessment.risk, assessed.payload.assessment.verdict)
        yield Section("Refusal", facts(about))
        if proposed := lookup.latest_about(event, refusal.call_id, PROPOSERS):
            yield Section("Proposal", proposal(proposed, refusal.call_id))


def _proposed(refusal: Event) -> Any:
    call_id = refusal.data["call_id"]
    try:
        found = lookup.latest_about(refusal, call_id, PROPOSERS)
    except store.TamperedLog:
        return None
    return found and lookup.holder_of(found, call_id).get("arguments")
