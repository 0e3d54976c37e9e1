"""Django's change list, paged by key instead of by number, so that it never counts."""

from collections.abc import Mapping
from typing import Any

from django.contrib.admin.views.main import ChangeList
from django.db.models import QuerySet
from django.http import HttpRequest

from events_app.admin.filters import PLACE, ByDate, Filter
from events_app.admin.keyset import Narrowing, page_of
from events_app.common.errors import BadInput

LONGEST_PARAMETER = 1000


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
        key = self.model_admin.key
        page = page_of(
            self.queryset, key, self._narrowings(), self.list_per_page, is_patient="further" in request.GET
        )
        rows = self.queryset.in_bulk(page.ids)
        self.result_list = [rows[row_id] for row_id in page.ids if row_id in rows]
        self.model_admin.enrich(self.result_list)
        self.result_count = self.full_result_count = len(self.result_list)
        self.show_admin_actions = bool(self.result_list)
        self.show_full_result_count = self.can_show_all = self.multi_page = False
        self.newest_url = self.before is not None and self.get_query_string()
        self.ran_out_of_time = page.next_below is not None and self.result_count < self.list_per_page
        further = 1 if self.ran_out_of_time or "further" in request.GET else None
        onward = {"before": page.next_below, "further": further}
        self.older_url = page.next_below is not None and self.get_query_string(onward)
        self.searched_to = page.next_below

    def _narrowings(self) -> list[Narrowing]:
        # The search comes first, as an id selects the fewest rows.
        narrowings = [self.model_admin.search(self.query.strip())] if self.query.strip() else []
        for spec in self.filter_specs:
            if isinstance(spec, ByDate):
                narrowings.append(spec.narrowing())
            elif isinstance(spec, Filter) and (value := spec.value()):
                narrowings.append(spec.narrowing(value))
        return [*narrowings, Narrowing(below=self.before)]
