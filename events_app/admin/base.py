"""What every record's admin shares: nobody can change it, and it can be verified and exported."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any, ClassVar
from uuid import UUID

from django.contrib import admin, messages
from django.contrib.admin.utils import unquote
from django.core.exceptions import PermissionDenied, ValidationError
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.urls import reverse
from django.utils.http import urlencode

from events_app import selectors, store
from events_app.admin import downloads
from events_app.admin.changelist import KeysetList, as_id
from events_app.admin.display import Section, text
from events_app.admin.keyset import Narrowing
from events_app.common.actors import Role
from events_app.common.errors import BadInput, NotFound
from events_app.common.visible_text import reveal
from events_app.common.web.principals import principal_of

MOST_SELECTED = 200


class RecordAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    # The column with the id of the event that made the row. Lists are in its order.
    key: ClassVar[str]
    # The column that names the row's stream, for the actions.
    stream: ClassVar[str] = ""
    # Indexed columns in which a searched UUID is looked up.
    id_columns: ClassVar[tuple[str, ...]] = ()
    # Whether its rows' ids are what an erasure takes.
    offers_erasure: ClassVar[bool] = False

    list_per_page = 50
    sortable_by = ()
    show_facets = admin.ShowFacets.NEVER
    preserve_filters = False
    actions = ["verify", "export_jsonl", "export_csv", "erase"]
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

    def search(self, term: str) -> Narrowing:
        if (event_id := as_id(term)) is not None:
            return Narrowing(at_least=event_id, below=event_id + 1)
        if self.id_columns and (found := as_uuid(term)):
            return Narrowing(indexed=[Q(**{name: found}) for name in self.id_columns])
        within = ((f"{name}__icontains", term) for name in self.search_fields)
        return Narrowing(scanned=Q(*within, _connector=Q.OR))

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[KeysetList]:
        return KeysetList

    def get_actions(self, request: HttpRequest) -> Any:
        actions = super().get_actions(request) if self.stream else {}
        return {
            name: action for name, action in actions.items() if name != "erase" or self._may_erase(request)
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

    @admin.action(description="Verify the sessions of the selected rows")
    def verify(self, request: HttpRequest, queryset: QuerySet[Any]) -> None:
        from events_app.audit.verify_database import verify_sessions

        report = verify_sessions(self._streams(queryset))
        self.message_user(request, report.lines[0], messages.SUCCESS if report.passed else messages.ERROR)
        for line in report.lines[1:]:
            self.message_user(request, line, messages.WARNING if report.passed else messages.ERROR)

    @admin.action(description="Export the sessions of the selected rows as JSONL")
    def export_jsonl(self, request: HttpRequest, queryset: QuerySet[Any]) -> HttpResponseBase:
        return downloads.export(request, "jsonl", self._streams(queryset))

    @admin.action(description="Export the sessions of the selected rows as CSV")
    def export_csv(self, request: HttpRequest, queryset: QuerySet[Any]) -> HttpResponseBase:
        return downloads.export(request, "csv", self._streams(queryset))

    @admin.action(description="Erase the content of the selected rows")
    def erase(self, request: HttpRequest, queryset: QuerySet[Any]) -> HttpResponseBase:
        """It only leads to the page that shows what would go."""
        return redirect(_erase_url(list(queryset.values_list("pk", flat=True)[: MOST_SELECTED + 1])))

    def _may_erase(self, request: HttpRequest) -> bool:
        return self.offers_erasure and principal_of(request).has(Role.ADMIN)

    def _streams(self, queryset: QuerySet[Any]) -> list[UUID]:
        streams = list(queryset.order_by(self.key).values_list(self.stream, flat=True)[: MOST_SELECTED + 1])
        if not 0 < len(streams) <= MOST_SELECTED:
            raise BadInput(f"Select from 1 to {MOST_SELECTED} rows, or use the buttons for the whole log.")
        return list(dict.fromkeys(streams))


def _erase_url(ids: Sequence[UUID]) -> str:
    return f"{reverse('admin:erase')}?{urlencode({'id': ids}, doseq=True)}"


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
