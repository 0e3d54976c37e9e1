"""Deciding which of a command's changes go from its view to the workspace, and in what order."""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path, PurePosixPath

from events_app.payloads.tools import ChangedPath
from sessions_app.tools.files import paths
from sessions_app.tools.files.changes import MOST_BYTES, MOST_LISTED, Changes
from sessions_app.tools.files.walk import Ignoring
from sessions_app.tools.sandbox.journal import Step, identity_of
from sessions_app.tools.sandbox.protected_paths import Guards
from sessions_app.tools.sandbox.views import Edit, View

Status = os.stat_result | None


@dataclass(frozen=True)
class Change:
    path: str
    before: Status
    after: Status
    # The content and mode are as they were, and only the time of modification is new.
    is_touch: bool = False
    # When someone else changed the path, if that was after the command began.
    rival_at: int | None = None

    @property
    def is_in_git(self) -> bool:
        return ".git" in self.path.split("/")

    @property
    def is_link(self) -> bool:
        return any(status and stat.S_ISLNK(status.st_mode) for status in (self.before, self.after))


@dataclass
class Plan:
    permitted: list[Change] = field(default_factory=list)
    refused: list[Change] = field(default_factory=list)
    conflicts: list[Change] = field(default_factory=list)
    # The permitted changes were dropped too, as they may have depended on the refused ones.
    is_abandoned: bool = False


def make(view: View, edits: list[Edit], guarded: Iterable[str]) -> Plan:
    """Compare a view with the workspace as it is now. The caller holds the workspace's lock."""
    plan = Plan()
    if not (changes := list(_Comparison(view, edits).changes())):
        return plan
    guards, by_policy = Guards(view.root, guarded), False
    for change in changes:
        if guards.by_policy(change.path, is_link=change.is_link):
            by_policy |= not change.is_touch
        elif not guards.controls_git(change.path, change.before):
            plan.permitted.append(change)
            continue
        plan.refused += [] if change.is_touch else [change]
    # Half of a move would lose the file, and half of a commit would record what the workspace never held.
    removes = any(change.after is None and not change.is_in_git for change in plan.permitted)
    commits = any(c.is_in_git and not c.is_touch and not c.path.endswith("/index") for c in plan.permitted)
    if plan.refused and (removes or any(c.after is None for c in plan.refused) or (by_policy and commits)):
        plan.is_abandoned, plan.permitted = bool(plan.permitted), []
    is_cache = cache(partial(_is_cache, view))
    plan.conflicts = [c for c in plan.permitted if c.rival_at and not is_cache(PurePosixPath(c.path).parent)]
    return plan


def steps(changes: Iterable[Change]) -> list[Step]:
    """Order the changes so that each can be made, and so that git never sees a ref before its objects."""
    removals, folders, files, modes = [], [], [], []
    for change in changes:
        path, before, after = change.path, change.before, change.after
        if before and (after is None or _is_folder(before) != _is_folder(after)):
            removals.append(Step("rmdir" if _is_folder(before) else "unlink", path, identity_of(before)))
            before = None
        if after is None:
            continue
        # As the kernel does on a write, setuid and setgid are dropped.
        mode = after.st_mode & 0o777
        if _is_folder(after):
            folders += [] if before else [Step("mkdir", path)]
            modes.append(Step("chmod", path, mode=mode))
        else:
            kind = "touch" if change.is_touch else "put"
            files.append(Step(kind, path, identity_of(before), mode, after.st_mtime_ns))
    files.sort(key=lambda step: 0 if ".git/objects/" in step.path else 2 if ".git/" in step.path else 1)
    # A loose ref or object goes only once the pack that replaces it is there, unless it is in the way.
    remade = {step.path for step in (*folders, *files)}
    late = {s.path for s in removals if ".git/" in s.path and remade.isdisjoint(_with_parents(s.path))}
    removals.sort(key=lambda step: step.path, reverse=True)
    first, last = [s for s in removals if s.path not in late], [s for s in removals if s.path in late]
    return [*first, *folders, *files, *last, *reversed(modes)]


def receipt(view: View, changes: Iterable[Change]) -> Changes:
    """The changed files with their hashes. If there are too many, those nearest the top are listed."""
    # A new ignore rule does not hide a change to a file that was there.
    old_rules, new_rules = Ignoring(view.root), Ignoring(view.written, view.root)
    files = [
        (change.path, before, after)
        for change in changes
        for before, after in [(_if_file(change.before), _if_file(change.after))]
        if (before or after) and not change.is_touch and not change.is_in_git
        if not (old_rules if before else new_rules).excludes(change.path)
    ]
    listed, room = [], MOST_BYTES
    for path, before, after in sorted(files, key=lambda file: (file[0].count("/"), file[0]))[:MOST_LISTED]:
        if (size := sum(status.st_size for status in (before, after) if status)) <= room:
            room -= size
            with suppress(OSError):
                old, new = _hash(view.root, path, before), _hash(view.written, path, after)
                listed.append(ChangedPath(path=paths.shown(path), before=old, after=new))
    return Changes(tuple(sorted(listed, key=lambda change: change.path)), len(listed) == len(files))


class _Comparison:
    def __init__(self, view: View, edits: list[Edit]) -> None:
        self._view, self._edits = view, edits
        self._folders: dict[str, Status] = {"": view.root.lstat()}
        self._may_have_moved = not view.is_copy and any(edit.status is None for edit in edits)

    def changes(self) -> Iterator[Change]:
        for edit in self._edits:
            path, before, after = edit.path, self._status(edit.path), edit.status
            if after and stat.S_ISSOCK(after.st_mode):
                after = None
            if before and _is_folder(before) and not _is_folder(after):
                yield from self._removed_from(path)
            if before and after and _is_folder(before) and _is_folder(after):
                if (before.st_mode ^ after.st_mode) & 0o777:
                    yield Change(path, before, after)
            elif before and after and ".git/objects/" in path and "/info/" not in path:
                # An object is named after its content, so one that is there already is the same.
                continue
            elif before or after:
                is_touch = bool(before and after and self._is_same(path, before, after))
                # If both wrote the same, one may still have built on what the other replaced.
                rival_at = None if is_touch and after and not after.st_size else self._rival(edit, before)
                yield Change(path, before, after, is_touch, rival_at)

    def _status(self, path: str) -> Status:
        """What the workspace has at a path, with no link followed on the way."""
        if self._folder(path.rpartition("/")[0]):
            with suppress(FileNotFoundError):
                return os.lstat(f"{self._view.root}/{path}")
        return None

    def _folder(self, path: str) -> Status:
        if path not in self._folders:
            self._folders[path] = status if _is_folder(status := self._status(path)) else None
        return self._folders[path]

    def _removed_from(self, top: str) -> Iterator[Change]:
        waiting = [top]
        while waiting:
            folder = waiting.pop()
            for entry in (self._view.root / folder).iterdir():
                if before := self._status(path := f"{folder}/{entry.name}"):
                    yield Change(path, before, None, rival_at=self._since(before))
                    waiting += [path] if _is_folder(before) else []

    def _rival(self, edit: Edit, before: Status) -> int | None:
        if ".git/" in edit.path and (lock := self._status(f"{edit.path}.lock")) and self._since(lock):
            return lock.st_ctime_ns
        if before is None and edit.is_inherited and not self._may_have_moved and not _is_folder(edit.status):
            # The file was removed meanwhile, which changed the nearest folder that is left.
            above = (self._folder(path) for path in (*_with_parents(edit.path)[1:], ""))
            return self._since(next(filter(None, above)))
        return self._since(before)

    def _since(self, status: Status) -> int | None:
        return status.st_ctime_ns if status and status.st_ctime_ns > self._view.began else None

    def _is_same(self, path: str, before: os.stat_result, after: os.stat_result) -> bool:
        if (before.st_mode, before.st_size) != (after.st_mode, after.st_size):
            return False
        with suppress(OSError):
            return _hash(self._view.root, path, before) == _hash(self._view.written, path, after)
        return False


def _is_cache(view: View, folder: PurePosixPath) -> bool:
    """Whether a folder says that its content can be made again, as those of pytest, mypy and cargo do."""
    return any(
        place.name == "__pycache__" or os.path.lexists(top / place / "CACHEDIR.TAG")
        for place in (folder, *folder.parents)
        for top in (view.root, view.written)
        if place.name
    )


def _hash(top: Path, path: str, status: Status) -> str | None:
    if status is None:
        return None
    if stat.S_ISLNK(status.st_mode):
        return hashlib.sha256(os.fsencode((top / path).readlink())).hexdigest()
    with paths.open_file(top, path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_folder(status: Status) -> bool:
    return status is not None and stat.S_ISDIR(status.st_mode)


def _if_file(status: Status) -> Status:
    return None if _is_folder(status) else status


def _with_parents(path: str) -> list[str]:
    return [path, *map(str, PurePosixPath(path).parents[:-1])]
