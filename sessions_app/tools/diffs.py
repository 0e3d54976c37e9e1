"""The unified diff that an approver reads."""

import difflib
from dataclasses import dataclass

from sessions_app.tools import disk

CONTEXT = 3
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
    old, new = (disk.split_lines(disk.as_text(content)) for content in (before or b"", after))
    hunks = _hunks(old, new)
    return Diff(header + "".join(hunks), sum(line.startswith("-") for line in hunks))


def _quoted(name: str) -> str:
    return name if name.isprintable() else ascii(name)


def _hunks(old: list[str], new: list[str]) -> list[str]:
    same_start = _common(old, new)
    same_end = _common(old[same_start:][::-1], new[same_start:][::-1])
    skipped, dropped = max(same_start - CONTEXT, 0), max(same_end - CONTEXT, 0)
    old, new = old[skipped : len(old) - dropped], new[skipped : len(new) - dropped]
    if len(old) * len(new) > MOST_PAIRS:
        groups = [[("replace", 0, len(old), 0, len(new))]]
    else:
        groups = [
            list(group) for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(CONTEXT)
        ]
    lines = []
    for group in groups:
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
        lines.append(f"@@ -{_range(old_start, old_end, skipped)} +{_range(new_start, new_end, skipped)} @@\n")
        for kind, old_from, old_to, new_from, new_to in group:
            lines += [(" " if kind == "equal" else "-") + line for line in old[old_from:old_to]]
            lines += [f"+{line}" for line in new[new_from:new_to] if kind != "equal"]
    return [line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines]


def _common(old: list[str], new: list[str]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((index for index, (one, other) in pairs if one != other), min(len(old), len(new)))


def _range(start: int, end: int, skipped: int) -> str:
    first, count = start + skipped + (end > start), end - start
    return str(first) if count == 1 else f"{first},{count}"
