"""What the commands that list and show records share: short ids, and output for people or for programs."""

import json
import re
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from pydantic_core import to_jsonable_python

from events_app.common.errors import BadInput, NotFound
from events_app.common.visible_text import clipped, reveal
from events_app.management.base import tabulate

SHORT_ID = 8
LONGEST_CELL = 100
_RIVALS_SHOWN = 5


def identify(rows: QuerySet[Any], given: str, noun: str) -> UUID:
    """Find the one row whose id starts with `given`."""
    digits = given.strip().lower().replace("-", "")
    if not re.fullmatch(r"[0-9a-f]{1,32}", digits):
        raise BadInput(f"{given[:100]!r} is not an id, or the start of one. `correx {noun} list` shows them.")
    matching = rows.filter(id__range=(UUID(digits.ljust(32, "0")), UUID(digits.ljust(32, "f"))))
    found: list[UUID] = list(matching.order_by("id").values_list("id", flat=True)[: _RIVALS_SHOWN + 1])
    if not found:
        raise NotFound(f"There is no {noun} whose id starts with {given.strip()}.")
    if len(found) > 1:
        rivals = ", ".join(map(str, found[:_RIVALS_SHOWN])) + ", …" * (len(found) > _RIVALS_SHOWN)
        raise BadInput(f"More than one {noun} has an id that starts with {given.strip()}: {rivals}")
    return found[0]


def add_action(actions: Any, name: str, summary: str, *, on_one: bool = True) -> ArgumentParser:
    parser: ArgumentParser = actions.add_parser(name, help=summary, description=summary.capitalize() + ".")
    parser.add_argument("--json", action="store_true", help="print JSON, in the shape that REST gives")
    if on_one:
        parser.add_argument("id", metavar="ID", help="its id, or a unique start of it")
    else:
        parser.add_argument("--workflow", type=text, metavar="ID", help="only those of this workflow")
        parser.add_argument(
            "--limit", type=_count, default=50, metavar="N", help="the newest N (default: 50)"
        )
    return parser


def text(given: str) -> str:
    """Check an argument that is stored or searched for."""
    if re.search("[\ud800-\udfff]", given):
        raise ArgumentTypeError("it is not UTF-8 text")
    return given


def as_json(shown: object) -> str:
    # In ASCII, so that nothing a model wrote can steer the terminal.
    return json.dumps(to_jsonable_python(shown), indent=2)


def as_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    return tabulate(headings, [[clipped(_cell(value), LONGEST_CELL) for value in row] for row in rows])


def as_facts(facts: Mapping[str, object]) -> list[str]:
    """One line for each fact that has a value."""
    known = {name: value for name, value in facts.items() if value}
    width = max(map(len, known))
    return [f"{name:<{width}}  {_cell(value)}" for name, value in known.items()]


def short(key: UUID | None) -> str:
    return str(key)[:SHORT_ID] if key else ""


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%dT%H:%M:%SZ}"
    return reveal(" ".join(str(value or "-").split()))


def _count(given: str) -> int:
    if not (given.isdecimal() and 0 < int(given) < 2**31):
        raise ArgumentTypeError("expected a whole number above 0")
    return int(given)
