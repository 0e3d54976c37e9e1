"""What changed in a workspace while a command ran there with no sandbox, for its receipt.

A folder is listed again, and a file is read again, only if `stat` says that it changed since the last
command. In a large workspace, even that is asked only in the folders in which the system saw a change.
"""

import hashlib
import os
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from events_app.payloads.tools import ChangedPath
from sessions_app.tools.files import disk, paths, walk
from sessions_app.tools.files.folder_watch import FolderWatch, Mark

# Of one workspace, and also of all those that are remembered between commands.
MOST_FILES = 200_000
MOST_REMEMBERED = 100
MOST_BYTES = 512 * 2**20
MOST_LISTED = 500
# A user may have only so many watches, so they are kept for workspaces with this many files.
WATCHED_FROM = 1000
# A file this new could change again within one tick of the file system's clock, and look the same.
UNSETTLED_NANOSECONDS = 2 * 10**9

# A stamp of what `stat` says, and a SHA-256 unless the file was not read.
Fingerprint = tuple[int, bytes | None]


@dataclass(frozen=True)
class Changes:
    paths: tuple[ChangedPath, ...] = ()
    complete: bool = True


@dataclass(frozen=True, slots=True)
class _Folder:
    # None if the folder had changed too lately for its stamp to be trusted.
    stamp: int | None
    listing: walk.Listing
    # These two follow the listing's files. A file that has vanished has no stamp.
    stamps: list[int | None]
    hashes: list[bytes | None]
    # The files to read again whatever their stamp: they were too new, or there was no room to read them.
    doubtful: frozenset[str]
    # The files with other names too. A change through one of those is not reported for this folder.
    linked: frozenset[str]
    above: walk.Rules = ()
    mark: Mark | None = None

    def fingerprints(self) -> dict[str, Fingerprint]:
        files = zip(self.listing.files, self.stamps, self.hashes, strict=True)
        return {name: (stamp, sha256) for name, stamp, sha256 in files if stamp is not None}


# Each folder by its prefix.
Tree = dict[str, _Folder]


class _Memory(NamedTuple):
    tree: Tree
    size: int = 0
    watch: FolderWatch | None = None


# The latest tree of each workspace, the oldest first.
_remembered: dict[Path, _Memory] = {}
_remembering = threading.Lock()


class Snapshot:
    def __init__(self, root: Path) -> None:
        self._root = root
        memory = _remembered.get(root) or _Memory({})
        scan = _Scan(root, memory.watch)
        self._before, self._watch = scan.tree(memory.tree), scan.watch

    def changes(self) -> Changes:
        scan = _Scan(self._root, self._watch, is_after=True)
        if self._before is None or (after := scan.tree(self._before)) is None:
            return Changes(complete=False)
        differing = sorted(self._differences(self._before, after, scan), key=lambda change: change[0])
        listed = [
            ChangedPath(path=paths.shown(path), before=_hex(old), after=_hex(new))
            for path, old, new in differing[:MOST_LISTED]
            if all(each is None or each[1] for each in (old, new))
        ]
        return Changes(tuple(listed), complete=len(listed) == len(differing))

    def _differences(
        self, before: Tree, after: Tree, scan: "_Scan"
    ) -> Iterator[tuple[str, Fingerprint | None, Fingerprint | None]]:
        changed = {prefix for prefix, folder in after.items() if before.get(prefix) is not folder}
        for prefix in changed | (before.keys() - after.keys()):
            olds, news = (tree[prefix].fingerprints() if prefix in tree else {} for tree in (before, after))
            for name in olds.keys() | news.keys():
                # An earlier file is looked for again, or a new ignore rule would make it seem deleted.
                old, new = olds.get(name), news.get(name) or scan.fingerprint(prefix + name)
                if not _is_same(old, new):
                    yield prefix + name, old, new


class _Scan:
    def __init__(self, root: Path, watch: FolderWatch | None, *, is_after: bool = False) -> None:
        self.watch = watch
        self._root, self._is_after, self._room = root, is_after, MOST_BYTES
        self._settled_before = time.time_ns() - UNSETTLED_NANOSECONDS

    def tree(self, known: Tree, *, trusts_watch: bool = True) -> Tree | None:
        """The workspace as it is now, or None if it has too many files."""
        if watch := self.watch:
            watch.catch_up()
        tree: Tree = {}
        count, waiting = 0, [("", walk.top_rules(self._root), False)]
        has_new_links = False
        while waiting:
            # Below a folder that was moved or replaced, the marks are those of other folders.
            prefix, above, is_in_place = waiting.pop()
            old = known.get(prefix)
            if is_in_place and old and self._is_quiet(old, above):
                folder = old
            else:
                try:
                    folder = self._visit(prefix, above, old, trusts_watch=trusts_watch)
                except OSError:
                    continue
                is_in_place = trusts_watch and _is_same_folder(old, folder) and (is_in_place or not prefix)
                has_new_links |= bool(folder.linked - old.linked if old else folder.linked)
            tree[prefix] = folder
            if (count := count + len(folder.stamps)) > MOST_FILES:
                return None
            for name in folder.listing.folders:
                waiting.append((f"{prefix}{name}/", folder.listing.rules, is_in_place))
        if watch and trusts_watch and has_new_links:
            # The file's other name may be in a folder that was skipped.
            return self.tree(tree, trusts_watch=False)
        if not watch and count >= WATCHED_FROM:
            self.watch = FolderWatch.start(self._root)
        size = max(count + len(tree), MOST_FILES // MOST_REMEMBERED)
        _remember(self._root, _Memory(tree, size, self.watch))
        return tree

    def _is_quiet(self, folder: _Folder, above: walk.Rules) -> bool:
        is_watched = self.watch is not None and self.watch.is_unchanged(folder.mark)
        return is_watched and not (folder.doubtful or folder.linked) and folder.above == above

    def _visit(self, prefix: str, above: walk.Rules, known: _Folder | None, *, trusts_watch: bool) -> _Folder:
        descriptor = os.open(f"{self._root}/{prefix}", os.O_RDONLY | os.O_DIRECTORY)
        try:
            mark = self.watch.mark(descriptor) if self.watch else None
            if trusts_watch and known and known.mark == mark and self._is_quiet(known, above):
                return known
            folder = self._folder(prefix, above, known, descriptor)
        finally:
            os.close(descriptor)
        return (
            folder
            if (folder.mark, folder.above) == (mark, above)
            else replace(folder, mark=mark, above=above)
        )

    def fingerprint(self, path: str) -> Fingerprint | None:
        status = _status(whole := f"{self._root}/{path}", None)
        if status is None or stat.S_ISDIR(status.st_mode):
            return None
        return _stamp(status), self._hash(whole, None, status)

    def _folder(self, prefix: str, above: walk.Rules, known: _Folder | None, descriptor: int) -> _Folder:
        own = os.fstat(descriptor)
        is_listed = known and known.stamp == _stamp(own) and self._has_same_rules(prefix, above, known)
        listing = known.listing if known and is_listed else walk.listing(self._root, prefix, above)
        statuses = [_status(name, descriptor) for name in listing.files]
        stamps = [status and _stamp(status) for status in statuses]
        if known and is_listed and known.stamps == stamps and not known.doubtful:
            return known
        earlier, hashes, doubtful = known.fingerprints() if known else {}, [], set()
        for name, status, stamp in zip(listing.files, statuses, stamps, strict=True):
            old_stamp, sha256 = earlier.get(name, (None, None))
            if status and (stamp != old_stamp or (known and name in known.doubtful)):
                # After a command, the room is kept for the files that it changed.
                can_wait = self._is_after and (stamp, sha256) == (old_stamp, None)
                self._room += status.st_size if sha256 and stamp == old_stamp else 0
                sha256 = None if can_wait else self._hash(name, descriptor, status)
                if status.st_ctime_ns > self._settled_before or (not sha256 and (can_wait or self._room < 0)):
                    doubtful.add(name)
            hashes.append(sha256)
        stamp = _stamp(own) if own.st_ctime_ns < self._settled_before else None
        linked = (
            name for name, each in zip(listing.files, statuses, strict=True) if each and each.st_nlink > 1
        )
        return _Folder(stamp, listing, stamps, hashes, frozenset(doubtful), frozenset(linked))

    def _has_same_rules(self, prefix: str, above: walk.Rules, known: _Folder) -> bool:
        rules = walk.with_own_rules(above, self._root, prefix) if known.listing.has_ignore_file else above
        return rules == known.listing.rules

    def _hash(self, name: str, folder: int | None, status: os.stat_result) -> bytes | None:
        with suppress(OSError):
            if stat.S_ISLNK(status.st_mode):
                return hashlib.sha256(os.fsencode(os.readlink(name, dir_fd=folder))).digest()
            if (
                stat.S_ISREG(status.st_mode)
                and status.st_size <= disk.LARGEST_FILE
                and self._has_room(status)
            ):
                descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
                with os.fdopen(descriptor, "rb") as file:
                    return hashlib.sha256(file.read(status.st_size)).digest()
        return None

    def _has_room(self, status: os.stat_result) -> bool:
        self._room -= status.st_size
        return self._room >= 0


def _is_same_folder(old: _Folder | None, new: _Folder) -> bool:
    return bool(old and old.mark and new.mark and old.mark.folder == new.mark.folder)


def _remember(root: Path, memory: _Memory) -> None:
    with _remembering:
        _remembered.pop(root, None)
        while _remembered and memory.size + sum(each.size for each in _remembered.values()) > MOST_FILES:
            del _remembered[next(iter(_remembered))]
        _remembered[root] = memory


def _status(name: str, folder: int | None) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=folder)
    except OSError:
        return None


def _stamp(status: os.stat_result) -> int:
    return hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def _is_same(old: Fingerprint | None, new: Fingerprint | None) -> bool:
    if old is None or new is None:
        return old is new
    return old[1] == new[1] if old[1] and new[1] else old[0] == new[0]


def _hex(fingerprint: Fingerprint | None) -> str | None:
    return fingerprint[1].hex() if fingerprint and fingerprint[1] else None
