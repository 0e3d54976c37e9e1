"""Django's change list, paged by key instead of by number, so that it never counts."""

from collections.abc import Iterator, Mapping
from typing import Any

from django.contrib.admin.views.main import ChangeList
from django.db.models import QuerySet
from django.http import HttpRequest

from events_app.admin.filters import PLACE, ByDate, Filter
from events_app.admin.keyset import Narrowing, Page, page_of
from events_app.common.errors import BadInput

LONGEST_PARAMETER = 1000
EXPORTED_AT_ONCE = 200


def as_id(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdecimal() and len(text) <= 18 else None


class KeysetList(ChangeList):
    model_admin: Any

    def __init__(self, request: HttpRequest, *args: Any, **kwargs: Any) -> None:
        for name, value in request.GET.dict().items():
            if "\0" in str(value) or len(value) > LONGEST_PARAMETER:
                raise BadInput(f"{name[:40]!r} must be at most {LONGEST_PARAMETER} characters, with no NUL.")
        self.before = as_id(request.GET.get("before", ""))
        if "before" in request.GET and self.before is None:
            raise BadInput("before must be the id of an event.")
        self.is_for_export = request.path.endswith("/rows.csv")
        super().__init__(request, *args, **kwargs)
        name = str(self.opts.verbose_name_plural)
        self.title = name[0].upper() + name[1:]

    def get_filters_params(self, params: Any = None) -> dict[str, Any]:
        given = super().get_filters_params(params)
        return {name: value for name, value in given.items() if name not in PLACE}

    def get_query_string(self, new_params: Mapping[str, Any] | None = None, remove: Any = None) -> str:
        """Any other choice of filters starts again from the newest."""
        return super().get_query_string({**dict.fromkeys(PLACE), **(new_params or {})}, remove)

    def get_ordering_field_columns(self) -> dict[int, Any]:
        return {}

    def get_queryset(self, request: HttpRequest, exclude_parameters: Any = None) -> QuerySet[Any]:
        self.filter_specs, self.has_filters, unknown, _, self.has_active_filters = self.get_filters(request)
        if unknown:
            raise BadInput(f"This list has no filter {next(iter(unknown))[:40]!r}.")
        self.clear_all_filters_qs = self.get_query_string(dict.fromkeys(self.get_filters_params()))
        for name in PLACE:
            self.params.pop(name, None)
        rows: QuerySet[Any] = self.root_queryset
        return rows

    def get_results(self, request: HttpRequest) -> None:
        self.narrowings, self.named = self._narrowings()
        # The sidebar is long, and on a phone it comes after the rows.
        self.chosen = [
            words
            for spec in self.filter_specs
            if isinstance(spec, Filter | ByDate) and (words := spec.in_words())
        ]
        if self.is_for_export:
            return
        page = self._page(self.before, self.list_per_page, is_patient="further" in request.GET)
        self.result_list = self._rows(page.ids)
        self.result_count = self.full_result_count = len(self.result_list)
        self.show_admin_actions = bool(self.result_list)
        self.show_full_result_count = self.can_show_all = self.multi_page = False
        self.newest_url = self.before is not None and self.get_query_string()
        self.ran_out_of_time = page.next_below is not None and self.result_count < self.list_per_page
        further = 1 if self.ran_out_of_time or "further" in request.GET else None
        onward = {"before": page.next_below, "further": further}
        self.older_url = page.next_below is not None and self.get_query_string(onward)
        self.searched_to = page.next_below

    def every_page(self) -> Iterator[list[Any]]:
        below = None
        while True:
            page = self._page(below, EXPORTED_AT_ONCE, is_patient=True)
            yield self._rows(page.ids)
            if (below := page.next_below) is None:
                return

    def _page(self, below: int | None, size: int, *, is_patient: bool) -> Page:
        narrowings = [*self.narrowings, Narrowing(below=below)]
        page = page_of(self.queryset, self.model_admin.key, narrowings, size, is_patient=is_patient)
        others = [row_id for row_id in page.ids if row_id not in self.named]
        return Page([*self.named, *others] if below is None else others, page.next_below)

    def _rows(self, ids: list[Any]) -> list[Any]:
        found = self.queryset.in_bulk(ids)
        rows = [found[row_id] for row_id in ids if row_id in found]
        self.model_admin.enrich(rows)
        if self.is_text_search:
            self.model_admin.point_out(self.query.strip(), rows)
        return rows

    def _narrowings(self) -> tuple[list[Narrowing], list[Any]]:
        """What selects the rows, and the one row that a searched number names, which comes first."""
        model_admin, term, filters = self.model_admin, self.query.strip(), []
        for spec in self.filter_specs:
            if isinstance(spec, ByDate):
                filters.append(spec.narrowing())
            elif isinstance(spec, Filter) and (value := spec.value()):
                filters.append(spec.narrowing(value))
        filters.append(model_admin.scope())
        search = model_admin.search(term) if term else Narrowing()
        self.is_text_search, named = search.confirm is not None, []
        if "id" in model_admin.list_display and (number := as_id(term)) is not None:
            only = Narrowing(at_least=number, below=number + 1)
            named = page_of(self.queryset, model_admin.key, [only, *filters], 1).ids
        # The search comes first, as an id selects the fewest rows.
        return [search, *filters], named
