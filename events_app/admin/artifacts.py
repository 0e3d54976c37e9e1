from collections.abc import Iterator, Sequence
from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.safestring import SafeString

from events_app import store
from events_app.admin.base import RecordAdmin
from events_app.admin.display import Section, block, facts, link, note, short, stream_link, text
from events_app.admin.filters import ByDate
from events_app.admin.keyset import Narrowing
from events_app.common.errors import NotFound
from events_app.models import Artifact, StoredEvent


@admin.register(Artifact)
class ArtifactAdmin(RecordAdmin):
    key = "event_id"
    list_display = ["address", "size", "when", "first_used_by", "in_stream"]
    list_filter = [ByDate]
    search_fields = ["sha256"]
    search_help_text = "A SHA-256 or its start."

    def get_queryset(self, request: HttpRequest) -> QuerySet[Artifact]:
        return Artifact.objects.defer("content")

    def search(self, term: str) -> Narrowing:
        start = term.lower()
        if len(start) < 6:
            return Narrowing(scanned=Q(sha256__startswith=start))
        return Narrowing(indexed=[Q(sha256__range=(start.ljust(64, "0"), start.ljust(64, "f")))])

    def enrich(self, rows: Sequence[Any]) -> None:
        events = StoredEvent.objects.only("type", "at", "session_id").in_bulk([row.event_id for row in rows])
        for row in rows:
            row.event = events.get(row.event_id)

    @admin.display(description="SHA-256")
    def address(self, artifact: Artifact) -> SafeString:
        return short(artifact.sha256, 24)

    @admin.display(description="At (UTC)")
    def when(self, artifact: Any) -> SafeString:
        return text(artifact.event and artifact.event.at)

    def first_used_by(self, artifact: Any) -> SafeString:
        return link("event", artifact.event_id, artifact.event and artifact.event.type)

    @admin.display(description="Session")
    def in_stream(self, artifact: Any) -> SafeString:
        return stream_link(artifact.event.session_id) if artifact.event else text(None)

    def heading(self, row: Artifact) -> str:
        return f"Artifact {row.sha256[:12]}"

    def sections(self, request: HttpRequest, row: Artifact) -> Iterator[Section]:
        about = {
            "SHA-256": row.sha256,
            "Size": f"{row.size:,} bytes",
            "First used by": link("event", row.event_id, f"event {row.event_id}"),
            "Download": format_html('<a href="/artifacts/{}">The whole content</a>', row.sha256),
        }
        yield Section("Artifact", facts(about))
        try:
            yield Section("Content", block(store.read_artifact(row.sha256).decode(errors="replace")))
        except NotFound:
            yield Section("Content", note("It was altered: it no longer matches its SHA-256."))
