"""A page of a large table, newest first, at a cost that does not grow with the table."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from django.db.models import BooleanField, Case, Q, QuerySet, Value, When

WINDOW = 2000
CONFIRMED_AT_ONCE = 51
SEARCH_SECONDS = 0.12
# For someone who has asked to search further.
PATIENT_SECONDS = 10
# With no more events than this left, a search is patient unasked, so a small log is always searched whole.
LAST_STRETCH = 20_000


@dataclass(frozen=True)
class Narrowing:
    """One filter. A row passes if it fits one of `indexed`, if there are any, and also `scanned`."""

    # Each is served by an index that gives its rows in order.
    indexed: Sequence[Q] = ()
    scanned: Q = field(default_factory=Q)
    # The column that those indexes are sorted by, where it is not the key but rises with it.
    order: str | None = None
    # Limits on the key.
    at_least: int | None = None
    below: int | None = None
    # For what no query can decide: given the ids of rows that have passed so far, it gives those that stay.
    confirm: Callable[[Collection[Any]], Collection[Any]] | None = None


@dataclass(frozen=True)
class Page:
    ids: list[Any]
    # The key below which the next page starts, or None at the end.
    next_below: int | None


def page_of(
    rows: QuerySet[Any], key: str, narrowings: Sequence[Narrowing], size: int, *, is_patient: bool = False
) -> Page:
    """The first indexed narrowing picks the rows to look at, and the others are tested on those.

    Left to choose, a database may read the whole table for filters that seldom hold together. Here such a
    search gives a short page when its time is up, and says where to go on.
    """
    leading = next((narrowing for narrowing in narrowings if narrowing.indexed), Narrowing())
    rest = Q()
    for narrowing in narrowings:
        rest &= narrowing.scanned
        if narrowing is not leading:
            rest &= Q(*narrowing.indexed, _connector=Q.OR)
        if narrowing.at_least is not None:
            rows = rows.filter(**{f"{key}__gte": narrowing.at_least})
    passes = Case(When(rest, then=True), default=False, output_field=BooleanField()) if rest else Value(True)
    rows = rows.annotate(passes=passes).order_by(f"-{leading.order or key}")
    below = min((narrowing.below for narrowing in narrowings if narrowing.below is not None), default=None)

    # In reverse, as a search comes first among the narrowings and is the dearest to confirm.
    checks = [narrowing.confirm for narrowing in reversed(narrowings) if narrowing.confirm]
    ids: list[Any] = []
    last_key, width = 0, size + 1
    began = time.monotonic()

    def is_time_up(at_key: int) -> bool:
        return time.monotonic() - began > (
            PATIENT_SECONDS if is_patient or at_key <= LAST_STRETCH else SEARCH_SECONDS
        )

    while True:
        older = rows if below is None else rows.filter(**{f"{key}__lt": below})
        window = _window([older.filter(index) for index in leading.indexed] or [older], key, width)
        passed = [(row_key, row_id) for row_key, row_id, passes in window if passes]
        for start in range(0, len(passed), CONFIRMED_AT_ONCE):
            batch = passed[start : start + CONFIRMED_AT_ONCE]
            if start and checks and is_time_up(batch[0][0]):
                return Page(ids, passed[start - 1][0])
            for check in checks:
                staying = check([row_id for _, row_id in batch]) if batch else ()
                batch = [row for row in batch if row[1] in staying]
            for row_key, row_id in batch:
                if len(ids) >= size and row_key != last_key:
                    return Page(ids, last_key)
                ids.append(row_id)
                last_key = row_key
        if len(window) < width:
            return Page(ids, None)
        below = window[-1][0]
        if width == WINDOW and is_time_up(below):
            return Page(ids, below)
        width = WINDOW


def _window(sources: list[QuerySet[Any]], key: str, width: int) -> list[tuple[int, Any, bool]]:
    """The newest `width` rows of all the sources together."""
    found = {row for source in sources for row in _newest(source, key, width)}
    window = sorted(found, reverse=True)[:width]
    if len(window) == width and not sources[0].model._meta.get_field(key).unique:
        # The next window starts below this key, so this one must hold every row that has it.
        ties = {
            row for source in sources for row in _newest(source.filter(**{key: window[-1][0]}), key, None)
        }
        return sorted({*window, *ties}, reverse=True)
    return window


def _newest(source: QuerySet[Any], key: str, limit: int | None) -> list[tuple[int, Any, bool]]:
    if key == source.model._meta.pk.name:
        return [(row_id, row_id, passed) for row_id, passed in source.values_list(key, "passes")[:limit]]
    return list(source.values_list(key, "pk", "passes")[:limit])
