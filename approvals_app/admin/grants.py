from collections.abc import Iterator, Sequence
from typing import Any

from django.contrib import admin
from django.http import HttpRequest
from django.utils.safestring import SafeString

from approvals_app.models import Grant
from events_app import store
from events_app.admin.base import RecordAdmin, column, described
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
    short,
    table,
)
from events_app.admin.filters import ByDate, by_column
from events_app.admin.summaries import call_in_words, glances
from events_app.payloads.outlines import ERASED

USES_LISTED = 50


@admin.register(Grant)
class GrantAdmin(RecordAdmin):
    key, id_columns = "created_event_id", ("id", "approval_id", "session_id")
    list_display = ["made", "about", "granter", "covers", "until", "state"]
    list_display_links = ["made", "about"]
    list_filter = [
        ByDate,
        by_column("granter_name", "granter"),
        by_column("tool", "tool"),
        by_column("workflow_id", "workflow"),
    ]
    search_fields = ["tool", "workflow_id", "granter_name"]
    told_by, told_in = "created_event_id", ("arguments",)
    search_help_text = "A grant's or a request's id, or text in the call, tool, workflow or granter."

    made = column("Made (UTC)", "created_at")
    granter = column("Granter", "granter_kind", "granter_name", show=person)
    until = column("Until (UTC)", "expires_at")
    state = column("Status", "status", show=badge)

    def enrich(self, rows: Sequence[Any]) -> None:
        events = glances(row.created_event_id for row in rows)
        for row in rows:
            row.event = events.get(row.created_event_id)

    @admin.display(description="Call")
    def about(self, grant: Any) -> SafeString:
        return described(grant, f"{grant.tool}: {call_in_words(grant.event) or grant.summary}")

    @admin.display(description="Scope")
    def covers(self, grant: Grant) -> SafeString:
        if grant.scope == "session":
            return link(
                "session", grant.session_id, joined([grant.workflow_id, "session", short(grant.session_id)])
            )
        return list_link("session", f"workflow {grant.workflow_id}", workflow=grant.workflow_id)

    def heading(self, row: Grant) -> str:
        return f"Grant: {row.tool}"

    def sections(self, request: HttpRequest, row: Grant) -> Iterator[Section]:
        created = store.load_event(row.created_event_id)
        revoked = [link("event", row.revoked_event_id, row.revoked_at), "by", row.revoker_name]
        about = {
            "Id": row.id,
            "Status": self.state(row),
            "Granted by": created.actor,
            "At (UTC)": link("event", created.id, created.at),
            "On request": link("approval", row.approval_id),
            "Scope": self.covers(row),
            "Until (UTC)": row.expires_at,
            "Revoked (UTC)": joined(revoked) if row.revoked_at else None,
            "Because": row.revoked_because or None,
            "Tool": row.tool,
            "Arguments": ERASED if created.is_erased else data(created.data.get("arguments")),
        }
        yield Section("Grant", facts(about))
        uses = (
            (link("action", use.event_id, use.at), link("session", use.session_id))
            for use in row.uses.order_by("-event_id")[:USES_LISTED]
        )
        every_use = note(list_link("action", "Every use", allowed_by="grant", q=row.id))
        yield Section("Latest uses", joined([table(["At (UTC)", "Session"], uses), every_use]))
