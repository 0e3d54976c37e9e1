"""Where what happened differs from what a case expects."""

import json
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

from correx_site.cases.definition import Expected, ExpectedCall
from correx_site.cases.trail import Outcome, SeenCall
from events_app.common.visible_text import shortened

LONGEST_VALUE = 600
_CONTEXT = 100

_NOTHING = object()


class Difference(NamedTuple):
    what: str
    expected: str
    got: str


def fits(expected: Any, got: Any) -> bool:
    return next(_mismatches("", expected, got), None) is None


def differences(expected: Expected, got: Outcome) -> Iterator[Difference]:
    why = f" ({got.failure.reason}: {shortened(got.failure.message, LONGEST_VALUE)})" if got.failure else ""
    if expected.status != got.status:
        yield Difference("status", expected.status, got.status + why)
    elif expected.failure not in (None, got.failure and got.failure.reason):
        yield Difference("failure", str(expected.failure), why.strip(" ").removeprefix("(")[:-1] or "none")
    if expected.path is not None and list(expected.path) != got.path:
        yield Difference("path", " > ".join(expected.path) or "none", " > ".join(got.path) or "none")
    for place, wanted, found in _mismatches("outputs", expected.outputs, got.outputs):
        yield Difference(place, *_side_by_side(wanted, found))
    pairs = zip_longest(expected.calls, got.judged) if expected.calls is not None else ()
    for number, (call, seen) in enumerate(pairs, 1):
        if different := _of_call(f"call {number}", call, seen):
            yield from different
            if not (call and seen and call.tool == seen.requested.tool):
                # The lists are out of step, so each later pair would only repeat this.
                return


def shown(value: Any) -> str:
    return "nothing" if value is _NOTHING else shortened(json.dumps(value, ensure_ascii=False), LONGEST_VALUE)


def _of_call(what: str, call: ExpectedCall | None, seen: SeenCall | None) -> list[Difference]:
    if call and seen and (call.tool, call.verdict) == (seen.requested.tool, seen.verdict):
        if call.child not in (None, seen.child):
            return [Difference(f"{what} ({call.tool}), child", str(call.child), seen.child or "the root")]
        found = _mismatches(f"{what} ({call.tool}), args", call.args, seen.requested.arguments)
        return [Difference(place, *_side_by_side(wanted, given)) for place, wanted, given in found]
    expected = call and f"{call.verdict} {call.tool} {shown(call.args) if call.args else ''}".strip()
    got = seen and f"{seen.verdict} {seen.requested.tool} {shown(seen.requested.arguments)}"
    return [Difference(what, expected or "no more calls", got or "no more calls")]


def _mismatches(place: str, expected: Any, got: Any) -> Iterator[tuple[str, Any, Any]]:
    """A table may have more keys than are expected. A list may not have more items."""
    if isinstance(expected, dict) and isinstance(got, dict):
        for key, value in expected.items():
            yield from _mismatches(f"{place}.{key}", value, got.get(key, _NOTHING))
    elif isinstance(expected, list) and isinstance(got, list) and len(expected) == len(got):
        for index, pair in enumerate(zip(expected, got, strict=True)):
            yield from _mismatches(f"{place}[{index}]", *pair)
    elif expected != got or isinstance(expected, bool) != isinstance(got, bool):
        yield place, expected, got


def _side_by_side(expected: Any, got: Any) -> tuple[str, str]:
    """Two long texts are shown from just before they part, since their ends may well be the same."""
    if not (isinstance(expected, str) and isinstance(got, str)):
        return shown(expected), shown(got)
    same = next((at for at, pair in enumerate(zip(expected, got, strict=False)) if pair[0] != pair[1]), None)
    start = max((min(len(expected), len(got)) if same is None else same) - _CONTEXT, 0)
    return "…" * bool(start) + shown(expected[start:]), "…" * bool(start) + shown(got[start:])
