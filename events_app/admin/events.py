from collections.abc import Iterator, Sequence
from typing import Any

from django.contrib import admin, messages
from django.db.models import Q
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import redirect
from django.urls import URLPattern, path
from django.utils.safestring import SafeString

from events_app import canonical, store
from events_app.admin import downloads
from events_app.admin.base import RecordAdmin, column, described, id_span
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
    stream_link,
    table,
    text,
)
from events_app.admin.filters import ByDate, Filter, by_column, by_question, distinct_values
from events_app.admin.keyset import Narrowing
from events_app.admin.summaries import glances, stored_data, summary
from events_app.audit.scan import references_of
from events_app.common.actors import SYSTEM
from events_app.common.errors import NotFound
from events_app.common.visible_text import reveal
from events_app.models import StoredEvent
from events_app.payloads import PAYLOAD_TYPES

_BY_CORREX = ("actor_kind", SYSTEM.kind)


def _of_types(*prefixes: str) -> Narrowing:
    return Narrowing(indexed=[Q(type=name) for name in sorted(PAYLOAD_TYPES) if name.startswith(prefixes)])


QUESTIONS = {
    "refused": ("Refused decisions", _of_types("approval.decision_refused")),
    "not_allowed": ("Calls that were not allowed", _of_types("tool.refused")),
    "interrupted": ("Interrupted calls", _of_types("tool.interrupted")),
    "access": (
        "Changes to users, roles, tokens and policy",
        _of_types("user.", "token.", "policy.", "sessions.restricted"),
    ),
    "grants": ("Grants made and revoked", _of_types("grant.")),
    "brake": ("Pauses", _of_types("brake.")),
    "triggers": ("What triggers did", _of_types("trigger.")),
    "erasures": ("Erasures", _of_types("content.erased")),
}


class ByActor(Filter):
    """Correx writes most events itself, so the index holds only everybody else's."""

    title = parameter_name = "actor"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        people = distinct_values(StoredEvent, "actor_name", _BY_CORREX)
        return [("(system)", "Correx itself"), *((name, reveal(name)[:60]) for name in people)]

    def narrowing(self, value: str) -> Narrowing:
        if value == "(system)":
            return Narrowing(scanned=Q(_BY_CORREX))
        return Narrowing(indexed=[Q(actor_name=value) & ~Q(_BY_CORREX)])


def type_of(event: StoredEvent) -> SafeString:
    return text(event.type) if event.type in PAYLOAD_TYPES else joined([event.type, badge("unknown_type")])


def timeline(events: list[StoredEvent]) -> SafeString:
    seen = glances(event.id for event in events)
    return table(
        ["Sequence", "At (UTC)", "Type", "Actor", "Summary"],
        (
            (
                *(event.sequence, event.at, link("event", event.id, type_of(event))),
                *(person(event.actor_kind, event.actor_name), brief(summary(seen.get(event.id)))),
            )
            for event in events
        ),
    )


@admin.register(StoredEvent)
class EventAdmin(RecordAdmin):
    key, stream = "id", "session_id"
    list_display = ["id", "when", "event_type", "actor", "in_stream", "sequence", "about"]
    list_display_links = ["id", "event_type"]
    list_filter = [by_question(QUESTIONS), ByDate, ByActor, by_column("type", "type")]
    search_fields, told_by = ["type", "actor_name"], "id"
    search_help_text = (
        "The id of an event, a session or a token, or text in a type, an actor's name or a payload."
    )

    when = column("At (UTC)", "at")
    actor = column("Actor", "actor_kind", "actor_name", show=person)
    in_stream = column("Session", "session_id", show=stream_link)

    def search(self, term: str) -> Narrowing:
        if span := id_span(term):
            streams = StoredEvent.objects.filter(session_id__range=span).order_by("session_id")
            ends = {
                streams.values_list("session_id", flat=True).first(),
                streams.values_list("session_id", flat=True).last(),
            }
            if None not in ends:
                return (
                    Narrowing([Q(session_id__range=span)])
                    if len(ends) > 1
                    else Narrowing([Q(session_id=ends.pop())], order="sequence")
                )
            # An account's events are few and old, so a search from the newest event would seldom reach them.
            naming = Q(payload__contains=f'_id":"{term.lower()}')
            if StoredEvent.objects.filter(naming, type__in=["token.created", "user.added"]).exists():
                return Narrowing(_of_types("user.", "token.").indexed, naming)
        return super().search(term)

    def enrich(self, rows: Sequence[Any]) -> None:
        seen = glances(row.id for row in rows)
        for row in rows:
            row.glance = seen.get(row.id)

    @admin.display(description="Summary")
    def about(self, event: Any) -> SafeString:
        return described(event, summary(event.glance))

    @admin.display(description="Type")
    def event_type(self, event: StoredEvent) -> SafeString:
        return type_of(event)

    def sections(self, request: HttpRequest, row: StoredEvent) -> Iterator[Section]:
        known = PAYLOAD_TYPES.get(row.type)
        meaning = known.__doc__ if known else "This release does not know the type, so it is shown as stored."
        yield Section("Event", joined([note(meaning), _envelope(row)]))
        try:
            event = store.load_event(row.id)
        except store.TamperedLog:
            yield Section("Payload as stored, not to be trusted", data(stored_data(row.payload)))
            raise
        if event.is_erased:
            erased = note(
                "Its content was erased. This is what",
                link("event", event.row.erased_by, "the erasure"),
                "kept.",
            )
            yield Section("Payload", joined([erased, data(event.outline)]))
        else:
            yield Section("Payload", data(event.data))
        artifacts = [link("artifact", address) for address in references_of(event.row)]
        proof = {
            "Check": "The hash, the seal and the artifacts are right.",
            "Hash": event.row.hash.hex(),
            "Sealed with key": row.key_id,
            "Artifacts": joined(artifacts) if artifacts else None,
        }
        yield Section("Proof", facts(proof))

    def get_urls(self) -> list[URLPattern]:
        def guarded(view: Any) -> Any:
            def once_pressed(request: HttpRequest, **given: str) -> Any:
                if request.method == "POST":
                    return view(request, **given)
                # Signing in again leads back here, without the press.
                self.message_user(
                    request, "Nothing was exported or verified. Press the button again.", messages.WARNING
                )
                return redirect("admin:index")

            return self.admin_site.admin_view(once_pressed)

        return [
            path("export.<str:file_format>", guarded(_export_log), name="export_log"),
            path("verify", guarded(downloads.verification), name="verify_log"),
            *super().get_urls(),
        ]


def _envelope(event: StoredEvent) -> SafeString:
    stream = StoredEvent.objects.filter(session_id=event.session_id)
    nearby = stream.filter(sequence__in=[1, event.sequence - 1, event.sequence + 1])
    found = {sequence: (key, name) for sequence, key, name in nearby.values_list("sequence", "id", "type")}
    is_session = found.get(1, (0, ""))[1] == "session.started"
    neighbours = [
        link("event", found[sequence][0], label)
        for sequence, label in ((event.sequence - 1, "previous"), (event.sequence + 1, "next"))
        if sequence in found
    ]
    has_root = is_session and event.correlation_id != event.session_id
    return facts(
        {
            "Type": type_of(event),
            "At (UTC)": canonical.timestamp(event.at),
            "Actor": f"{event.actor_name} ({event.actor_kind} {event.actor_id})",
            "Session" if is_session else "Stream": (
                link("session", event.session_id)
                if is_session
                else list_link("event", event.session_id, q=event.session_id)
            ),
            "Sequence": joined([event.sequence, *neighbours], " \N{MIDDLE DOT} "),
            "Caused by": link("event", event.causation_id) if event.causation_id else None,
            "Root session": link("session", event.correlation_id) if has_root else None,
            "Action": link("action", event.id, "Its whole story") if event.type == "tool.started" else None,
        }
    )


def _export_log(request: HttpRequest, file_format: str) -> HttpResponseBase:
    if file_format not in downloads.MEDIA_TYPES:
        raise NotFound("An export is jsonl or csv.")
    return downloads.export(request, file_format, None)
