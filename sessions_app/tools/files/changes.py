"""What changed in a workspace while a command ran there with no sandbox, for its receipt."""

import hashlib
import os
import stat
import time
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

from events_app.payloads.tools import ChangedPath
from sessions_app.tools.files import disk, paths, walk

MOST_FILES = 20_000
MOST_BYTES = 512 * 2**20
MOST_LISTED = 500
# A file this new could change again within one tick of the file system's clock, and look the same.
UNSETTLED_NANOSECONDS = 2 * 10**9

# A SHA-256 or, for a file that was not read, what `stat` says of it.
Fingerprint = str | tuple[int, ...]


@dataclass(frozen=True)
class Changes:
    paths: tuple[ChangedPath, ...] = ()
    complete: bool = True


class Snapshot:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._before = self._take(())

    def changes(self) -> Changes:
        # The earlier paths are looked at again, or a new ignore rule would make them seem deleted.
        after = None if self._before is None else self._take(tuple(self._before))
        if self._before is None or after is None:
            return Changes(complete=False)
        pairs = [(path, self._before.get(path), after.get(path)) for path in sorted({*self._before, *after})]
        differing = [(path, old, new) for path, old, new in pairs if old != new]
        listed = [
            ChangedPath(path=paths.shown(path), before=old, after=new)
            for path, old, new in differing[:MOST_LISTED]
            if not isinstance(old, tuple) and not isinstance(new, tuple)
        ]
        return Changes(tuple(listed), complete=len(listed) == len(differing))

    def _take(self, also: tuple[str, ...]) -> dict[str, Fingerprint] | None:
        found = list(islice(walk.files(self._root), MOST_FILES + 1))
        if len(found) > MOST_FILES:
            return None
        fingerprints: dict[str, Fingerprint] = {}
        room = MOST_BYTES
        for path in dict.fromkeys([*also, *found]):
            try:
                status = os.lstat(f"{self._root}/{path}")
            except OSError:
                continue
            if not stat.S_ISDIR(status.st_mode):
                room -= status.st_size if status.st_size <= disk.LARGEST_FILE else 0
                if room < 0:
                    return None
                fingerprints[path] = _fingerprint(self._root, path, status)
        return fingerprints


def _fingerprint(root: Path, path: str, status: os.stat_result) -> Fingerprint:
    identity = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    try:
        if stat.S_ISLNK(status.st_mode):
            return hashlib.sha256(os.fsencode((root / path).readlink())).hexdigest()
        if status.st_size > disk.LARGEST_FILE:
            return identity
        is_settled = time.time_ns() - status.st_ctime_ns > UNSETTLED_NANOSECONDS
        return (_remembered_hash if is_settled else _hash)(root, path, identity)
    except OSError:
        return identity


def _hash(root: Path, path: str, identity: tuple[int, ...]) -> str:
    with paths.open_file(root, path) as file:
        return hashlib.sha256(file.read(identity[2])).hexdigest()


_remembered_hash = lru_cache(maxsize=MOST_FILES)(_hash)
