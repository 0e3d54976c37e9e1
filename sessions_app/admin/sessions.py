from collections.abc import Iterator
from typing import Any
from uuid import UUID

from django.contrib import admin
from django.db.models import OuterRef, Q, Subquery
from django.db.models.lookups import Exact
from django.http import HttpRequest
from django.urls import URLPattern, path
from django.utils.html import format_html
from django.utils.safestring import SafeString

from events_app import store
from events_app.admin.base import RecordAdmin, column, id_span
from events_app.admin.changelist import as_id
from events_app.admin.display import (
    Section,
    badge,
    brief,
    data,
    facts,
    joined,
    link,
    list_link,
    note,
    person,
    short,
    status,
    table,
    text,
)
from events_app.admin.events import EventAdmin, timeline
from events_app.admin.filters import ByDate, Filter, by_column, distinct_values
from events_app.admin.keyset import Narrowing
from events_app.common.visible_text import reveal
from events_app.models import StoredEvent
from sessions_app import selectors
from sessions_app.actions.models import Action
from sessions_app.admin.erasing import erase_page
from sessions_app.guided.models import GuidedSession
from sessions_app.models import ACTIVE, Session, Status
from workflows_app.models import WorkflowVersion

EVENTS_LISTED = 200
CHILDREN_LISTED = 100
VERSIONS_OFFERED = 20


class ByStarter(Filter):
    """The choices are everybody who has done anything, as the log has an index of them."""

    title = parameter_name = "starter"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        people = distinct_values(StoredEvent, "actor_name", ("actor_kind", "system"))
        return [(name, reveal(name)[:60]) for name in people]

    def narrowing(self, value: str) -> Narrowing:
        return Narrowing(scanned=Q(starter_name=value))


class ByVersion(Filter):
    """The choices are the newest versions, of the chosen workflow if there is one."""

    title = parameter_name = "version"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        versions = WorkflowVersion.objects.order_by("-event_id")
        if workflow := request.GET.get("workflow"):
            versions = versions.filter(workflow_id=workflow)
        newest = dict(versions.values_list("hash", "workflow_id")[:VERSIONS_OFFERED])
        if chosen := self.value():
            newest.setdefault(chosen, "version")
        return [(key, reveal(f"{name[:50]} {key[:12]}")) for key, name in newest.items()]

    def narrowing(self, value: str) -> Narrowing:
        # Lists show only the start of a hash.
        whole = WorkflowVersion.objects.filter(
            hash__range=(value, value.ljust(64, "f")), hash__startswith=value
        )
        return Narrowing(
            [
                Q(workflow_hash=key)
                for key in whole.values_list("hash", flat=True)[:VERSIONS_OFFERED] or [value]
            ]
        )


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


def family_of(term: str) -> list[UUID]:
    """The sessions whose id starts with the term, and their descendants."""
    span = id_span(term)
    named = Session.objects.filter(id__range=span).values_list("id", flat=True) if span else ()
    return [each for key in named for each in (key, *selectors.descendants(key))]


def session_link(session_id: UUID, workflow_id: str) -> SafeString:
    return link("session", session_id, joined([workflow_id, short(session_id)]))


def version_link(workflow_id: str, workflow_hash: str) -> SafeString:
    if not workflow_hash:
        return text(workflow_id)
    return link("version", workflow_hash, f"{workflow_id}, version {workflow_hash[:12]}")


@admin.register(Session)
class SessionAdmin(RecordAdmin):
    key, stream, id_columns = "started_event_id", "id", ("id", "root_id")
    offers_erasure = True
    list_display = ["started", "workflow", "version", "short_id", "starter", "state", "at_stage", "failure"]
    list_display_links = ["started", "workflow", "short_id"]
    list_filter = [
        ByDate,
        by_column("workflow_id", "workflow"),
        ByVersion,
        by_column("status", "status", among=Status.values),
        by_column("kind", "kind", among=["hosted", "guided", "governed"], indexed=False),
        ByStarter,
    ]
    search_fields = ["workflow_id", "starter_name", "status", "stage", "failure_reason", "failure_message"]
    search_help_text = "A session's id, its start or a guided index, or any text that the list shows."

    started = column("Started (UTC)", "started_at")
    workflow = column("Workflow", "workflow_id")
    starter = column("Starter", "starter_kind", "starter_name", show=person)
    state = column("Status", "status", "erased_at", show=status)
    at_stage = column("Stage", "stage")

    def shown_with(self, term: str) -> Q:
        shown = super().shown_with(term) | Q(failure_attribution=term.lower())
        shown |= Q(workflow_hash__startswith=term.lower()) if id_span(term[:12]) else Q()
        return shown | Q(erased_at__isnull=False) if term.lower() == "erased" else shown

    def version(self, session: Session) -> SafeString:
        return link("version", session.workflow_hash, short(session.workflow_hash, 12))

    def search(self, term: str) -> Narrowing:
        guided = GuidedSession.objects.filter(index=term.upper()).first()
        return super().search(str(guided.id) if guided else term)

    @admin.display(description="Id")
    def short_id(self, session: Session) -> SafeString:
        child = SafeString('<span class="quiet">(child)</span>') if session.parent_id else None
        return joined(filter(None, [short(session.id), child]))

    def failure(self, session: Session) -> SafeString:
        if not session.failure_reason:
            return text(None)
        return brief(
            f"{session.failure_reason} ({session.failure_attribution}): {session.failure_message}", 90
        )

    def get_urls(self) -> list[URLPattern]:
        return [path("erase/", self.admin_site.admin_view(erase_page), name="erase"), *super().get_urls()]

    def is_erasable(self, row: Session) -> bool:
        return not (row.parent_id or row.erased_at or row.status in ACTIVE)

    def heading(self, row: Session) -> str:
        return f"Session of {row.workflow_id}"

    def sections(self, request: HttpRequest, row: Session) -> Iterator[Section]:
        below = selectors.descendants(row.id)
        own, theirs = (Action.objects.filter(session_id__in=ids).count() for ids in ([row.id], below))
        ran = f"{own + theirs:,}, of which its descendants ran {theirs:,}" if below else f"{own:,}"
        lists = {"approval": "Requests", "denied": "Denied calls", "event": "Its own events"}
        related = [list_link(kind, label, q=row.id) for kind, label in lists.items()]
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
            "Failure": f"{row.failure_reason} ({row.failure_attribution}): {row.failure_message}"
            if row.failure_reason
            else None,
            "Parent": link("session", row.parent_id) if row.parent_id else None,
            "Workspace": row.workspace_path or None,
            "Model use": _usage(row) if row.turns else None,
            "Forked from": link("session", row.forked_from) if row.forked_from else None,
            "Team": ", ".join(row.teams) or None,
            "Actions": list_link("action", ran, q=row.id),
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
