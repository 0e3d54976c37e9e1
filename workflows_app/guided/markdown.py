"""The outline of a markdown file: its front matter, headings and fenced code."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from events_app.common.values import JsonObject
from workflows_app.guided.yaml_text import parse_yaml

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_FRONT_MATTER = re.compile(r"---[ \t]*(\n(?:.*?\n)??)---[ \t]*(?:\n|\Z)", re.DOTALL)


class Heading(NamedTuple):
    line: int
    level: int
    title: str


@dataclass(frozen=True)
class MarkdownSection:
    """The lines from `start` up to `end` of one file, and the headings among them."""

    lines: list[str]
    fenced: frozenset[int]
    headings: tuple[Heading, ...]
    start: int
    end: int
    title: str = ""

    @property
    def text(self) -> str:
        return "\n".join(self.lines[self.start : self.end]).strip()

    def parts(self, level: int) -> Iterator["MarkdownSection"]:
        """What is under each heading of this level."""
        return (self.under(at) for at, heading in enumerate(self.headings) if heading.level == level)

    def under(self, at: int) -> "MarkdownSection":
        """What follows heading number `at`, up to the next of the same or a higher level."""
        heading, headings = self.headings[at], self.headings
        last = next((n for n in range(at + 1, len(headings)) if headings[n].level <= heading.level), None)
        end = self.end if last is None else headings[last].line
        return MarkdownSection(
            self.lines, self.fenced, headings[at + 1 : last], heading.line + 1, end, heading.title
        )

    def before(self, level: int) -> "MarkdownSection":
        """What precedes the first heading of this level."""
        end = next((heading.line for heading in self.headings if heading.level == level), self.end)
        return replace(self, end=end, headings=())


def split_front_matter(text: str, file: str) -> tuple[JsonObject, str]:
    found = _FRONT_MATTER.match(text)
    data = parse_yaml(found[1], file) if found else None
    return (data if isinstance(data, dict) else {}), without_front_matter(text)


def without_front_matter(text: str) -> str:
    found = _FRONT_MATTER.match(text)
    return text[found.end() :] if found else text


def outline(text: str) -> MarkdownSection:
    lines, headings, fenced = text.split("\n"), [], set[int]()
    tokens = _parser().parse(text)
    for at, token in enumerate(tokens):
        if token.map and token.type == "heading_open" and token.level == 0:
            headings.append(Heading(token.map[0], len(token.markup), tokens[at + 1].content))
        elif token.map and token.type == "fence":
            fenced.update(range(*token.map))
    return MarkdownSection(lines, frozenset(fenced), tuple(headings), 0, len(lines))


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # Only `#` makes a heading, and a line of HTML does not hide the heading after it.
    return MarkdownIt().disable(["inline", "text_join", "lheading", "html_block", "reference"])
