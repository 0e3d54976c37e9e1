"""One bounded line that says what a file is for: its opening words and what it defines."""

import re

from events_app.common.visible_text import clipped

LONGEST = 200
LONGEST_PURPOSE = 120

_OPENING = re.compile(r"""\s*(?:r?\"\"\"|r?'''|\#+\s|//[/!]?|/\*+|\*\s|--\s|<!--|;+\s)\s*(.*)""")
_CLOSING = re.compile(r"""(\"\"\"|'''|\*/|-->).*""")
_BOILERPLATE = re.compile(r"(?i)copyright|spdx|licen[sc]e|coding[:=]|noqa|eslint|@ts-|type: |^\W*$")
_DEFINITION = re.compile(
    r"(?:(?:export|default|pub|public|abstract|final|async) ){0,3}"
    r"(?:def|class|function|func|fn|struct|enum|trait|interface|type|module) "
    r"(?:\([^)]{0,80}\) )?([A-Za-z]\w*)"
)
_PROSE = (".md", ".rst", ".txt")


def describe(path: str, text: str) -> str:
    lines = [line[:300] for line in text.splitlines()]
    purpose = _in_one_line(_purpose(lines[:30], is_prose=path.lower().endswith(_PROSE)), LONGEST_PURPOSE)
    names = dict.fromkeys(found[1] for line in lines if (found := _DEFINITION.match(line)))
    return _in_one_line(f"{purpose} Defines {', '.join(names)}" if names else purpose, LONGEST)


def _purpose(lines: list[str], *, is_prose: bool) -> str:
    if is_prose:
        said = [line.strip("#=- ") for line in lines if not _BOILERPLATE.search(line)]
        return ". ".join(line.rstrip(".") for line in said[:2])
    opened = False
    for line in lines:
        found = _OPENING.match(line)
        if found or opened:
            words = _CLOSING.sub("", found[1] if found else line).strip()
            if not _BOILERPLATE.search(words):
                return words
        opened = line.strip() in ('"""', 'r"""', "'''")
    return ""


def _in_one_line(text: str, longest: int) -> str:
    return clipped(" ".join(text.split()), longest)
