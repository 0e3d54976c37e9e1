"""Keeping a sandboxed command away from the paths that the policy guards.

What exists is mounted read-only, and each folder above it is mounted on itself, which stops it being renamed.
A missing path that a pattern names outright gets an empty folder to mount on. No mount can cover a wildcard,
so a new match of one is moved out of the workspace when the command ends.
"""

import fcntl
import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import TextIO

from django.conf import settings

from sessions_app.tools.base import ToolError, ToolUnavailable
from sessions_app.tools.files import paths
from sessions_app.tools.files.walk import matchable
from sessions_app.tools.sandbox.bubblewrap import Mount

MOST_MOUNTS = 500

_WILDCARD = re.compile(r"[*?\[\\]")
_EVERYTHING = {"*", "**", "/*", "/**", "**/*"}
# Programs named in these run the next time that anyone uses git in the workspace, outside the sandbox.
_GIT_CONTROLS = (".git/config", ".git/hooks", ".git/commondir", ".git/modules")


@dataclass
class Guard:
    mounts: list[Mount] = field(default_factory=list)
    # Filled when the command has ended.
    undone: list[str] = field(default_factory=list)


class Patterns:
    """Patterns as in `.gitignore`, matched whatever the case, as the policy does."""

    def __init__(self, patterns: Sequence[str], *, has_git: bool) -> None:
        from pathspec import PathSpec

        self._spec = PathSpec.from_lines("gitignore", map(str.casefold, patterns), backend="simple")
        self._has_git = has_git
        self._stems = [_stem(pattern.casefold()) for pattern in patterns]
        whole = [re.sub(r"(/\*\*?)?/?$", "", pattern).lstrip("/") for pattern in patterns]
        literal = [path for path in whole if not _WILDCARD.search(path)]
        self.named = [path for path in literal if path.split("/")[0] not in ("", ".git")]
        self.named += [".git/hooks"] if has_git else []

    def guards(self, path: str, *, is_folder: bool) -> bool:
        if path in self.named:
            return True
        if self._has_git and (path in _GIT_CONTROLS or (path == ".git" and not is_folder)):
            return True
        # A pattern such as `logs` is not meant for git's own files, which a commit must write.
        return not path.startswith(".git/") and self._spec.match_file(matchable(path).casefold() + "/")

    def may_guard_inside(self, folder: str) -> bool:
        parts = folder.casefold().split("/")
        if parts[0] == ".git":
            return len(parts) == 1
        return any(all(one == other for one, other in zip(parts, stem, strict=False)) for stem in self._stems)


def _stem(pattern: str) -> tuple[str, ...]:
    """The folders that every match of a pattern starts with."""
    if "/" not in pattern.rstrip("/"):
        return ()
    return tuple(takewhile(lambda part: not _WILDCARD.search(part), pattern.strip("/").split("/")))


@contextmanager
def guarding(root: Path, patterns: Sequence[str]) -> Iterator[Guard]:
    has_git = os.path.lexists(root / ".git")
    if _EVERYTHING.intersection(patterns):
        with paths.open_folder(root, ".") as folder:
            yield Guard([Mount(folder, str(root), writable=False)])
        return
    if not patterns and not has_git:
        yield Guard()
        return
    guarded = Patterns(patterns, has_git=has_git)
    with _placeholders(root, guarded.named), ExitStack() as opened:
        before = _matches(root, guarded)
        guard = Guard(_mounts(root, before, opened))
        try:
            yield guard
        finally:
            guard.undone = _undo(root, before, _matches(root, guarded))


def _matches(root: Path, guarded: Patterns) -> dict[str, str | None]:
    """The topmost guarded paths, each with its target if it is a link."""
    found: dict[str, str | None] = {}
    waiting = [""]
    while waiting:
        prefix = waiting.pop()
        try:
            with os.scandir(root / prefix) as listing:
                entries = list(listing)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            # What cannot be looked into may hold anything.
            found[prefix.rstrip("/") or "."] = None
            continue
        for entry in entries:
            path, is_folder = prefix + entry.name, entry.is_dir(follow_symlinks=False)
            # A link in the place of a folder above a guarded path would decide what that path holds.
            leads_in = entry.is_symlink() and any(name.startswith(f"{path}/") for name in guarded.named)
            if leads_in or guarded.guards(path, is_folder=is_folder):
                found[path] = str(Path(entry.path).readlink()) if entry.is_symlink() else None
            elif is_folder and guarded.may_guard_inside(path):
                waiting.append(f"{path}/")
    return found


def _mounts(root: Path, found: dict[str, str | None], opened: ExitStack) -> list[Mount]:
    real = {Path(os.path.realpath(root / path)) for path in found}
    inside = {path.relative_to(root) for path in real if path.is_relative_to(root) and os.path.lexists(path)}
    read_only = {path for path in inside if inside.isdisjoint(path.parents)}
    pinned = {parent for path in read_only for parent in path.parents[:-1]}
    if len(read_only) + len(pinned) > MOST_MOUNTS:
        raise ToolUnavailable(
            f"The policy guards more than {MOST_MOUNTS} separate paths here, too many for the sandbox. "
            "It needs rules that name folders."
        )
    mounts = []
    for path in sorted(read_only | pinned):
        # By descriptor: between here and the mount, another command could put a link in a path's place.
        with paths.explained(str(path)), paths.open_folder(root, str(path.parent)) as parent:
            descriptor = os.open(path.name or ".", os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
        opened.callback(os.close, descriptor)
        mounts.append(Mount(descriptor, str(root / path), writable=path in pinned))
    return mounts


def _undo(root: Path, before: dict[str, str | None], after: dict[str, str | None]) -> list[str]:
    made = [path for path in after if path not in before or before[path] != after[path]]
    lost = {path: target for path, target in before.items() if target and after.get(path) != target}
    # Kept, not deleted: a person may have saved the file while the command ran.
    shelf = Path(settings.CORREX_DATA_DIR, "set-aside", uuid.uuid4().hex)
    stuck = []
    for path in sorted({*made, *lost}):
        place = PurePosixPath(path)
        if any(str(parent) in lost for parent in place.parents):
            continue
        try:
            # Opened first, to be sure that no link on the way leads the move outside the workspace.
            with paths.open_folder(root, place.parent, create=True) as parent:
                if not place.name:
                    raise PermissionError("The workspace itself cannot be read.")
                if os.path.lexists(root / path):
                    (shelf / path).parent.mkdir(parents=True, exist_ok=True)
                    shutil.move(root / path, shelf / path)
                if path in lost:
                    os.symlink(lost[path], place.name, dir_fd=parent)
        except OSError:
            stuck.append(paths.shown(path))
    if stuck:
        raise ToolError(
            f"The command changed guarded paths that could not be put back: {', '.join(stuck[:20])}."
        )
    return sorted(map(paths.shown, {*made, *lost}))


@contextmanager
def _placeholders(root: Path, named: Sequence[str]) -> Iterator[None]:
    """Empty folders to mount on, listed in a file so that those left by a crash are removed as well.

    Removing one would lift another command's mount on it, so the last command in the workspace does that.
    """
    ledger = Path(settings.CORREX_DATA_DIR, "placeholders", hashlib.sha256(os.fsencode(root)).hexdigest())
    ledger.parent.mkdir(exist_ok=True)
    with ledger.open("a+") as listed:
        fcntl.flock(listed, fcntl.LOCK_SH)
        try:
            for path in map(PurePosixPath, named):
                for place in (*reversed(path.parents[:-1]), path):
                    with suppress(OSError), paths.open_folder(root, place.parent) as parent:
                        os.mkdir(place.name, dir_fd=parent)
                        print(json.dumps(str(place)), file=listed, flush=True)
            yield
        finally:
            with suppress(BlockingIOError):
                fcntl.flock(listed, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _remove_listed(root, listed)


def _remove_listed(root: Path, listed: TextIO) -> None:
    listed.seek(0)
    for place in sorted((PurePosixPath(json.loads(line)) for line in listed), reverse=True):
        with suppress(OSError), paths.open_folder(root, place.parent) as parent:
            os.rmdir(place.name, dir_fd=parent)
    listed.truncate(0)
