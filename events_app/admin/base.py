"""What every record's admin shares: nobody can change it, and it can be verified and exported."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from operator import attrgetter
from typing import Any, ClassVar
from uuid import UUID

from django.contrib import admin, messages
from django.contrib.admin.utils import unquote
from django.core.exceptions import PermissionDenied, ValidationError
from django.db.models import F, OuterRef, Q, QuerySet, Subquery
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.html import format_html
from django.utils.http import urlencode
from django.utils.safestring import SafeString

from events_app import selectors, store
from events_app.admin import downloads, sheets
from events_app.admin.changelist import KeysetList
from events_app.admin.display import Section, brief, text
from events_app.admin.keyset import Narrowing
from events_app.admin.text_search import mentions, passages
from events_app.audit.export import with_descendants
from events_app.common.actors import Role
from events_app.common.errors import BadInput, NotFound
from events_app.common.visible_text import reveal
from events_app.common.web.principals import principal_of
from events_app.models import StoredEvent

MOST_SELECTED = 200


class RecordAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    # The column with the id of the event that made the row. Lists are in its order.
    key: ClassVar[str]
    # The column that names the row's stream, for the actions.
    stream: ClassVar[str] = ""
    # Indexed columns in which a searched UUID is looked up.
    id_columns: ClassVar[tuple[str, ...]] = ()
    # The column with the id of the event whose content a row shows, and where in its payload that is.
    told_by: ClassVar[str] = ""
    told_in: ClassVar[tuple[str, ...]] = ("",)
    # Whether its rows' ids are what an erasure takes.
    offers_erasure: ClassVar[bool] = False

    list_per_page = 50
    sortable_by = ()
    show_facets = admin.ShowFacets.NEVER
    preserve_filters = False
    actions = ["export_csv", "export_jsonl", "verify", "erase"]
    change_list_template = "admin/record_list.html"

    def sections(self, request: HttpRequest, row: Any) -> Iterable[Section]:
        """The page of one row."""
        raise NotImplementedError

    def heading(self, row: Any) -> str:
        return f"{self.opts.verbose_name} {row}"

    def is_erasable(self, row: Any) -> bool:
        """Whether its page offers an admin to erase it."""
        return False

    def enrich(self, rows: Sequence[Any]) -> None:
        """Load what the columns need for a whole page at once."""

    def scope(self) -> Narrowing:
        """Which of the table's rows the list has at all."""
        return Narrowing()

    def search(self, term: str) -> Narrowing:
        """An id, or its start as lists show it, selects by that id. Anything else is text to find."""
        if span := id_span(term):
            named = [Q(**{f"{name}__range": span}) for name in self.id_columns]
            if found := [each for each in named if self.model.objects.filter(each).exists()]:
                return Narrowing(indexed=found)
        shown = self.shown_with(term)
        if not self.told_by:
            return Narrowing(scanned=shown)

        def confirm(ids: Collection[Any]) -> Collection[Any]:
            rows = self.model.objects.filter(pk__in=ids)
            staying = set(rows.filter(shown).values_list("pk", flat=True))
            others = dict(rows.exclude(pk__in=staying).values_list("pk", self.told_by))
            found = passages(set(others.values()), self.told_in, term)
            return staying | {key for key, event_id in others.items() if event_id in found}

        events = StoredEvent.objects.filter(id=OuterRef(self.told_by))
        payload = F("payload") if self.model is StoredEvent else Subquery(events.values("payload"))
        return Narrowing(scanned=shown | mentions(payload, term), confirm=confirm)

    def shown_with(self, term: str) -> Q:
        """The rows that have the term in a column of their own. A badge shows a space for an underscore."""
        spellings = {term, term.replace(" ", "_")}
        return Q(
            *((f"{name}__icontains", each) for name in self.search_fields for each in spellings),
            _connector=Q.OR,
        )

    def point_out(self, term: str, rows: Sequence[Any]) -> None:
        """Give a row the passage in which a search found it, if its columns do not show that."""
        if self.told_by:
            told_by = attrgetter(self.told_by.replace("__", "."))
            hidden = [row for row in rows if term.casefold() not in sheets.visible(self, row).casefold()]
            found = passages({told_by(row) for row in hidden}, self.told_in, term)
            for row in hidden:
                row.passage = found.get(told_by(row))

    def get_urls(self) -> list[URLPattern]:
        return [path("rows.csv", self.admin_site.admin_view(self._export_list)), *super().get_urls()]

    def _export_list(self, request: HttpRequest) -> HttpResponseBase:
        listed = self.get_changelist_instance(request)
        assert isinstance(listed, KeysetList)
        return sheets.download(request, self, listed.every_page())

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[KeysetList]:
        return KeysetList

    def get_actions(self, request: HttpRequest) -> Any:
        offered = {"verify": self.stream, "export_jsonl": self.stream, "erase": self._may_erase(request)}
        return {
            name: action for name, action in super().get_actions(request).items() if offered.get(name, True)
        }

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        if request.method not in ("GET", "HEAD") or not self.has_view_permission(request):
            raise PermissionDenied
        row = self.get_object(request, unquote(object_id))
        if row is None:
            raise NotFound(f"There is no such {self.opts.verbose_name}.")
        sections, fault = [], ""
        try:
            for section in self.sections(request, row):
                sections.append(section)
        except store.TamperedLog as error:
            fault = error.message
        heading = reveal(self.heading(row))
        page: dict[str, Any] = {
            "title": heading[0].upper() + heading[1:],
            "sections": sections,
            "fault": fault,
        }
        if self.stream:
            page["erasure"] = selectors.erasure(
                principal_of(request), attrgetter(self.stream.replace("__", "."))(row)
            )
        if self._may_erase(request) and self.is_erasable(row):
            page["erase_url"] = _erase_url([row.pk])
        context = self.admin_site.each_context(request) | page | {"opts": self.opts}
        return TemplateResponse(request, "admin/record.html", context)

    def response_action(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        try:
            if any("\0" in selected for selected in request.POST.getlist("_selected_action")):
                raise ValueError
            return super().response_action(request, *args, **kwargs)
        except (ValueError, OverflowError, ValidationError):
            raise BadInput("That selection does not name rows of this list.") from None

    @admin.action(description="Verify their sessions, with children")
    def verify(self, request: HttpRequest, queryset: QuerySet[Any]) -> None:
        from events_app.audit.verify_database import verify_sessions

        report = verify_sessions(self._streams(queryset))
        self.message_user(request, report.lines[0], messages.SUCCESS if report.passed else messages.ERROR)
        for line in report.lines[1:]:
            self.message_user(request, line, messages.WARNING if report.passed else messages.ERROR)

    @admin.action(description="Export their sessions, with children, as JSONL")
    def export_jsonl(self, request: HttpRequest, queryset: QuerySet[Any]) -> HttpResponseBase:
        return downloads.export(request, "jsonl", self._streams(queryset))

    @admin.action(description="Export the selected rows as CSV")
    def export_csv(self, request: HttpRequest, queryset: QuerySet[Any]) -> HttpResponseBase:
        self.enrich(rows := _selected(queryset.order_by(f"-{self.key}")))
        return sheets.download(request, self, [rows])

    @admin.action(description="Erase the content of the selected rows")
    def erase(self, request: HttpRequest, queryset: QuerySet[Any]) -> HttpResponseBase:
        """Lead to the page that shows what would be erased. This erases nothing itself."""
        return redirect(_erase_url(list(queryset.values_list("pk", flat=True)[: MOST_SELECTED + 1])))

    def _may_erase(self, request: HttpRequest) -> bool:
        return self.offers_erasure and principal_of(request).has(Role.ADMIN)

    def _streams(self, queryset: QuerySet[Any]) -> list[UUID]:
        return with_descendants(_selected(queryset.order_by(self.key).values_list(self.stream, flat=True)))


def _selected(rows: QuerySet[Any]) -> list[Any]:
    if not 0 < len(found := list(rows[: MOST_SELECTED + 1])) <= MOST_SELECTED:
        raise BadInput(f"Select from 1 to {MOST_SELECTED} rows, or export the whole list.")
    return found


def described(row: Any, words: str, length: int = 120) -> SafeString:
    """What a row is about, with the passage that a search found further on."""
    if passage := getattr(row, "passage", None):
        return format_html("{} <mark>{}</mark>", brief(words, length), text(passage))
    return brief(words, length)


def id_span(term: str) -> tuple[UUID, UUID] | None:
    """The first and the last id that start with the term, if it could be the start of one."""
    digits = term.replace("-", "")
    if not re.fullmatch("[0-9a-fA-F]{8,32}", digits):
        return None
    return UUID(digits.ljust(32, "0")), UUID(digits.ljust(32, "f"))


def _erase_url(ids: Sequence[UUID]) -> str:
    return f"{reverse('admin:erase')}?{urlencode({'id': list(map(str, ids))}, doseq=True)}"


def column(heading: str, *fields: str, show: Callable[..., object] = text) -> Any:
    """Make a column of a list, in which `show` is given these fields of each row."""
    return admin.display(description=heading)(
        lambda _, row: show(*(attrgetter(name)(row) for name in fields))
    )


def as_uuid(text: str) -> UUID | None:
    try:
        return UUID(text)
    except ValueError:
        return None
