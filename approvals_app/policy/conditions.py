"""A rule's CEL: the condition in `when`, and the amount that `over` adds up."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal, localcontext
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

from events_app.canonical import LARGEST_EXACT
from events_app.common.config.faults import suggest
from events_app.common.values import JsonObject
from events_app.common.visible_text import quoted
from events_app.payloads.calls import ProposedCall
from workflows_app.expressions import cel

_NAMES = ("arguments", "tool", "workflow", "starter")
_OF_STARTER = ("name", "groups")
_MOST_VALUES_SHOWN = 6
_MISSING = object()

_STRING = r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
_PATH = rf"(?<![\w.])[A-Za-z_]\w*(?:\.\w+|\[(?:{_STRING}|\d+)\])*"
_LITERAL = rf"-?\d[\d.]*|true\b|false\b|{_STRING}"
_COMPARISON = re.compile(
    rf"(?P<path>{_PATH})\s*(?:[=!]=|in\s*\[)\s*(?P<literal>{_LITERAL})"
    rf"|(?<![\w.])(?P<before>{_LITERAL})\s*(?:[=!]=|(?P<among>in\b))\s*(?P<after>{_PATH})(?![\w.(\[])"
    # Any other string is passed over whole, so that nothing inside it is taken for a comparison.
    rf"|{_STRING}"
)
_LOOP = re.compile(r"\.(?:all|exists|exists_one|filter|map)\(\s*(?P<item>\w+)\s*,")
# What a loop runs over. A filter gives items of the same list.
_LOOPED_OVER = re.compile(rf"""(?P<path>{_PATH})(?:\.filter\((?:{_STRING}|[^()"']|\([^()]*\))*\))*\Z""")
# In a path, it stands for every item of a list.
_EACH = "[]"
_WHOLE_NUMBER = re.compile(rf"{_STRING}|[\w\])]\[\d+\]|(?<![\w.])(?<![eE][+-])(?P<digits>\d+)(?![\w.])")
_SIZE = re.compile(rf"{_STRING}|(?P<size>(?<![\w.])size\({_PATH}\)|{_PATH}\.size\(\))")


class Starter(NamedTuple):
    name: str
    groups: tuple[str, ...] = ()


class Amount(NamedTuple):
    """With a `doubt`, the `value` is what later totals count if a person lets the call run."""

    value: Fraction
    doubt: str = ""


def checked(source: str) -> str:
    """Raise `ValueError` for an expression that no call could be judged by."""
    try:
        paths = cel.compile_expression(source).paths
    except cel.ExpressionFailed as error:
        raise ValueError(error.reason) from error
    for name, *keys in paths:
        if name not in _NAMES:
            hint = suggest(name, _NAMES)
            raise ValueError(f"{name!r} is not known here: for an argument write arguments.{name}; {hint}")
        if name == "starter" and keys and keys[0] not in _OF_STARTER:
            raise ValueError(f"starter has no {keys[0]!r}; {suggest(keys[0], _OF_STARTER)}".rstrip("; "))
    return source


def reads_groups(*sources: str | None) -> bool:
    paths = [path for source in filter(None, sources) for path in cel.compile_expression(source).paths]
    return any(path[0] == "starter" and path[1:2] != ("name",) for path in paths)


def scope_of(call: ProposedCall, workflow_id: str, starter: Starter | None) -> JsonObject:
    arguments = call.arguments | call.governed.translated if call.governed else call.arguments
    return {"arguments": arguments, "tool": call.tool, **setting(workflow_id, starter)}


def setting(workflow_id: str, starter: Starter | None) -> JsonObject:
    """The names that are the same for all of a session's calls."""
    known = {"starter": {"name": starter.name, "groups": list(starter.groups)}} if starter else {}
    return {"workflow": workflow_id, **known}


def holds(source: str, scope: JsonObject) -> bool | None:
    """Give None if the condition cannot be evaluated."""
    try:
        return _truth(source, scope)
    except cel.ExpressionFailed:
        return None


def account_of(source: str, scope: JsonObject) -> str:
    """A sentence on why a condition counted against a call, with the values that it read."""
    try:
        _truth(source, scope)
    except cel.ExpressionFailed as error:
        return f"{quoted(source)} could not be checked{_values(source, scope) or f': {error.reason}'}."
    return f"{quoted(source)} is true{_values(source, scope)}."


def amount_of(source: str | None, scope: JsonObject) -> Amount:
    """What a call adds to a total. With no `source`, calls are counted."""
    if source is None:
        return Amount(Fraction(1))
    try:
        value = _evaluate(source, scope)
    except cel.ExpressionFailed:
        value = None
    if _kind(value) == "number":
        # By its spelling, so that 0.1 and 0.2 add up to exactly 0.3.
        return Amount(Fraction(str(max(value, 0))))
    spelled = isinstance(value, str) and re.fullmatch(r"[0-9]{1,29}(\.[0-9]{1,29})?", value.strip())
    doubt = f"{quoted(source)} cannot be added up{_values(source, scope)}."
    return Amount(Fraction(value.strip() if spelled else 0), doubt)


def as_decimal(number: Fraction) -> str:
    with localcontext(prec=800):
        return f"{Decimal(number.numerator) / number.denominator:f}"


def _truth(source: str, scope: JsonObject) -> bool:
    for path, kinds in _compared(source).items():
        if any(_kind(found) not in kinds for found in _all_at(scope, path)):
            # CEL would call "9000" unequal to 9000, and so let it past.
            raise cel.ExpressionFailed(source, f"{'.'.join(path)} is compared with a value of another type")
    value = _evaluate(source, scope)
    if not isinstance(value, bool):
        raise cel.ExpressionFailed(source, "it is neither true nor false")
    return value


def _evaluate(source: str, scope: JsonObject) -> Any:
    """CEL refuses `2 * 1.5` and rounds `5 / 2` down, so arithmetic is first tried in decimals alone."""
    if in_decimals := _in_decimals(source):
        try:
            value = cel.evaluate(in_decimals, _with_decimals(scope))
        except cel.ExpressionFailed:
            # As it is written, a division would round down and give a wrong answer with no sign of it.
            if "/" in re.sub(_STRING, "", source):
                raise
            return cel.evaluate(source, scope)
        return float(f"{value:.15g}") if isinstance(value, float) else value
    return cel.evaluate(source, scope)


@lru_cache(maxsize=4096)
def _in_decimals(source: str) -> str | None:
    if not {"+", "-", "*", "/", "sum"} & cel.compile_expression(source).words:
        return None
    source = _SIZE.sub(lambda found: f"double({found[0]})" if found["size"] else found[0], source)
    return _WHOLE_NUMBER.sub(lambda found: found[0] + ".0" * bool(found["digits"]), source)


def _with_decimals(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_decimals(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_decimals, value))
    return float(value) if type(value) is int and abs(value) <= LARGEST_EXACT else value


@lru_cache(maxsize=4096)
def _compared(source: str) -> dict[cel.Path, set[str]]:
    """For each argument that is tested for equality with a literal, the kinds of value that it may have."""
    words, kinds = cel.compile_expression(source).words, dict[cel.Path, set[str]]()
    for found in () if "type" in words else _COMPARISON.finditer(source):
        spelled = found["path"] or found["after"]
        if not spelled or (path := _in_full(spelled, source[: found.start()]))[0] != "arguments":
            continue
        path += (_EACH,) * bool(found["among"])
        first = (found["literal"] or found["before"])[0]
        kind = "str" if first in "\"'" else "bool" if first in "tf" else "number"
        kinds.setdefault(path, {"NoneType"} if "null" in words else set()).add(kind)
    return kinds


def _in_full(spelled: str, before: str) -> cel.Path:
    """A loop's variable, as in `arguments.items.exists(item, ...)`, stands for each item of its list."""
    name, *keys = re.findall(r"""[^."'\[\]]+""", spelled)
    for loop in reversed(list(_LOOP.finditer(before))):
        if loop["item"] == name and (over := _LOOPED_OVER.search(before[: loop.start()])):
            return (*_in_full(over["path"], before[: over.start()]), _EACH, *keys)
    return (name, *keys)


def _all_at(value: Any, path: cel.Path) -> Iterator[Any]:
    if not path:
        yield value
    elif isinstance(value, list):
        for index, item in enumerate(value):
            if path[0] in (_EACH, str(index)):
                yield from _all_at(item, path[1:])
    elif isinstance(value, dict) and path[0] in value:
        yield from _all_at(value[path[0]], path[1:])


def _kind(value: Any) -> str:
    return "number" if type(value) in (int, float) else type(value).__name__


def _at(value: Any, path: cel.Path) -> Any:
    for key in path:
        value = value.get(key, _MISSING) if isinstance(value, dict) else _MISSING
    return value


def _values(source: str, scope: JsonObject) -> str:
    def described() -> Iterator[str]:
        for path in list(dict.fromkeys(cel.compile_expression(source).paths))[:_MOST_VALUES_SHOWN]:
            value = _at(scope, path)
            shown = "missing" if value is _MISSING else quoted(json.dumps(value, ensure_ascii=False))
            yield f"{'.'.join(path)} is {shown}"

    return f", as {listed}" if (listed := " and ".join(described())) else ""
