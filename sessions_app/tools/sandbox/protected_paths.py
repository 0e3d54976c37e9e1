"""Which paths of a workspace the policy keeps a sandboxed command from reading or changing."""

import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from pathlib import Path

from approvals_app.policy.rules import folded
from sessions_app.tools.files.changes import UNSETTLED_NANOSECONDS
from sessions_app.tools.files.walk import matchable

_WILDCARD = re.compile(r"[*?\[\\]")
# Programs named in these run the next time that anyone uses git in the workspace, outside the sandbox.
_GIT_CONTROL = re.compile(
    r"((?:.*/)?\.git)(?:/modules/.+|/worktrees/[^/]+)?/(?:config|config\.worktree|commondir|hooks(?:/.*)?)",
    re.DOTALL | re.IGNORECASE,
)


class Patterns:
    """Patterns as in `.gitignore`, matched whatever the case, as the policy does."""

    def __init__(self, patterns: Iterable[str]) -> None:
        from pathspec import PathSpec

        self.lines = tuple(patterns)
        lines = list(map(folded, self.lines))
        self._spec = PathSpec.from_lines("gitignore", lines, backend="simple")
        for_git = [line for line in lines if _stem(line)[:1] == (".git",)]
        self._for_git = PathSpec.from_lines("gitignore", for_git, backend="simple")
        self._stems = list(map(_stem, lines))

    def match(self, path: str) -> bool:
        name = folded(matchable(path)) + "/"
        if name.startswith(".git/"):
            # A pattern such as `logs` is not meant for git's own files, which a commit must write.
            return self._spec.match_file(".git/") or self._for_git.match_file(name)
        return self._spec.match_file(name)

    def may_match_inside(self, folder: str) -> bool:
        parts = folded(folder).split("/")
        stems = [stem for stem in self._stems if stem] if ".git" in parts else self._stems
        return any(all(one == other for one, other in zip(parts, stem, strict=False)) for stem in stems)

    def lie_beyond(self, path: str) -> bool:
        """Whether a link at `path` would decide what a matching path holds."""
        parts = tuple(folded(path).split("/"))
        return any(stem[: len(parts)] == parts for stem in self._stems)


@dataclass(frozen=True)
class _Listing:
    identity: tuple[int, int] | None
    folders: tuple[str, ...] = ()
    matches: tuple[str, ...] = ()
    links: tuple[str, ...] = ()


class _Search:
    """Finds the topmost matches in a workspace. A folder is listed again only if it has changed."""

    def __init__(self, root: Path, lines: tuple[str, ...]) -> None:
        self._root, self._patterns = f"{root}/", Patterns(lines)
        self._known: dict[str, _Listing] = {}

    def listings(self) -> Iterable[_Listing]:
        seen: dict[str, _Listing] = {}
        waiting = [""] if self._patterns.lines else []
        while waiting:
            prefix = waiting.pop()
            try:
                status = os.lstat(self._root + prefix)
                listing = self._known.get(prefix)
                if listing is None or listing.identity != (status.st_ino, status.st_ctime_ns):
                    listing = self._list(prefix, status)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError:
                # What cannot be looked into may hold anything.
                if not prefix:
                    raise
                listing = _Listing(None, matches=(prefix.rstrip("/"),))
            seen[prefix] = listing
            waiting += listing.folders
        self._known = seen
        return seen.values()

    def _list(self, prefix: str, status: os.stat_result) -> _Listing:
        is_settled = time.time_ns() - status.st_ctime_ns > UNSETTLED_NANOSECONDS
        folders, matches, links = [], [], []
        with os.scandir(self._root + prefix) as entries:
            for entry in entries:
                path = prefix + entry.name
                if self._patterns.match(path):
                    matches.append(path)
                    links += [path] if entry.is_symlink() else []
                elif entry.is_dir(follow_symlinks=False) and self._patterns.may_match_inside(path):
                    folders.append(f"{path}/")
        identity = (status.st_ino, status.st_ctime_ns) if is_settled else None
        return _Listing(identity, tuple(folders), tuple(matches), tuple(links))


_search = lru_cache(maxsize=128)(_Search)


def hidden_in(root: Path, lines: Iterable[str]) -> list[str]:
    """The topmost paths that match, and those that a matching link leads to."""
    given = _through_links(root, lines)
    listings = _search(root, given).listings()
    found = {path for listing in listings for path in listing.matches}
    found.update(_targets(root, (path for listing in listings for path in listing.links)))
    return sorted(path for path in found if found.isdisjoint(map(str, Path(path).parents)))


class Tripwire:
    """Notices a change to a guarded path where no sandbox can prevent one, even if git ignores the path."""

    def __init__(self, root: Path, lines: Iterable[str]) -> None:
        self._root, self._lines = root, tuple(lines)
        self._before = dict(self._stamps())

    def changed(self) -> list[str]:
        return sorted({path for path, _ in self._before.items() ^ dict(self._stamps()).items()})

    def _stamps(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        waiting = hidden_in(self._root, self._lines)
        while waiting:
            path = waiting.pop()
            with suppress(OSError):
                status = os.lstat(self._root / path)
                if stat.S_ISDIR(status.st_mode):
                    waiting += [f"{path}/{entry.name}" for entry in (self._root / path).iterdir()]
                else:
                    yield path, (status.st_ino, status.st_size, status.st_ctime_ns)


def named_by(lines: Iterable[str]) -> list[str]:
    """The paths that patterns spell out, whether or not they exist."""
    whole = (re.sub(r"(/\*\*?)?/?$", "", line).lstrip("/") for line in lines)
    return [path for path in whole if path and not _WILDCARD.search(path)]


class Guards:
    """Says which changes to a workspace are not permitted."""

    def __init__(self, root: Path, lines: Iterable[str]) -> None:
        self._root, given = root, _through_links(root, lines)
        links = (path for listing in _search(root, given).listings() for path in listing.links)
        self._patterns = Patterns([*given, *map(_literal, _targets(root, links))])

    def by_policy(self, path: str, *, is_link: bool) -> bool:
        return self._patterns.match(path) or (is_link and self._patterns.lie_beyond(path))

    def controls_git(self, path: str, before: os.stat_result | None) -> bool:
        """A repository that the command itself made is its own to configure."""
        if path.rpartition("/")[2] == ".git":
            return before is not None and not stat.S_ISDIR(before.st_mode)
        found = _GIT_CONTROL.fullmatch(path)
        return found is not None and os.path.lexists(self._root / found[1])


def _stem(line: str) -> tuple[str, ...]:
    """The folders that every match of a pattern starts with."""
    if "/" not in line.rstrip("/"):
        return ()
    return tuple(takewhile(lambda part: not _WILDCARD.search(part), line.strip("/").split("/")))


def _through_links(root: Path, lines: Iterable[str]) -> tuple[str, ...]:
    """The patterns, each also as it reads once a link among its first folders is followed."""
    found = dict.fromkeys(lines)
    for line in list(found):
        stem = "/".join(_stem(line))
        for real in _targets(root, [stem] if stem else []):
            if real != stem:
                found[_literal(real) + line.lstrip("/").removeprefix(stem)] = None
    return tuple(found)


def _targets(root: Path, links: Iterable[str]) -> Iterator[str]:
    for link in links:
        real = Path(os.path.realpath(root / link))
        if root in real.parents:
            yield str(real.relative_to(root))


def _literal(path: str) -> str:
    return "/" + re.sub(r"[*?\[\\ ]", r"\\\g<0>", matchable(path))
