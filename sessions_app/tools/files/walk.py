"""The files of a workspace that git does not ignore."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from sessions_app.tools.files import disk, git_settings, paths

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

LARGEST_IGNORE_FILE = 100_000

# The folder that an ignore file governs, as a prefix of paths, and its patterns.
Rules = tuple[tuple[str, "GitIgnoreSpec"], ...]


@dataclass(frozen=True)
class Listing:
    """The names in one folder that git does not ignore. No link is followed, so a link counts as a file."""

    files: tuple[str, ...]
    folders: tuple[str, ...]
    # Those from above, with the folder's own if it has an ignore file.
    rules: Rules
    has_ignore_file: bool


def files(root: Path, start: str = ".") -> Iterator[str]:
    """Files and links under `start`, a folder's own before its subfolders'. No link is followed."""
    rules, prefix = top_rules(root), ""
    for part in Path(start).parts:
        rules, prefix = with_own_rules(rules, root, prefix), f"{prefix}{part}/"
    waiting = [(prefix, rules)]
    while waiting:
        prefix, rules = waiting.pop()
        with suppress(OSError):
            found = listing(root, prefix, rules)
            yield from (prefix + name for name in found.files)
            waiting += [(f"{prefix}{name}/", found.rules) for name in reversed(found.folders)]


def listing(root: Path, prefix: str, above: Rules) -> Listing:
    with os.scandir(root / prefix) as found:
        entries = sorted((entry.name, entry.is_dir(follow_symlinks=False)) for entry in found)
    has_ignore_file = (".gitignore", False) in entries
    rules = with_own_rules(above, root, prefix) if has_ignore_file else above
    kept: dict[bool, list[str]] = {False: [], True: []}
    for name, is_folder in entries:
        if name != ".git" and not _is_ignored(prefix + name + "/" * is_folder, rules):
            kept[is_folder].append(name)
    return Listing(tuple(kept[False]), tuple(kept[True]), rules, has_ignore_file)


def top_rules(root: Path) -> Rules:
    return _with_file(_personal(root), root, "", ".git/info/exclude")


def with_own_rules(above: Rules, root: Path, prefix: str) -> Rules:
    return _with_file(above, root, prefix, ".gitignore")


class Ignoring:
    """Says which single paths `.gitignore` excludes. An ignore file comes from the first top with it."""

    def __init__(self, *tops: Path) -> None:
        self._tops = tops
        self._everywhere = self._with_file(_personal(tops[-1]), "", ".git/info/exclude")
        # None for a folder that is itself excluded.
        self._rules: dict[str, Rules | None] = {}

    def excludes(self, path: str) -> bool:
        rules, prefix = self._inside("", self._everywhere), ""
        for part in path.split("/")[:-1]:
            if rules is not None:
                rules = self._inside(prefix := f"{prefix}{part}/", rules)
        return rules is None or _is_ignored(path, rules)

    def _inside(self, prefix: str, above: Rules) -> Rules | None:
        if prefix not in self._rules:
            is_out = bool(prefix) and _is_ignored(prefix, above)
            self._rules[prefix] = None if is_out else self._with_file(above, prefix, ".gitignore")
        return self._rules[prefix]

    def _with_file(self, rules: Rules, prefix: str, name: str) -> Rules:
        top = next((top for top in self._tops if os.path.lexists(top / prefix / name)), None)
        return _with_file(rules, top, prefix, name) if top else rules


def matchable(path: str) -> str:
    """A path that patterns can be tried on: they become expressions that stop at a line break."""
    return paths.shown(path).replace("\n", "\N{SYMBOL FOR NEWLINE}")


def _personal(root: Path) -> Rules:
    """The global ignore file of the server's user."""
    patterns = _parse(git_settings.read(root / ".git").ignore)
    return (("", patterns),) if patterns else ()


def _is_ignored(path: str, rules: Rules) -> bool:
    for prefix, patterns in reversed(rules):
        if (verdict := patterns.check_file(matchable(path[len(prefix) :])).include) is not None:
            return verdict
    return False


def _with_file(rules: Rules, root: Path, prefix: str, name: str) -> Rules:
    with suppress(OSError), paths.open_file(root, prefix + name) as file:
        if patterns := _parse(file.read(LARGEST_IGNORE_FILE)):
            return (*rules, (prefix, patterns))
    return rules


@lru_cache(maxsize=512)
def _parse(content: bytes) -> "GitIgnoreSpec | None":
    import re2
    from pathspec import GitIgnoreSpec

    lines = [line for line in disk.as_text(content).splitlines() if _is_pattern(line)]
    try:
        # RE2 takes linear time, and an agent can write these patterns.
        return GitIgnoreSpec.from_lines(lines, backend="re2") if lines else None
    except re2.error:
        return None


def _is_pattern(line: str) -> bool:
    """As git does, skip a line that makes no sense."""
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    try:
        return GitIgnoreSpecPattern(line).include is not None
    except (ValueError, re.error):
        return False
