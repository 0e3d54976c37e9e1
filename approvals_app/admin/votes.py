import json
from collections.abc import Iterator, Sequence
from typing import Any

from django.contrib import admin
from django.db.models import prefetch_related_objects
from django.http import HttpRequest
from django.utils.safestring import SafeString

from approvals_app.admin.request_detail import request_sections
from approvals_app.models import Vote
from events_app.admin.base import RecordAdmin, column
from events_app.admin.display import Section, badge, brief, data, facts, link, person, text
from events_app.admin.filters import ByDate, by_column


@admin.register(Vote)
class VoteAdmin(RecordAdmin):
    key, stream, id_columns = "event_id", "approval__stream_id", ("approval_id",)
    list_display = ["when", "voter", "roles_then", "via", "vote", "about", "said", "counted"]
    list_filter = [
        ByDate,
        by_column("actor_name", "voter"),
        by_column("decision", "decision", among=["approve", "reject"]),
    ]
    search_fields = ["actor_name", "comment", "digest"]
    search_help_text = "A request's id, or text in the voter's name or comment."

    when = column("At (UTC)", "at")
    voter = column("Voter", "actor_kind", "actor_name", show=person)
    vote = column("Decision", "decision", show=badge)

    def enrich(self, rows: Sequence[Any]) -> None:
        prefetch_related_objects(rows, "approval")

    def roles_then(self, vote: Vote) -> SafeString:
        return text(vote.roles.replace(",", ", "))

    @admin.display(description="Request")
    def about(self, vote: Vote) -> SafeString:
        return link("approval", vote.approval_id, brief(vote.approval.summary or vote.approval.kind))

    @admin.display(description="Comment")
    def said(self, vote: Vote) -> SafeString:
        return brief(vote.comment, 60)

    def counted(self, vote: Vote) -> SafeString:
        return text(not vote.voided)

    def heading(self, row: Vote) -> str:
        return f"Vote by {row.actor_name}"

    def sections(self, request: HttpRequest, row: Vote) -> Iterator[Section]:
        about = {
            "Who": self.voter(row),
            "Roles then": self.roles_then(row),
            "Groups then": row.groups.replace(",", ", ") or None,
            "Through": row.via,
            "Decision": self.vote(row),
            "Option": row.option,
            "Fields": data(fields) if (fields := json.loads(row.fields_json)) else None,
            "Comment": data(row.comment) if row.comment else None,
            "On digest": row.digest,
            "Counted": not row.voided,
            "Lapsed": row.lapse or None,
            "At (UTC)": link("event", row.event_id, row.at),
            "Request": self.about(row),
        }
        yield Section("Vote", facts(about))
        yield from request_sections(row.approval)
