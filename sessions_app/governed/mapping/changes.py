"""An agent's change to files, as a diff. Only the agent's side of it is known: the files are not here."""

import re
from itertools import groupby
from typing import NamedTuple

from sessions_app.tools.files import diffs
from sessions_app.tools.files.diffs import Diff

# Codex trims a line before it looks for a header.
_HEADER = re.compile(r"^[^\S\n]*\*\*\* (Add File|Update File|Delete File|Move to):(.*)$", re.MULTILINE)


class Patched(NamedTuple):
    action: str
    path: str


def files_in(patch: str) -> list[Patched]:
    return [Patched(action, path.strip()) for action, path in _HEADER.findall(patch)]


def of_patch(patch: str) -> Diff:
    """Codex's patch lacks only the sizes of its pieces. Its headers stay as they are."""
    shown = ["Lines count from the start of each piece."]
    for is_piece, run in groupby(patch.split("\n"), _is_in_piece):
        lines = list(run)
        if is_piece:
            old, new = (sum(line[0] != other for line in lines) for other in "+-")
            shown.append(f"@@ -{min(old, 1)},{old} +{min(new, 1)},{new} @@")
        shown += lines
    return Diff("\n".join(shown), sum(line.startswith("-") for line in shown))


def _is_in_piece(line: str) -> bool:
    return line.startswith(("+", "-", " ")) and not _HEADER.match(line)


def of_write(path: str, content: str) -> Diff:
    shown = diffs.between(path, None, content.encode())
    return Diff(f"If the file exists, all of it is replaced.\n{shown.text}")


def of_edit(path: str, old: str, new: str, *, everywhere: bool) -> Diff:
    # A fragment seldom ends its line, which a diff would remark on.
    ending = "" if old.endswith("\n") or new.endswith("\n") else "\n"
    shown = diffs.between(path, (old and old + ending).encode(), (new and new + ending).encode())
    scope = "Every occurrence is replaced. " * everywhere
    return Diff(f"{scope}Lines count from the start of the replaced text.\n{shown.text}", shown.lines_removed)
