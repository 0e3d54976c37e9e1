import json
from collections.abc import Iterator, Sequence
from typing import Any

from django.contrib import admin
from django.db.models import prefetch_related_objects
from django.http import HttpRequest
from django.utils.safestring import SafeString

from approvals_app.admin.request_detail import TOLD_IN, about, request_sections
from approvals_app.models import ActionOutcome, Vote
from events_app.admin.base import RecordAdmin, column, described
from events_app.admin.display import Section, badge, brief, data, facts, link, person, text
from events_app.admin.filters import ByDate, by_column
from events_app.admin.summaries import glances


@admin.register(Vote)
class VoteAdmin(RecordAdmin):
    key, stream, id_columns = "event_id", "approval__stream_id", ("approval_id",)
    list_display = ["when", "voter", "roles_then", "via", "vote", "about", "said", "counted"]
    list_filter = [
        ByDate,
        by_column("actor_name", "voter"),
        by_column("decision", "decision", among=["approve", "reject"]),
    ]
    search_fields = ["actor_name", "comment", "roles", "via", "decision", "approval__tool"]
    told_by, told_in = "approval__terms_event_id", TOLD_IN
    search_help_text = "A request's id, or text in the request or any other column."

    when = column("At (UTC)", "at")
    voter = column("Voter", "actor_kind", "actor_name", show=person)
    vote = column("Decision", "decision", show=badge)

    def enrich(self, rows: Sequence[Any]) -> None:
        prefetch_related_objects(rows, "approval")
        terms = glances(row.approval.terms_event_id for row in rows)
        for row in rows:
            row.terms = terms.get(row.approval.terms_event_id)

    def roles_then(self, vote: Vote) -> SafeString:
        return text(vote.roles.replace(",", ", "))

    @admin.display(description="Request")
    def about(self, vote: Any) -> SafeString:
        return link("approval", vote.approval_id, described(vote, about(vote.approval, vote.terms)))

    @admin.display(description="Comment")
    def said(self, vote: Vote) -> SafeString:
        return brief(vote.comment, 60)

    def counted(self, vote: Vote) -> SafeString:
        if vote.voided:
            return text(False)
        is_unused = vote.approval.outcome in (ActionOutcome.STALE, ActionOutcome.NOT_RUN)
        return text("yes, but never used" if is_unused else True)

    def heading(self, row: Vote) -> str:
        return f"Vote by {row.actor_name}"

    def sections(self, request: HttpRequest, row: Vote) -> Iterator[Section]:
        self.enrich([row])
        known = {
            "Who": self.voter(row),
            "Roles then": self.roles_then(row),
            "Groups then": row.groups.replace(",", ", ") or None,
            "Through": row.via,
            "Decision": self.vote(row),
            "Option": row.option,
            "Fields": data(fields) if (fields := json.loads(row.fields_json)) else None,
            "Comment": data(row.comment) if row.comment else None,
            "On digest": row.digest,
            "Counted": self.counted(row),
            "Lapsed": row.lapse or None,
            "At (UTC)": link("event", row.event_id, row.at),
            "Request": self.about(row),
        }
        yield Section("Vote", facts(known))
        yield from request_sections(row.approval)
