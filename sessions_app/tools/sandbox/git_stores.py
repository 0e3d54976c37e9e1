"""Finding, in a repository's folder of objects, every version of the files that may not be read."""

import hashlib
import io
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path

from sessions_app.tools.files import git as gits
from sessions_app.tools.files import paths
from sessions_app.tools.files.git import Git
from sessions_app.tools.sandbox import journal
from sessions_app.tools.sandbox.processes import Deadline
from sessions_app.tools.sandbox.protected_paths import Patterns

SECONDS = 600
LARGEST_LISTING = 2**30
LARGEST_LFS_POINTER = 1024
# It stands for a pack's name where the loose objects are meant.
LOOSE = "loose"

_LOOSE = re.compile(r"[0-9a-f]{40}(?:[0-9a-f]{24})?")
# In a raw diff: the new mode, the new id, and the path.
_CHANGE = re.compile(r":+(?:\d{6} )+(\d{6}) (?:\w{40,} )+(\w{40,}) \w+\0([^\0]*)\0")
_BLOB_MODES, _TREE_MODE = ("10", "12"), "04"


class Store:
    """What is known of one `objects` folder. Each pack and each loose object is looked at once."""

    def __init__(self, folder: Path, prefix: str, hiding: tuple[str, ...]) -> None:
        self.folder, self._prefix, self._patterns = folder, prefix, Patterns(hiding)
        self.loose, self.packs = frozenset[str](), frozenset[str]()
        # The blobs that some commit has at a hidden path.
        self.hidden = frozenset[str]()
        # The blobs and trees that some commit or ref has at all, and the others by the pack that they are in.
        self.named, self.unnamed = set[str](), dict[str, frozenset[str]]()
        # What each tree among those others holds.
        self.entries = dict[str, frozenset[str]]()
        self._lock = threading.Lock()

    def catch_up(self) -> None:
        """Unreachable commits count too, as an amended or a dropped one can still be read."""
        with self._lock:
            folders = [name for name in _names(self.folder, folders=True) if len(name) == 2]
            names = (first + rest for first in folders for rest in _names(self.folder / first))
            loose = frozenset(filter(_LOOSE.fullmatch, names))
            files = _names(self.folder / "pack") if "pack" in _names(self.folder, folders=True) else set()
            packs = frozenset(
                name[:-4] for name in files if name.endswith(".idx") and f"{name[:-4]}.pack" in files
            )
            unnamed = {pack: blobs for pack, blobs in self.unnamed.items() if pack in packs}
            unnamed[LOOSE] = self.unnamed.get(LOOSE, frozenset()) & loose
            if loose - self.loose or packs - self.packs:
                with self.git() as git:
                    listed = {pack: self._listing(pack) for pack in packs - self.packs}
                    listed[LOOSE] = git("cat-file", "--batch-check", given=_lines(loose - self.loose))
                    self._read_names(git, {key for text in listed.values() for key in _of("commit", text)})
                    trees = {key for text in listed.values() for key in _of("tree", text)} - self.named
                    self.entries = self.entries | _entries(git, trees - self.entries.keys())
                for pack, text in listed.items():
                    unnamed[pack] = unnamed.get(pack, frozenset()) | _of("(?:blob|tree)", text)
                unnamed = {pack: blobs - self.named for pack, blobs in unnamed.items()}
            self.loose, self.packs, self.unnamed = loose, packs, unnamed

    def _read_names(self, git: Git, commits: set[str]) -> None:
        # A tag can name a tree or a blob that no commit has, and so does a merge with conflicts.
        tips = re.findall(r"^\w+", git.ask("show-ref", "--dereference") or "", re.M)
        with suppress(OSError), paths.open_file(self.folder.parent, "AUTO_MERGE") as file:
            tips += _LOOSE.findall(os.fsdecode(file.read(100)))
        kinds = git("cat-file", "--batch-check", given=_lines(set(tips)))
        trees = {f"{gits.empty_id('tree', len(tree))} {tree}" for tree in _of("tree", kinds) - self.named}
        roots = git("cat-file", "--batch-check", given=_lines({f"{key}^{{tree}}" for key in commits}))
        options = ("--stdin", "--root", "--no-commit-id", "-r", "-t", "-c", "--raw", "-z")
        changes, hides = git("diff-tree", *options, given=_lines(commits | trees)), cache(self.hides)
        named, hidden = _of("(?:blob|tree)", kinds) | _of("tree", roots), set()
        for mode, key, path in (found.groups() for found in _CHANGE.finditer(changes)):
            if mode.startswith((*_BLOB_MODES, _TREE_MODE)):
                named.add(key)
            if mode.startswith(_BLOB_MODES) and hides(path):
                hidden.add(key)
        self.hidden |= hidden
        self.named |= named

    def hides(self, path: str) -> bool:
        return self._patterns.match(self._prefix + path)

    @lru_cache(maxsize=64)  # noqa: B019 (it keeps a bounded number of stores alive)
    def held(self, pack: str, blobs: frozenset[str]) -> frozenset[str]:
        return blobs.intersection(re.findall(r"^\w+", self._listing(pack), re.M))

    @lru_cache(maxsize=64)  # noqa: B019
    def large_files(self, blobs: frozenset[str]) -> list[str]:
        """Where in the git folder the content lies of those blobs that are pointers of Git LFS."""
        with self.git() as git:
            sizes = re.findall(
                r"^(\w+) blob (\d+)", git("cat-file", "--batch-check", given=_lines(blobs)), re.M
            )
            small = {key for key, size in sizes if int(size) <= LARGEST_LFS_POINTER}
            keys = re.findall(
                r"^oid sha256:([0-9a-f]{64})$", git("cat-file", "--batch", given=_lines(small)), re.M
            )
        return [f"lfs/objects/{key[:2]}/{key[2:4]}/{key}" for key in keys]

    def lend(self, pack: str, without: frozenset[str], to: Path) -> None:
        """Put in the folder `to` a pack with all of this one but some blobs. It is made once, and kept."""
        kept = journal.kept_for(self.folder)
        with self._lock:
            # A pack never changes, but the loose objects do.
            telling = self.loose - without if pack == LOOSE else without
            folder = kept / f"{pack}.{hashlib.sha256(_lines(telling).encode()).hexdigest()[:32]}"
            if not folder.exists():
                kept.mkdir(0o700, parents=True, exist_ok=True)
                for old in kept.glob("[!.]*"):
                    if old.stem not in self.packs:
                        shutil.rmtree(old, ignore_errors=True)
                self._repack(pack, without, folder)
            for file in folder.iterdir():
                with suppress(FileExistsError):
                    (to / file.name).hardlink_to(file)

    def _repack(self, pack: str, without: frozenset[str], folder: Path) -> None:
        held = self.loose if pack == LOOSE else set(re.findall(r"^\w+", self._listing(pack), re.M))
        with (
            self.git() if pack == LOOSE else self._git_on(pack) as git,
            tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch,
        ):
            (draft := Path(scratch, "pack")).mkdir()
            git("pack-objects", "--quiet", "--window=0", f"{draft}/pack", given=_lines(held - without))
            # Another process may have made it meanwhile.
            with suppress(OSError):
                draft.rename(folder)

    @contextmanager
    def git(self) -> Iterator[Git]:
        with gits.stand_in(self.folder.parent, b"ref: refs/heads/none\n", Deadline(SECONDS)) as git:
            yield replace(git, largest_output=LARGEST_LISTING)

    def _listing(self, pack: str) -> str:
        with self._git_on(pack) as git:
            return git("cat-file", "--batch-check", "--batch-all-objects", "--unordered")

    @contextmanager
    def _git_on(self, pack: str) -> Iterator[Git]:
        """Git, with this one pack and no other object."""
        journal.home().mkdir(exist_ok=True)
        with self.git() as git, tempfile.TemporaryDirectory(dir=journal.home(), prefix=".") as objects:
            Path(objects, "pack").mkdir()
            for name in (f"pack/{pack}.pack", f"pack/{pack}.idx"):
                Path(objects, name).symlink_to(self.folder / name)
            yield replace(git, env={**git.env, "GIT_OBJECT_DIRECTORY": objects})


store_at = lru_cache(maxsize=128)(Store)


def _entries(git: Git, trees: set[str]) -> dict[str, frozenset[str]]:
    """The ids that each tree holds. Git is not asked to walk them, as what they name may be gone."""
    found = {}
    output = io.BytesIO(os.fsencode(git("cat-file", "--batch", given=_lines(trees))) if trees else b"")
    for header in output:
        if tree := re.match(rb"(\w+) tree (\d+)", header):
            entry = re.compile(rb"[^\0]*\0(.{%d})" % (len(tree[1]) // 2), re.DOTALL)
            found[tree[1].decode()] = frozenset(key.hex() for key in entry.findall(output.read(int(tree[2]))))
    return found


def _of(kind: str, listing: str) -> set[str]:
    return set(re.findall(rf"^(\w+) {kind} ", listing, re.M))


def _names(folder: Path, *, folders: bool = False) -> set[str]:
    """Links are left out: an agent can make them, and they would lead the server to other repositories."""
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        return {
            entry.name
            for entry in entries
            if (entry.is_dir if folders else entry.is_file)(follow_symlinks=False)
        }
    return set()


def _lines(keys: frozenset[str] | set[str]) -> str:
    return "".join(f"{key}\n" for key in sorted(keys))
