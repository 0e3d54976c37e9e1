"""Filters for the admin's sidebar. None of them counts rows or reads a whole table."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, ClassVar

from django.contrib import admin
from django.db import connection
from django.db.models import Model, Q
from django.http import HttpRequest

from events_app.admin.keyset import Narrowing
from events_app.common.errors import BadInput
from events_app.common.visible_text import reveal
from events_app.selectors import last_id_before
from events_app.store import sql

MOST_CHOICES = 100
# The parameters that say where in a list a page is, and not what the list holds.
PLACE = ("before", "further")


class Filter(admin.SimpleListFilter):
    """It gives a `Narrowing` where Django's filters give a queryset."""

    def narrowing(self, value: str) -> Narrowing:
        raise NotImplementedError

    def in_words(self) -> str:
        value = self.value()
        return f"{self.title}: {dict(self.lookup_choices).get(value) or reveal(value)}" if value else ""

    def has_output(self) -> bool:
        # Django ignores a filter that has no choices, and would list everything under its name.
        return True


def by_column(
    column: str,
    label: str,
    *,
    among: Iterable[str] = (),
    indexed: bool = True,
    unless: tuple[str, str] | None = None,
) -> type[Filter]:
    """Filter on a column that has an index with the list's key, unless `indexed` is false.

    The choices are `among`, or else the column's values. `unless` names a column and a value whose rows
    that index leaves out.
    """
    fixed = list(among)

    class ByColumn(Filter):
        title, parameter_name = label, label.replace(" ", "_")

        def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
            if fixed:
                return [(value, value.replace("_", " ")) for value in fixed]
            found = distinct_values(model_admin.model, column, unless)
            return [(value, reveal(value)[:60]) for value in found]

        def narrowing(self, value: str) -> Narrowing:
            matches = Q(**{column: value})
            if not indexed or unless == (column, value):
                return Narrowing(scanned=matches)
            return Narrowing(indexed=[matches & ~Q(**{unless[0]: unless[1]}) if unless else matches])

    return ByColumn


def by_question(questions: Mapping[str, tuple[str, Narrowing]]) -> type[Filter]:
    """Ready-made filters: for each value in the address, its label and what it selects."""

    class ByQuestion(Filter):
        title, parameter_name = "question", "show"

        def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
            return [(value, label) for value, (label, _) in questions.items()]

        def narrowing(self, value: str) -> Narrowing:
            if value not in questions:
                raise BadInput(f"show must be one of {', '.join(questions)}.")
            return questions[value][1]

    return ByQuestion


def distinct_values(model: type[Model], column: str, unless: tuple[str, str] | None = None) -> list[str]:
    """The first values of an indexed column, by one step through the index for each."""
    table, name = map(connection.ops.quote_name, (model._meta.db_table, column))
    # Spelled as the partial index spells it, or SQLite would not use it.
    within = f"AND NOT ({unless[0]} = '{unless[1]}')" if unless else ""
    after = f"(SELECT {name} FROM {table} WHERE {name} > {{}} {within} ORDER BY {name} LIMIT 1)"
    statement = f"""
        WITH RECURSIVE found(value) AS (
            SELECT {after.format("''")}
            UNION ALL SELECT {after.format("found.value")} FROM found WHERE value IS NOT NULL
        ) SELECT value FROM found WHERE value IS NOT NULL LIMIT {MOST_CHOICES}
    """
    return [value for (value,) in sql.fetch(statement)]


class ByDate(admin.ListFilter):
    """Every list's key is an event's id, and ids rise with time, so a date is a range of keys."""

    title, template = "date (UTC)", "admin/date_filter.html"
    PARAMETERS: ClassVar = ["since", "until"]
    RECENT: ClassVar = {"Today": 0, "Past 7 days": 6, "Past 30 days": 29}

    def __init__(self, request: HttpRequest, params: dict[str, Any], model: Any, model_admin: Any) -> None:
        super().__init__(request, params, model, model_admin)
        self.since, self.until = (_date(name, params.pop(name, [""])[-1]) for name in self.PARAMETERS)
        others = request.GET.dict().keys() - {*self.PARAMETERS, *PLACE}
        self.kept = [(name, request.GET[name]) for name in sorted(others)]

    def has_output(self) -> bool:
        return True

    def in_words(self) -> str:
        return " ".join(f"{word} {day}" for word, day in (("from", self.since), ("to", self.until)) if day)

    def expected_parameters(self) -> list[str | None]:
        return list(self.PARAMETERS)

    def choices(self, changelist: Any) -> Iterator[Any]:
        today = datetime.now(UTC).date()
        starts = {"All": None} | {label: today - timedelta(days) for label, days in self.RECENT.items()}
        for label, start in starts.items():
            query = changelist.get_query_string({"since": start, "until": None})
            selected = (self.since, self.until) == (start, None)
            yield {"display": label, "query_string": query, "selected": selected}

    def narrowing(self) -> Narrowing:
        return Narrowing(
            at_least=_first_id_after(self.since, time.min) if self.since else None,
            below=_first_id_after(self.until, time.max) if self.until else None,
        )


def _date(name: str, text: str) -> date | None:
    try:
        return date.fromisoformat(text.strip()) if text else None
    except ValueError:
        raise BadInput(f"{name} must be a date such as 2030-01-31.") from None


def _first_id_after(day: date, time_of_day: time) -> int:
    return last_id_before(datetime.combine(day, time_of_day, UTC)) + 1
