"""The body of a timeline entry: text, code, diffs and named values, cut to a size that reads at a glance."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

Form = Literal["prose", "text", "code", "command", "diff", "change", "values"]

MOST_BLOCKS = 8
_MOST_VALUES = 12
_SHORT_VALUE = 80
# Lines and characters.
_ROOM: dict[Form, tuple[int, int]] = {"prose": (120, 8000), "diff": (40, 4000), "change": (40, 4000)}
_USUAL_ROOM = (14, 1500)


@dataclass(frozen=True)
class Block:
    form: Form
    text: str = ""
    label: str = ""
    values: tuple[tuple[str, str], ...] = ()


def of_data(data: Mapping[str, Any]) -> list[Block]:
    """Short values in one table, then each long one by itself. Empty ones say nothing, and are left out."""
    short, long = [], []
    for name, value in data.items():
        if value in ("", None, [], {}):
            continue
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if len(text) <= _SHORT_VALUE and "\n" not in text:
            short.append((name, text))
        else:
            long.append(Block("code", _spread(value), name))
    return [Block("values", values=tuple(short))] * bool(short) + long


def of_change(old: str, new: str) -> Block:
    """The text that a call took out of a file and the text that it put in, as a diff."""
    removed, added = (text.removesuffix("\n").split("\n") if text else [] for text in (old, new))
    lines = [f"-{line}" for line in removed] + [f"+{line}" for line in added]
    return Block("change", "\n".join(lines))


def abridged(blocks: Iterable[Block]) -> tuple[Block, ...]:
    return tuple(map(_cut, list(blocks)[:MOST_BLOCKS]))


def _spread(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return "\n".join(value)
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


def _cut(block: Block) -> Block:
    lines, characters = _ROOM.get(block.form, _USUAL_ROOM)
    kept = "\n".join(block.text[:characters].split("\n")[:lines])
    is_whole = kept == block.text.removesuffix("\n")
    return replace(block, text=block.text if is_whole else kept, values=block.values[:_MOST_VALUES])


def of_text(text: str) -> list[Block]:
    return [Block("text", text)] if text else []
