"""Jinja's sandbox, narrowed to what a workflow needs and made to pay for its work."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, nodes, pass_context
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment, safe_range
from jinja2.visitor import NodeTransformer

from events_app.canonical import whole
from events_app.common.visible_text import shortened
from workflows_app.expressions import unreadable, work_limit

FILTERS = {
    *("abs", "capitalize", "count", "d", "default", "dictsort", "e", "escape", "filesizeformat", "first"),
    *("float", "format", "groupby", "indent", "int", "items", "join", "last", "length", "list", "lower"),
    *("map", "max", "min", "reject", "rejectattr", "replace", "reverse", "round", "select", "selectattr"),
    *("sort", "sum", "title", "trim", "truncate", "unique", "upper", "urlencode", "wordcount"),
}
METHODS = {
    *("items", "keys", "values", "get", "count", "index", "find", "startswith", "endswith", "join"),
    *("lower", "upper", "title", "strip", "lstrip", "rstrip", "split", "rsplit", "splitlines", "replace"),
    *("removeprefix", "removesuffix", "grouper", "list"),
}
_WRITE_THEIR_SUBJECT = ("join", "urlencode")
_UNSUPPORTED = (
    *(nodes.Macro, nodes.CallBlock, nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends),
    *(nodes.Block, nodes.EvalContextModifier),
)
_LARGEST_NUMBER = 4096  # in bits
_LONGEST_NOTE = 200


def as_data(value: Any) -> Any:
    """A template's value as JSON data."""
    return str(value) if isinstance(value, Undefined) else json.loads(_to_json(value))


def as_text(value: Any) -> str:
    """Text as it is, and anything else as JSON rather than in Python's spelling."""
    if isinstance(value, Undefined):
        # Raises, except for an inline `if` with no `else`, which gives nothing.
        return str(value)
    if not isinstance(value, str):
        return _to_json(value)
    work_limit.spend(len(value))
    return value


def _to_json(value: Any, indent: int | None = None) -> str:
    work_limit.spend_on(value)
    unreadable.refuse_within(value)
    return json.dumps(
        whole(value), ensure_ascii=False, allow_nan=False, indent=indent and min(indent, 8), default=_other
    )


def _other(value: Any) -> Any:
    if isinstance(value, Undefined):
        value._fail_with_undefined_error()
    if isinstance(value, Iterable):
        return whole(work_limit.paid(list(value)))
    raise TypeError("it gives a function or a missing key, not a value")


def _read(value: Any) -> Any:
    """A `number` is a float for CEL's sake, and a float would not do as an index or a count."""
    return whole(value) if isinstance(value, float) else value


def _shortened(value: Any, limit: int) -> str:
    # An excerpt is short already, but for the note in its middle, whose count a second cut would falsify.
    text = as_text(value)
    return text if len(text) <= limit + _LONGEST_NOTE else shortened(text, limit)


def _paid_loop(items: Iterable[Any], text_in_body: int) -> Iterator[Any]:
    for item in items:
        work_limit.spend(work_limit.PER_ITERATION + text_in_body)
        yield item


def _growth(name: str, subject: Any, arguments: list[Any]) -> int:
    """Say at most how much longer than its subject a result can be, for the calls that multiply text."""
    longest = max((len(given) for given in arguments if isinstance(given, str)), default=0)
    largest = max((abs(given) for given in arguments if isinstance(given, int)), default=0)
    if name == "replace":
        return max((str(subject).count(str(given)) for given in arguments), default=0) * longest
    if name == "join":
        return len(subject) * longest
    if name == "indent":
        return (len(str(subject).splitlines()) + 1) * max(longest, largest)
    if name == "format":
        widths = re.findall(r"%(?:\([^)]*\))?[-+ #]*([\d.*]+)", str(subject))
        return sum(largest if "*" in width else sum(map(int, re.findall(r"\d+", width))) for width in widths)
    return largest**2 if name == "round" else 0


def _metered_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    # Jinja passes some filters its context or environment first.
    at = 1 if hasattr(function, "jinja_pass_arg") else 0

    @wraps(function)
    def call(*given: Any, **named: Any) -> Any:
        subject, arguments = given[at], given[at + 1 :]
        if isinstance(subject, Iterator | range):
            subject = list(subject)
        if name not in ("length", "count", "default", "d", "first", "last"):
            work_limit.spend_on(subject)
        work_limit.spend(work_limit.PER_VALUE + _growth(name, subject, [*arguments, *named.values()]))
        if name in _WRITE_THEIR_SUBJECT:
            subject = whole(subject)
        return function(*given[:at], subject, *arguments, **named)

    return call


class _Metering(NodeTransformer):
    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> Any:
        if isinstance(node, _UNSUPPORTED) or (isinstance(node, nodes.For) and node.recursive):
            raise TemplateSyntaxError(
                "only if, for, set, with, filter and raw blocks are supported", node.lineno
            )
        self.generic_visit(node)
        if isinstance(node, nodes.For):
            text = sum(len(data.data) for data in node.find_all(nodes.TemplateData))
            node.iter = self._through("paid loop", node.iter, nodes.Const(text))
        elif isinstance(node, nodes.Concat):
            node.nodes = [self._through("string", part) for part in node.nodes]
        elif (
            isinstance(node, nodes.List | nodes.Dict | nodes.Tuple) and getattr(node, "ctx", "load") == "load"
        ):
            return self._through("paid", node)
        return node

    def _through(self, name: str, value: nodes.Node, *arguments: nodes.Expr) -> nodes.Expr:
        return nodes.Filter(value, name, list(arguments), [], None, None, lineno=value.lineno)


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "*", "**", "%"})

    def __init__(self) -> None:
        super().__init__(
            undefined=StrictUndefined,
            keep_trailing_newline=True,
            optimized=False,
            # Asking for the context keeps Jinja from working out constants while it compiles.
            finalize=pass_context(lambda context, value: as_text(value)),
        )
        self.globals = {"range": safe_range}
        self.filters = {name: _metered_filter(name, self.filters[name]) for name in FILTERS}
        self.filters |= {
            "string": as_text,
            "tojson": _to_json,
            "paid": work_limit.paid,
            "paid loop": _paid_loop,
            "or excerpt": self._value_or_excerpt,
            "shortened": _shortened,
        }

    def metered(self, tree: nodes.Template) -> nodes.Template:
        _Metering().visit(tree)
        tree.set_environment(self)
        return tree

    def _value_or_excerpt(self, holder: Any, name: str) -> Any:
        found = unreadable.entries_of(holder).get(name)
        return (found["excerpt"] or f"[{name}: {found['reason']}]") if found else self.getattr(holder, name)

    def getattr(self, obj: Any, attribute: str) -> Any:
        unreadable.refuse_key(obj, attribute)
        # A key wins over a method, so that `inputs.items` is the input.
        if isinstance(obj, dict) and attribute in obj:
            return _read(obj[attribute])
        # What is missing fails when it is used, so `stages.test.stdout | default("")` works before `test`.
        return obj if isinstance(obj, Undefined) else super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        unreadable.refuse_key(obj, argument)
        return obj if isinstance(obj, Undefined) else _read(super().getitem(obj, _read(argument)))

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        is_offered = attr in METHODS or isinstance(obj, LoopContext)
        return is_offered and super().is_safe_attribute(obj, attr, value)

    def wrap_str_format(self, value: Any) -> None:
        """`str.format` is not offered: its widths are unbounded."""

    def call(self, context: Context, function: Any, /, *given: Any, **named: Any) -> Any:
        owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
        if isinstance(owner, dict) and name in ("get", "items", "values"):
            for key in given[:1] or unreadable.entries_of(owner):
                unreadable.refuse_key(owner, key)
        elif isinstance(owner, str) and name == "join":
            given = (work_limit.paid(list(given[0])), *given[1:])
            work_limit.spend(_growth(name, given[0], [owner]))
        elif isinstance(owner, str):
            work_limit.spend(len(owner) + _growth(name, owner, list(given)))
        return super().call(context, function, *given, **named)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
            if bits > _LARGEST_NUMBER:
                raise work_limit.TooMuchWork
        elif operator == "*" and isinstance(left, str | list | tuple) and isinstance(right, int):
            work_limit.spend(len(_to_json(left)) * right)
        elif operator == "*" and isinstance(right, str | list | tuple) and isinstance(left, int):
            work_limit.spend(len(_to_json(right)) * left)
        elif operator == "%" and isinstance(left, str):
            work_limit.spend(_growth("format", left, list(right) if isinstance(right, tuple) else [right]))
        work_limit.spend_on((left, right))
        return super().call_binop(context, operator, left, right)
