"""YAML 1.2 holding only what JSON can, read within limits and written so that any parser agrees."""

import re
from typing import Any

import yaml

from events_app.common.config.faults import Fault, FaultyFile

MAX_DEPTH = 64
# One for each value and for each character of text, with an alias counted at its full size.
MAX_WEIGHT = 2_000_000

_TAG = "tag:yaml.org,2002:"
_DIGITS = "-+0123456789"
# PyYAML alone reads YAML 1.1, where `no` is false, `010` is 8 and `2024-01-02` is a date.
_SCALARS = (
    ("null", r"~|null|Null|NULL|", ["~", "n", "N", ""]),
    ("bool", r"true|True|TRUE|false|False|FALSE", list("tTfF")),
    ("int", r"[-+]?[0-9]{1,30}|0o[0-7]{1,30}|0x[0-9a-fA-F]{1,30}", list(_DIGITS)),
    ("float", r"[-+]?(\.[0-9]+|[0-9]{1,30}(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?", [*_DIGITS, "."]),
)


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _refusal("a key must be text", key.start_mark)
            if key.value in mapping:
                raise _refusal(f"the key {key.value[:100]!r} appears twice", key.start_mark)
            mapping[key.value] = self.construct_object(value, deep=True)
        return mapping


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _integer(loader: _Loader, node: yaml.ScalarNode) -> int:
    return int(node.value, 0 if node.value[:2] in ("0o", "0x") else 10)


def _text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    # A block that keeps trailing blank lines ends its document with `...`, and replies join documents.
    as_block = "\n" in text.strip() and text[-2:].strip() != ""
    return dumper.represent_scalar(f"{_TAG}str", text, style="|" if as_block else None)


for _name, _pattern, _first in _SCALARS:
    for _side in (_Loader, _Dumper):
        _side.add_implicit_resolver(_TAG + _name, re.compile(rf"(?:{_pattern})\Z"), _first)
_Loader.add_constructor(f"{_TAG}int", _integer)
_Dumper.add_representer(str, _text)


def parse_yaml(text: str, file: str) -> Any:
    try:
        _check_size(text)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        problem = " ".join(filter(None, [error.context, error.problem]))
        hint = _hint(text, mark) if mark else ""
        line = f"line {mark.line + 1}" if mark else ""
        raise FaultyFile([Fault(file, line, f"is not usable YAML: {problem}", hint)]) from error
    except yaml.YAMLError as error:
        raise FaultyFile([Fault(file, "", f"is not usable YAML: {str(error).splitlines()[0]}")]) from error


def dump_yaml(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)


def _check_size(text: str) -> None:
    """Measure the document from its events, before anything recurses into it or expands an alias."""
    weight = 0
    anchored: dict[str | None, tuple[int, int]] = {}
    # For each open collection: its anchor, the weight before it, and the height of its tallest item.
    opened: list[tuple[str | None, int, int]] = []
    for event in yaml.parse(text, _Loader):
        height = 0
        if getattr(event, "tag", None) not in (None, f"{_TAG}str"):
            raise _refusal("tags are not supported", event.start_mark)
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, weight, 0))
            weight += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, tallest = opened.pop()
            height = tallest + 1
            anchored[anchor] = (weight - before, height)
        elif isinstance(event, yaml.ScalarEvent):
            weight += len(event.value) + 1
            anchored[event.anchor] = (len(event.value) + 1, 0)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchored:
                raise _refusal("an alias must follow the whole value that it names", event.start_mark)
            size, height = anchored[event.anchor]
            weight += size
        if opened and height > opened[-1][2]:
            opened[-1] = (*opened[-1][:2], height)
        if len(opened) + height > MAX_DEPTH:
            raise _refusal(f"it is nested more than {MAX_DEPTH} levels deep", event.start_mark)
        if weight > MAX_WEIGHT:
            raise _refusal(f"its aliases expand to more than {MAX_WEIGHT:,} characters", event.start_mark)


def _hint(text: str, mark: Any) -> str:
    if text[mark.index : mark.index + 1] == "\t":
        return "indent with spaces, not tabs"
    # It joins a key to its value, which the parser may notice only on the next line.
    first = max(mark.line - 1, 0)
    for number, line in enumerate(text.split("\n")[first : mark.line + 1], start=first + 1):
        if ":\N{NO-BREAK SPACE}" in line:
            return f"replace the no-break space on line {number} with a plain one"
    return ""


def _refusal(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)
