"""The unified diff that an approver reads. What its lines cannot show is said in words above them."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from events_app.common import masking
from sessions_app.tools.base import ToolError
from sessions_app.tools.files import disk
from sessions_app.tools.output import masked, spelled_out

CONTEXT = 3
MOST_LINES = 200_000
# Matching lines is quadratic. Past this many pairs the changed region is shown as replaced whole.
MOST_PAIRS = 4_000_000


@dataclass(frozen=True)
class Diff:
    text: str
    lines_removed: int = 0


def between(path: str, before: bytes | None, after: bytes) -> Diff:
    if before == after:
        return Diff(f"{path} already has this content.\n")
    header = f"--- {'/dev/null' if before is None else _quoted(f'a/{path}')}\n+++ {_quoted(f'b/{path}')}\n"
    # A binary file's bytes are left out, but never text that is being written: a NUL must not hide a script.
    if before is not None and disk.is_binary(before):
        header, before = f"The old file is binary ({len(before):,} bytes).\n{header}", b""
    if max(content.count(b"\n") for content in (before or b"", after)) > MOST_LINES:
        raise ToolError(f"{path} is too long to show a change of: over {MOST_LINES:,} lines. Use shell.")
    # Secrets are masked before lines are compared, as a diff would break up a secret of several lines.
    old, new = (list(disk.lines(masked(disk.decoded(content)))) for content in (before or b"", after))
    hunks = _hunks(old, new)
    remarks = "".join(f"{remark}\n" for remark in _unseen_changes(before or b"", after))
    text = remarks + header + spelled_out("".join(hunks))
    return Diff(text, sum(line.startswith("-") for line in hunks))


def _unseen_changes(before: bytes, after: bytes) -> Iterator[str]:
    old, new = disk.Style.of(before), disk.Style.of(after)
    if old.bom != new.bom:
        yield f"A byte order mark is {'added' if new.bom else 'removed'}."
    if old.crlf != new.crlf and b"\n" in after:
        yield f"The line ends {'become' if new.crlf else 'are no longer all'} CRLF."
    # A secret and its label look the same once masked.
    for name, secret in masking.current_secrets().items():
        was, becomes = (disk.decoded(content).count(secret) for content in (before, after))
        if was != becomes:
            yield f"Copies of the real value of [secret:{name}]: {was} before, {becomes} after."


def _quoted(name: str) -> str:
    return name if name.isprintable() else ascii(name)


class _Matcher(difflib.SequenceMatcher[str]):
    """Matches only the lines between the common start and end, so a small edit of a big file is quick."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        self._start = _common(old, new)
        self._end = _common(old[self._start :][::-1], new[self._start :][::-1])
        self._old, self._new = (lines[self._start : len(lines) - self._end] for lines in (old, new))
        super().__init__()

    def get_opcodes(self) -> list[Any]:
        start, old_size, new_size = self._start, len(self._old), len(self._new)
        middle: list[Any] = [("replace", 0, old_size, 0, new_size)]
        if old_size * new_size <= MOST_PAIRS:
            middle = difflib.SequenceMatcher(None, self._old, self._new).get_opcodes()
        steps = [
            ("equal", -start, 0, -start, 0),
            *middle,
            ("equal", old_size, old_size + self._end, new_size, new_size + self._end),
        ]
        return [(kind, *(start + line for line in span)) for kind, *span in steps]


def _hunks(old: list[str], new: list[str]) -> list[str]:
    lines = []
    for group in _Matcher(old, new).get_grouped_opcodes(CONTEXT) if old != new else ():
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
        lines.append(f"@@ -{_range(old_start, old_end)} +{_range(new_start, new_end)} @@\n")
        for kind, old_from, old_to, new_from, new_to in group:
            lines += [(" " if kind == "equal" else "-") + line for line in old[old_from:old_to]]
            lines += [f"+{line}" for line in new[new_from:new_to] if kind != "equal"]
    return [line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines]


def _common(old: list[str], new: list[str]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((index for index, (one, other) in pairs if one != other), min(len(old), len(new)))


def _range(start: int, end: int) -> str:
    first, count = start + (end > start), end - start
    return str(first) if count == 1 else f"{first},{count}"
