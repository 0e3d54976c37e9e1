"""Text from models, tools and users as HTML. Markup in it stays text, and hidden characters are shown."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

from django import template
from django.utils.safestring import SafeString

from events_app.common.visible_text import label, reveal

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

register = template.Library()

_QUOTED = re.compile(r"`([^`]+)`")
_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
# No links, images, entities or HTML: a model's text must not load anything, or lead a click anywhere.
_MARKDOWN = ("backticks", "blockquote", "emphasis", "escape", "fence", "heading", "list", "newline", "table")


class Line(NamedTuple):
    kind: str
    number: int | None
    text: str


def _marked(html: str) -> SafeString:
    return SafeString(reveal(html, lambda hidden: f'<mark class="revealed">{label(hidden)}</mark>'))


@register.filter
def visible(text: object) -> SafeString:
    return _marked(escape(str(text)))


@register.filter
def sentence(text: str) -> SafeString:
    """One of Correx's own messages, which quote code between backticks."""
    return _marked(_QUOTED.sub(r"<code>\1</code>", escape(text)))


@register.filter
def as_json(data: Any) -> str:
    return json.dumps(data, indent=2, ensure_ascii=False)


@register.filter
def readable(value: Any) -> str:
    return value if isinstance(value, str) else as_json(value)


@cache
def _markdown() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("zero", {"breaks": True}).enable(_MARKDOWN)


@register.filter
def prose(text: str) -> SafeString:
    parser = _markdown()
    tokens = parser.parse(reveal(text))
    for token in tokens:
        # A table's alignment is an inline style, which the page's policy refuses.
        token.attrs.pop("style", None)
        if token.type in ("heading_open", "heading_close"):
            token.tag = "h3"
    return SafeString(parser.renderer.render(tokens, parser.options, {}))


def _split(text: str) -> list[str]:
    # Not `splitlines`, which would swallow a carriage return or a form feed.
    return text.removesuffix("\n").split("\n")


def diff_lines(diff: str) -> Iterator[Line]:
    """A hunk's header says how long it is, so a removed line that starts with `--` is still a removal."""
    old = new = old_left = new_left = 0
    for text in _split(diff):
        if text.startswith("+") and new_left > 0:
            yield Line("added", new, text)
            new, new_left = new + 1, new_left - 1
        elif text.startswith("-") and old_left > 0:
            yield Line("removed", old, text)
            old, old_left = old + 1, old_left - 1
        elif text.startswith(" ") and new_left > 0:
            yield Line("kept", new, text)
            old, old_left, new, new_left = old + 1, old_left - 1, new + 1, new_left - 1
        elif hunk := _HUNK.match(text):
            old, old_left, new, new_left = map(int, hunk.groups("1"))
            yield Line("hunk", None, text)
        else:
            yield Line("note", None, text)


def _lines(text: str, form: str) -> Iterable[Line]:
    if form == "diff":
        return diff_lines(text)
    if form == "change":
        return (Line("removed" if line.startswith("-") else "added", None, line) for line in _split(text))
    return (Line("kept", number, line) for number, line in enumerate(_split(text), start=1))


@register.filter
def listing(text: str, form: str = "text") -> SafeString:
    """Numbered lines that wrap, so that nothing lies beyond the edge of the screen."""
    rows = "".join(
        f'<div class="{line.kind}" data-line="{line.number or ""}"><span>{escape(line.text)}</span></div>'
        for line in _lines(text, form)
    )
    return _marked(f'<div class="listing {escape(form)}-listing">{rows}</div>')


@register.filter
def pairs(data: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Give a mapping's pairs. In a template, `data.items` would give a key called `items` instead."""
    return list(data.items())


@register.filter
def extent(text: str, form: str) -> str:
    """How much there is to read, to say above a listing."""
    kinds = Counter(line.kind for line in _lines(text, form))
    if form == "diff":
        return f"{kinds['added']:,} added, {kinds['removed']:,} removed"
    return f"{kinds.total():,} lines" if kinds.total() > 1 else ""
