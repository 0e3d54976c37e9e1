from collections.abc import Iterator, Sequence
from typing import Any

from django.contrib import admin
from django.db.models import Q
from django.http import HttpRequest
from django.utils.dateparse import parse_datetime
from django.utils.safestring import SafeString

from approvals_app.models import PolicyVersion
from events_app import store
from events_app.admin.base import RecordAdmin, column
from events_app.admin.display import (
    Section,
    badge,
    block,
    data,
    difference,
    facts,
    joined,
    link,
    note,
    short,
    text,
)
from events_app.admin.filters import ByDate
from events_app.admin.keyset import Narrowing
from events_app.admin.summaries import glances


@admin.register(PolicyVersion)
class PolicyVersionAdmin(RecordAdmin):
    key = "event_id"
    list_display = ["version", "first_used", "saved", "commit", "author", "state"]
    list_filter = [ByDate]
    search_fields = ["hash"]
    search_help_text = "The start of a version's hash or of a commit, or text in the author."
    told_by, told_in = "event_id", ("commit", "author")

    first_used = column("First used (UTC)", "at")

    def search(self, term: str) -> Narrowing:
        return Narrowing(indexed=[Q(hash=term)]) if len(term) == 64 else super().search(term)

    def shown_with(self, term: str) -> Q:
        return Q(hash__startswith=term.lower())

    def enrich(self, rows: Sequence[Any]) -> None:
        events = glances(row.event_id for row in rows)
        for row in rows:
            row.origin = events[row.event_id].data if row.event_id in events else {}

    def version(self, policy: PolicyVersion) -> SafeString:
        return short(policy.hash, 12)

    @admin.display(description="File saved (UTC)")
    def saved(self, policy: Any) -> SafeString:
        return text(parse_datetime(policy.origin.get("saved_at") or ""))

    def commit(self, policy: Any) -> SafeString:
        if not (commit := policy.origin.get("commit")):
            return text(None)
        return joined(
            [short(commit, 12), badge("changed_since")]
            if policy.origin.get("is_uncommitted")
            else [short(commit, 12)]
        )

    def author(self, policy: Any) -> SafeString:
        return text(policy.origin.get("author"))

    @admin.display(description="Status")
    def state(self, policy: PolicyVersion) -> SafeString:
        return badge("faulty" if policy.is_faulty else "loaded")

    def sections(self, request: HttpRequest, row: PolicyVersion) -> Iterator[Section]:
        policy = store.load_event(row.event_id).data
        about = {
            "Hash": row.hash,
            "First used (UTC)": link("event", row.event_id, row.at),
            "File saved (UTC)": parse_datetime(policy.get("saved_at") or ""),
            "Last commit": policy.get("commit") or None,
            "Its author": policy.get("author") or None,
            "Not committed": "The file differed from that commit." if policy.get("is_uncommitted") else None,
            "Faults, which denied every call": data(policy["faults"]) if policy.get("faults") else None,
        }
        yield Section("Policy", facts(about))
        if earlier := PolicyVersion.objects.filter(event_id__lt=row.event_id).order_by("-event_id").first():
            before = store.load_event(earlier.event_id).data["text"]
            yield Section("What changed", difference(before, policy["text"], str(earlier), str(row)))
        yield Section("Text", block(policy["text"]) if policy["text"] else note("There were no rules."))
