from collections.abc import Iterator

from django.contrib import admin
from django.db.models import Q
from django.http import HttpRequest
from django.utils.safestring import SafeString

from approvals_app.models import PolicyVersion
from events_app import store
from events_app.admin.base import RecordAdmin, column
from events_app.admin.display import Section, badge, block, data, difference, facts, link, note
from events_app.admin.filters import ByDate
from events_app.admin.keyset import Narrowing


@admin.register(PolicyVersion)
class PolicyVersionAdmin(RecordAdmin):
    key = "event_id"
    list_display = ["version", "in_force_from", "state"]
    list_filter = [ByDate]
    search_fields = ["hash"]
    search_help_text = "A version's hash."

    in_force_from = column("In force from (UTC)", "at")

    def search(self, term: str) -> Narrowing:
        return Narrowing(indexed=[Q(hash=term)]) if len(term) == 64 else super().search(term)

    def version(self, policy: PolicyVersion) -> str:
        return policy.hash[:12]

    @admin.display(description="Status")
    def state(self, policy: PolicyVersion) -> SafeString:
        return badge("faulty" if policy.is_faulty else "loaded")

    def sections(self, request: HttpRequest, row: PolicyVersion) -> Iterator[Section]:
        policy = store.load_event(row.event_id).data
        about = {
            "Hash": row.hash,
            "In force from (UTC)": link("event", row.event_id, row.at),
            "Faults, which denied every call": data(policy["faults"]) if policy.get("faults") else None,
        }
        yield Section("Policy", facts(about))
        if earlier := PolicyVersion.objects.filter(event_id__lt=row.event_id).order_by("-event_id").first():
            before = store.load_event(earlier.event_id).data["text"]
            yield Section("What changed", difference(before, policy["text"], str(earlier), str(row)))
        yield Section("Text", block(policy["text"]) if policy["text"] else note("There were no rules."))
