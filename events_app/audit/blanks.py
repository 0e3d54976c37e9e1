"""A blank passes only under a later erasure event of its own stream that names it."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated
from uuid import UUID

from pydantic import Field, TypeAdapter

from events_app.chain import Row
from events_app.payloads.erasure import ContentErased

# The first and the last sequence of consecutive events.
Run = tuple[int, int]

_RUNS = TypeAdapter(list[tuple[Annotated[int, Field(strict=True)], Annotated[int, Field(strict=True)]]])


@dataclass
class Blanks:
    """Takes each stream's events in order."""

    # The blanks that have been answered for, by the name of whoever erased them.
    by_eraser: Counter[str] = field(default_factory=Counter)
    streams: set[bytes] = field(default_factory=set)
    _waiting: dict[bytes, list[Run]] = field(default_factory=dict)

    def take(self, row: Row, *, is_unattested: bool) -> str | None:
        """What is wrong with the event, if anything."""
        key = row.session_id.bytes
        if row.erased_by is not None:
            runs = self._waiting.setdefault(key, [])
            first = runs.pop()[0] if runs and runs[-1][1] == row.sequence - 1 else row.sequence
            runs.append((first, row.sequence))
            return "an erasure event cannot itself be blank" if row.type == ContentErased.type_name else None
        if row.type != ContentErased.type_name or key not in self._waiting:
            return None
        try:
            named = _RUNS.validate_python(json.loads(row.payload)["sequences"])
        except (ValueError, KeyError, TypeError, RecursionError):
            return "the erasure event does not say which sequences it erased"
        before = self._waiting.pop(key)
        if left := _without(before, named):
            self._waiting[key] = left
        if not (answered := _size(before) - _size(left)):
            return None
        self.by_eraser[row.actor_name] += answered
        self.streams.add(key)
        if is_unattested:
            return (
                "no attestation covers this erasure event, so anyone could have made the blanks that it "
                "names; also pass an attestation from after the erasure"
            )
        return None

    def unexplained(self) -> Iterator[tuple[UUID, int]]:
        """Where each run of blanks starts that nothing has answered for."""
        return ((UUID(bytes=key), first) for key, runs in self._waiting.items() for first, _ in runs)


def _without(runs: list[Run], named: list[Run]) -> list[Run]:
    """One pass over both, so that a file with many of each cannot make this slow."""
    left, cuts = [], sorted(named, reverse=True)
    for first, last in runs:
        while cuts and cuts[-1][0] <= last and first <= last:
            start, end = cuts[-1]
            if first < start <= end:
                left.append((first, start - 1))
            if start <= end:
                first = max(first, end + 1)
            if end <= last:
                cuts.pop()
        if first <= last:
            left.append((first, last))
    return left


def _size(runs: list[Run]) -> int:
    return sum(last - first + 1 for first, last in runs)
