"""CEL, for conditions and computed values."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from events_app import canonical
from events_app.common.config.faults import suggest
from events_app.common.errors import CorrexError
from workflows_app.expressions import cel_functions, unreadable, work_limit

if TYPE_CHECKING:
    from cel import Program

MAX_LENGTH = 2000
_DEEPEST_PATH = 8

Path = tuple[str, ...]
# The keys to keep of a map, each with what to keep of its value. None keeps all.
Selection = dict[str, "Selection | None"]

_TOKEN = re.compile(
    r"""//[^\n]*"""
    r"""|[bB]?[rR](?:'''.*?'''|\"\"\".*?\"\"\"|'[^']*'|"[^"]*")"""
    r"""|[bB]?(?:'''(?:\\.|[^\\])*?'''|\"\"\"(?:\\.|[^\\])*?\"\"\"|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""
    r"""|\w+|\S""",
    re.DOTALL,
)
_QUOTED_KEY = re.compile(r"""(["'])([^"'\\]*)\1""")
_LOOPS = {"all", "exists", "exists_one", "existsOne", "filter", "map"}
_TYPES = {"bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"}


class ExpressionFailed(CorrexError):
    code = "expression_failed"

    def __init__(self, source: str, reason: str) -> None:
        super().__init__(f"The expression `{source[:200]}` failed: {reason}.")
        self.reason = reason


@dataclass(frozen=True)
class Compiled:
    program: "Program"
    # What it reads from its scope, as far as that is spelled out: ("stages", "test", "exit_code").
    paths: tuple[Path, ...]
    selection: Selection
    functions: Mapping[str, Callable[..., Any]]
    # Every name and string that it spells out.
    words: frozenset[str]


def evaluate(source: str, scope: Mapping[str, Any]) -> Any:
    """The expression's value, as JSON data."""
    compiled = compile_expression(source)
    try:
        # CEL copies all that it is given, and earlier stages' outputs can be large.
        context = _select(scope, compiled.selection)
        # Inside a loop a value is reached through a variable, so only its name gives it away.
        unreadable.refuse_within(context, compiled.words)
        with work_limit.allowance():
            value = compiled.program.execute({**context, **compiled.functions})
            # Even with no loop of its own, a stage that is visited again can double its last output.
            work_limit.spend_on(value)
        unreadable.refuse_within(value)
        return _as_json(value)
    except Exception as error:
        raise ExpressionFailed(source, _explain(error)) from error


def holds(source: str, scope: Mapping[str, Any]) -> bool:
    value = evaluate(source, scope)
    if not isinstance(value, bool):
        raise ExpressionFailed(source, f"a condition must be true or false, not {canonical.dumps(value):.60}")
    return value


@lru_cache(maxsize=4096)
def compile_expression(source: str) -> Compiled:
    import cel

    if len(source) > MAX_LENGTH:
        raise ExpressionFailed(source, f"it is longer than {MAX_LENGTH} characters")
    try:
        program = cel.compile(source)
    except ValueError as error:
        raise ExpressionFailed(source, _syntax_fault(str(error))) from error
    called = {name for name in program.functions() if name[0].isalpha()}
    extra = cel_functions.extensions()
    if unknown := sorted(called - cel_functions.BUILT_IN - extra.keys()):
        hint = suggest(unknown[0], cel_functions.BUILT_IN | _LOOPS | extra.keys())
        raise ExpressionFailed(source, f"there is no function {unknown[0]!r} with these arguments ({hint})")
    functions = {name: extra[name] for name in called & extra.keys()}

    found = [token for token in _TOKEN.finditer(source) if not token[0].startswith("//")]
    tokens = [token[0] for token in found]
    loops = [
        at
        for at in range(len(tokens) - 3)
        if tokens[at] == "." and tokens[at + 1] in _LOOPS and tokens[at + 2] == "("
    ]
    insertions = _metering_of(found, loops)
    if loops:
        functions |= {"metered": cel_functions.loop_range, "paid": work_limit.paid}
    if "size" in called:
        # The library's own counts a string's bytes, and cannot be replaced under its name.
        insertions += [(name.end(), "_") for name, then in pairwise(found) if name[0] + then[0] == "size("]
        functions["size_"] = cel_functions.size
    if insertions:
        program = cel.compile(_with(insertions, source))
    paths = tuple(_paths(tokens, set(program.variables()) - _TYPES))
    bound = {tokens[at + 3] for at in loops}
    free = tuple(path for path in paths if path[0] not in bound)
    words = frozenset(token.strip("'\"") for token in tokens)
    return Compiled(program, free, _merge(paths), functions, words)


def _metering_of(tokens: list[re.Match[str]], loops: list[int]) -> list[tuple[int, str]]:
    """The library has no cost limit, so a loop is made to pay for its range, and `map` for all it makes."""
    insertions = []
    for at in loops:
        macro = tokens[at + 1][0]
        insertions.append(
            (tokens[at].start(), f".metered({'true' if macro in ('map', 'filter') else 'false'})")
        )
        if macro == "map":
            last_comma, closing = _last_argument(tokens, at + 2)
            insertions += [(last_comma.end(), "paid("), (closing.start(), ")")]
    return insertions


def _with(insertions: list[tuple[int, str]], source: str) -> str:
    for position, text in sorted(insertions, reverse=True):
        source = source[:position] + text + source[position:]
    return source


def _last_argument(tokens: list[re.Match[str]], opening: int) -> tuple[re.Match[str], re.Match[str]]:
    """The tokens on either side of it."""
    depth, before = 0, tokens[opening]
    for token in tokens[opening:]:
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if depth == 0:
            break
        if depth == 1 and token[0] == ",":
            before = token
    return before, token


def _paths(tokens: list[str], variables: set[str]) -> Iterator[Path]:
    padded = [*tokens, "", "", ""]
    for start, token in enumerate(tokens):
        if token not in variables or padded[start - 1] == ".":
            continue
        path, at = [token], start + 1
        while len(path) < _DEEPEST_PATH:
            first, second, third = padded[at : at + 3]
            if first == "." and second.isidentifier() and third != "(":
                path.append(second)
                at += 2
            elif first == "[" and third == "]" and (key := _QUOTED_KEY.fullmatch(second)):
                path.append(key[2])
                at += 3
            else:
                break
        yield tuple(path)


def _merge(paths: tuple[Path, ...]) -> Selection:
    return {
        key: None if (key,) in paths else _merge(tuple(path[1:] for path in paths if path[0] == key))
        for key in {path[0] for path in paths}
    }


def _select(data: Mapping[str, Any], selection: Selection) -> dict[str, Any]:
    for key in selection:
        unreadable.refuse_key(data, key)
    return {
        key: _select(data[key], inner) if inner and isinstance(data[key], dict) else data[key]
        for key, inner in selection.items()
        if key in data
    }


def _as_json(value: Any) -> Any:
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise ValueError("the keys of a map in its result must be strings")
        return {key: _as_json(value[key]) for key in sorted(value)}
    if isinstance(value, datetime):
        return canonical.timestamp(value)
    if isinstance(value, timedelta):
        return f"{value.total_seconds():.15g}s"
    raise ValueError(f"JSON cannot hold its result {value!r:.60}")


def _explain(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"there is no key {error} (has(a.b) tests for one)"
    report = str(error).rpartition(f"{work_limit.TooMuchWork.__name__}: ")[2]
    return " ".join(report.partition(". Check ")[0].split())[:400].rstrip(".")


def _syntax_fault(report: str) -> str:
    found = re.search(r"ERROR: <input>:(\d+):(\d+): (?:Syntax error: )?(.*)", report)
    if not found:
        return "it is not valid CEL"
    if "Recursion limit" in found[3]:
        return "it is nested too deeply"
    problem = found[3].partition(" expecting {")[0].replace("mismatched input '<EOF>'", "it ends too early")
    place = f"column {found[2]}" if found[1] == "1" else f"line {found[1]}, column {found[2]}"
    return f"it is not valid CEL at {place}: {problem:.200}"
