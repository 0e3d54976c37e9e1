from collections.abc import Iterator
from typing import Any

from django.contrib import admin
from django.db.models import OuterRef, Q, Subquery
from django.db.models.lookups import Exact
from django.http import HttpRequest
from django.urls import URLPattern, path
from django.utils.html import format_html
from django.utils.safestring import SafeString

from events_app import store
from events_app.admin.base import RecordAdmin, column
from events_app.admin.changelist import as_id
from events_app.admin.display import (
    Section,
    badge,
    data,
    facts,
    joined,
    link,
    list_link,
    note,
    person,
    status,
    table,
    text,
)
from events_app.admin.events import EventAdmin, timeline
from events_app.admin.filters import ByDate, Filter, by_column, distinct_values
from events_app.admin.keyset import Narrowing
from events_app.common.visible_text import reveal
from events_app.models import StoredEvent
from sessions_app.admin.erasing import erase_page
from sessions_app.guided.models import GuidedSession
from sessions_app.models import ACTIVE, Session, Status

EVENTS_LISTED = 200
CHILDREN_LISTED = 100


class ByStarter(Filter):
    """The choices are everybody who has done anything, as the log has an index of them."""

    title = parameter_name = "starter"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        people = distinct_values(StoredEvent, "actor_name", ("actor_kind", "system"))
        return [(name, reveal(name)[:60]) for name in people]

    def narrowing(self, value: str) -> Narrowing:
        return Narrowing(scanned=Q(starter_name=value))


class EventsByWorkflow(Filter):
    title = parameter_name = "workflow"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(name, reveal(name)[:60]) for name in distinct_values(Session, "workflow_id")]

    def narrowing(self, value: str) -> Narrowing:
        starts = Session.objects.filter(workflow_id=value).order_by("started_event_id")
        first = starts.values_list("started_event_id", flat=True).first()
        if first is None:
            return Narrowing(below=0)
        workflow = Subquery(Session.objects.filter(id=OuterRef("session_id")).values("workflow_id"))
        return Narrowing(scanned=Q(Exact(workflow, value)), at_least=first)


# The log knows nothing of sessions, so its list gets this filter from here.
EventAdmin.list_filter = [*EventAdmin.list_filter[:-1], EventsByWorkflow, EventAdmin.list_filter[-1]]


def version_link(workflow_id: str, workflow_hash: str) -> SafeString:
    if not workflow_hash:
        return text(workflow_id)
    return link("version", workflow_hash, f"{workflow_id}, version {workflow_hash[:12]}")


@admin.register(Session)
class SessionAdmin(RecordAdmin):
    key, stream, id_columns = "started_event_id", "id", ("id", "root_id")
    offers_erasure = True
    list_display = ["started", "workflow", "short_id", "starter", "state", "at_stage", "failure"]
    list_display_links = ["started", "workflow", "short_id"]
    list_filter = [
        ByDate,
        by_column("workflow_id", "workflow"),
        by_column("status", "status", among=Status.values),
        by_column("kind", "kind", among=["hosted", "guided", "governed"], indexed=False),
        ByStarter,
    ]
    search_fields = ["id", "workflow_id", "starter_name", "failure_reason", "failure_message"]
    search_help_text = "A session's id or guided index, or text in its workflow, starter or failure."

    started = column("Started (UTC)", "started_at")
    workflow = column("Workflow", "workflow_id")
    starter = column("Starter", "starter_kind", "starter_name", show=person)
    state = column("Status", "status", "erased_at", show=status)
    at_stage = column("Stage", "stage")

    def search(self, term: str) -> Narrowing:
        guided = GuidedSession.objects.filter(index=term.upper()).first()
        return super().search(str(guided.id) if guided else term)

    @admin.display(description="Id")
    def short_id(self, session: Session) -> str:
        return str(session.id)[:8]

    def failure(self, session: Session) -> SafeString:
        return text(session.failure_reason and f"{session.failure_reason} ({session.failure_attribution})")

    def get_urls(self) -> list[URLPattern]:
        return [path("erase/", self.admin_site.admin_view(erase_page), name="erase"), *super().get_urls()]

    def is_erasable(self, row: Session) -> bool:
        return not (row.parent_id or row.erased_at or row.status in ACTIVE)

    def heading(self, row: Session) -> str:
        return f"Session of {row.workflow_id}"

    def sections(self, request: HttpRequest, row: Session) -> Iterator[Section]:
        related = [
            list_link(kind, f"{kind.capitalize()}s", q=row.id) for kind in ("action", "approval", "event")
        ]
        about = {
            "Id": row.id,
            "Workflow": version_link(row.workflow_id, row.workflow_hash),
            "Kind": row.kind,
            "Index": GuidedSession.objects.filter(id=row.id).first(),
            "Started by": self.starter(row),
            "Started (UTC)": row.started_at,
            "Finished (UTC)": row.finished_at,
            "Status": self.state(row),
            "Stage": row.stage,
            "Failure": joined([self.failure(row), row.failure_message]) if row.failure_reason else None,
            "Parent": link("session", row.parent_id) if row.parent_id else None,
            "Workspace": row.workspace_path or None,
            "Model use": _usage(row) if row.turns else None,
            "Related": joined(related, " \N{MIDDLE DOT} "),
        }
        yield Section("Session", facts(about))
        children = Session.objects.filter(root_id=row.root_id, parent_id=row.id).order_by("started_event_id")
        if listed := children[:CHILDREN_LISTED]:
            rows = ((link("session", each.id), each.workflow_id, badge(each.status)) for each in listed)
            family = note(list_link("session", "The whole family", q=row.root_id))
            yield Section("Children", joined([table(["Session", "Workflow", "Status"], rows), family]))
        yield Section("Events", _events(row, after=as_id(request.GET.get("after", "")) or 0))
        if not row.erased_at:
            yield Section(
                "Inputs", facts({"Inputs": data(store.load_event(row.started_event_id).data["inputs"])})
            )


def _usage(session: Session) -> str:
    tokens = f"{session.input_tokens:,} tokens in and {session.output_tokens:,} out"
    estimated = " (partly estimated)" if session.estimated_calls else ""
    cost = "not all priced" if session.unpriced_calls else f"${session.cost:.4f}"
    return f"{session.turns:,} turns, {tokens}{estimated}, {cost}"


def _events(session: Session, *, after: int) -> SafeString:
    stream = StoredEvent.objects.filter(session_id=session.id, sequence__gt=after).order_by("sequence")
    events = list(stream[: EVENTS_LISTED + 1])
    shown = timeline(events[:EVENTS_LISTED])
    if len(events) <= EVENTS_LISTED:
        return shown
    return joined([shown, note(format_html('<a href="?after={}">Later events</a>', events[-2].sequence))])
