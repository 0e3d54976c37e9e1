"""Editing a file in which some lines end with CRLF and others with LF."""

import re
from bisect import bisect_left

from sessions_app.tools.files import disk


def replace(text: str, old: str, new: str) -> str:
    """Replace each `old`, whatever its lines end with in `text`. `old` and `new` are written with LF."""
    plain = text.replace("\r\n", "\n")
    # The places in `plain` before which a CR was dropped.
    dropped = [found.start() - count for count, found in enumerate(re.finditer("\r\n", text))]
    parts, copied, at = [], 0, plain.find(old)
    while at >= 0:
        start, end = (place + bisect_left(dropped, place) for place in (at, at + len(old)))
        # A new line ends as the line does in which the match begins or, if that has no end, the one before.
        near = found if (found := text.find("\n", start)) >= 0 else text.rfind("\n")
        usual = "\r\n" if text[near - 1 : near] == "\r" else "\n"
        parts += [text[copied:start], _with_ends(new, text[start:end], usual)]
        copied, at = end, plain.find(old, at + len(old))
    return "".join([*parts, text[copied:]])


def _with_ends(new: str, replaced: str, usual: str) -> str:
    """A line that was there keeps its own end."""
    kept: dict[str, list[str]] = {}
    for line in reversed(list(disk.lines(replaced))):
        kept.setdefault(line.replace("\r\n", "\n"), []).append(line)
    return "".join(
        kept[line].pop() if kept.get(line) else line.replace("\n", usual) for line in disk.lines(new)
    )
