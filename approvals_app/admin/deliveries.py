from collections.abc import Iterator

from django.contrib import admin
from django.http import HttpRequest
from django.utils.safestring import SafeString

from approvals_app.models import Delivery, DeliveryStatus
from events_app.admin.base import RecordAdmin, column
from events_app.admin.display import Section, badge, brief, facts, link
from events_app.admin.filters import by_column


@admin.register(Delivery)
class DeliveryAdmin(RecordAdmin):
    """The queue of notifications. It is not part of the log, and has a key of its own."""

    key, id_columns = "id", ("approval_id",)
    list_display = ["id", "topic", "to", "about", "state", "attempts", "last_attempt", "problem"]
    list_filter = [by_column("status", "status", among=DeliveryStatus.values)]
    search_fields = ["target", "topic", "status", "error"]
    search_help_text = "A request's id, or text in the target, topic or error."

    to = column("To", "target")
    state = column("Status", "status", show=badge)
    last_attempt = column("Last attempt (UTC)", "attempted_at")
    problem = column("Problem", "error", show=brief)

    def about(self, delivery: Delivery) -> SafeString:
        if delivery.approval_id:
            return link("approval", delivery.approval_id)
        return link("event", delivery.event_id, f"event {delivery.event_id}")

    def sections(self, request: HttpRequest, row: Delivery) -> Iterator[Section]:
        about = {
            "About": self.about(row),
            "Status": self.state(row),
            "Attempts": row.attempts,
            "Last attempt (UTC)": row.attempted_at,
            "Next attempt (UTC)": row.due_at,
            "Error": row.error or None,
        }
        yield Section("Notification", facts(about))
