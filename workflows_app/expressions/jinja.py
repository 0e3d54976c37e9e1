"""Jinja templates in prompts, messages and arguments."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from events_app.common.errors import CorrexError
from events_app.common.values import JsonObject
from workflows_app.expressions import work_limit
from workflows_app.expressions.cel import Path

if TYPE_CHECKING:
    from jinja2 import nodes

    from workflows_app.expressions.jinja_sandbox import Sandbox

Scope = Mapping[str, Any]

_MARKUP = re.compile(r"\{[{%#]")


class TemplateFailed(CorrexError):
    code = "template_failed"

    def __init__(self, text: str, reason: str) -> None:
        shown = " ".join(text[:80].split()) + ("…" if len(text) > 80 else "")
        super().__init__(f"The template `{shown}` failed: {reason}.")
        self.reason = reason


@dataclass(frozen=True)
class Compiled:
    to_text: Callable[[Scope], str]
    to_data: Callable[[Scope], Any]
    paths: tuple[Path, ...]


def render(text: str, scope: Scope) -> str:
    if not _MARKUP.search(text):
        return text
    rendered: str = _run(text, compile_template(text).to_text, scope)
    return rendered


def render_prose(text: str, scope: Scope, *, results_of: frozenset[str], limit: int) -> str:
    """Text for a model or a person. What it prints from the stages `results_of` is shortened, visibly.

    Anything that it only computes with is whole.
    """
    if not _MARKUP.search(text):
        return text
    rendered: str = _run(text, _compile_prose(text, results_of, limit), scope)
    return rendered


def render_data(data: Any, scope: Scope) -> Any:
    """Render every string in `data`. One that is exactly `{{ x }}` gives x with its JSON type."""
    if isinstance(data, str):
        return _run(data, compile_template(data).to_data, scope) if _MARKUP.search(data) else data
    if isinstance(data, dict):
        return {key: render_data(item, scope) for key, item in data.items()}
    if isinstance(data, list | tuple):
        return [render_data(item, scope) for item in data]
    return data


def render_arguments(tool: str, args: JsonObject, scope: Scope) -> JsonObject:
    """A shell parses `command`, so no value is ever put into it."""
    rendered = {}
    for name, given in args.items():
        if name == "command":
            rendered[name] = given
        elif (tool, name) == ("shell", "argv") and isinstance(given, list):
            rendered[name] = [render(part, scope) if isinstance(part, str) else part for part in given]
        else:
            rendered[name] = render_data(given, scope)
    return rendered


def is_template(text: str) -> bool:
    return _MARKUP.search(text) is not None


@lru_cache(maxsize=2048)
def compile_template(text: str) -> Compiled:
    from jinja2 import TemplateSyntaxError

    try:
        return _compile(text)
    except TemplateSyntaxError as error:
        problem = str(error.message).rstrip(".")
        raise TemplateFailed(text, f"it is not valid Jinja at line {error.lineno}: {problem}") from error
    except (RecursionError, SyntaxError, MemoryError, ValueError) as error:
        raise TemplateFailed(text, "it is nested too deeply, or holds too large a number") from error


def _compile(text: str) -> Compiled:
    from jinja2 import meta, nodes

    from workflows_app.expressions.jinja_sandbox import as_data

    sandbox = _sandbox()
    tree = sandbox.metered(sandbox.parse(text))
    free = meta.find_undeclared_variables(tree)
    paths = tuple(path for path in _paths(tree) if path[0] in free)
    template = sandbox.from_string(tree)
    match tree.body:
        case [nodes.Output(nodes=[only])] if not isinstance(only, nodes.TemplateData):
            assignment = nodes.Template(
                [nodes.Assign(nodes.Name("result", "store"), only, lineno=1)], lineno=1
            )
            typed = sandbox.from_string(assignment)
            return Compiled(
                template.render, lambda scope: as_data(vars(typed.make_module(dict(scope)))["result"]), paths
            )
    return Compiled(template.render, template.render, paths)


@lru_cache(maxsize=2048)
def _compile_prose(text: str, results_of: frozenset[str], limit: int) -> Callable[[Scope], str]:
    from jinja2 import nodes

    def is_result(path: Path) -> bool:
        return path[0] == "stages" and (len(path) == 1 or path[1] in results_of)

    compiled = compile_template(text)
    if not any(map(is_result, compiled.paths)):
        return compiled.to_text
    free = {path[0] for path in compiled.paths}
    tree = _sandbox().parse(text)
    for output in list(tree.find_all(nodes.Output)):
        # A loop's variable, or one that was set, may hold a result too.
        output.nodes = [
            _filtered(_or_excerpt(printed), "shortened", limit)
            if any(is_result(path) or path[0] not in free for path in _paths(printed))
            else printed
            for printed in output.nodes
        ]
    return _sandbox().from_string(_sandbox().metered(tree)).render


def _or_excerpt(printed: "nodes.Expr") -> "nodes.Expr":
    """Lets an excerpt stand in for an unreadable value that is only printed, or laid out and then printed."""
    from jinja2 import nodes

    match printed:
        case (
            nodes.Getattr(node=holder, attr=key) | nodes.Getitem(node=holder, arg=nodes.Const(value=str(key)))
        ):
            return _filtered(holder, "or excerpt", key)
        case nodes.Filter(name="default" | "d" | "indent" | "trim" | "truncate", node=nodes.Expr() as inner):
            printed.node = _or_excerpt(inner)
    return printed


def _filtered(value: "nodes.Expr", name: str, argument: object) -> "nodes.Expr":
    from jinja2 import nodes

    return nodes.Filter(value, name, [nodes.Const(argument)], [], None, None, lineno=value.lineno)


def _paths(node: "nodes.Node") -> Iterator[Path]:
    from jinja2 import nodes

    if isinstance(node, nodes.Call) and isinstance(node.node, nodes.Getattr):
        # The last name is a method's, not a key.
        children = [node.node.node, *node.iter_child_nodes(exclude=("node",))]
    elif path := _spelled_path(node):
        yield path
        return
    else:
        children = list(node.iter_child_nodes())
    for child in children:
        yield from _paths(child)


def _spelled_path(node: "nodes.Node") -> Path | None:
    from jinja2 import nodes

    match node:
        case nodes.Name(name=name, ctx="load"):
            return (name,)
        case (
            nodes.Getattr(node=parent, attr=key) | nodes.Getitem(node=parent, arg=nodes.Const(value=str(key)))
        ):
            above = _spelled_path(parent)
            return above and (*above, key)
    return None


def _run(text: str, function: Callable[[Scope], Any], scope: Scope) -> Any:
    try:
        with work_limit.allowance():
            return function(scope)
    except Exception as error:
        reason = str(error).replace("'dict object' has no attribute", "there is no key")
        raise TemplateFailed(text, reason[:400].rstrip(".")) from error


@cache
def _sandbox() -> "Sandbox":
    from workflows_app.expressions.jinja_sandbox import Sandbox

    return Sandbox()
