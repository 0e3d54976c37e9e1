"""Keeping what a hidden file once held out of a view, while git goes on working there.

The view lacks each loose object and each pack that holds such a version. Its repository borrows from a
read-only folder instead, which has the rest of those packs, and a notice under the id of each version.

A stray is a blob that no commit, ref or index names, such as one that was staged and then unstaged. Nothing
says which file it was, so the view lacks it too. It gets no notice, which would give its id away: with
that, a command could stage it under another name. So a tree that leads to a stray is a stray too.
"""

import hashlib
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from sessions_app.tools.base import ToolError, ToolUnavailable
from sessions_app.tools.files import disk, paths
from sessions_app.tools.files.git import GitFailed, empty_id, id_hash
from sessions_app.tools.sandbox import hidden_in_git, protected_paths
from sessions_app.tools.sandbox.git_stores import LOOSE, Store, store_at

NOTICE = b"[The policy forbids reading this file.]\n"

_EMPTY = {empty_id("blob", 40), empty_id("blob", 64)}


@dataclass
class History:
    """How a view's repositories differ from the workspace's. Paths are relative to the workspace."""

    absent: set[str] = field(default_factory=set)
    replaced: dict[str, bytes] = field(default_factory=dict)
    mounts: list[str] = field(default_factory=list)
    # Each folder of objects that the view shows in part, with the blobs that have a notice there.
    withheld: dict[str, frozenset[str]] = field(default_factory=dict)

    def must_stay(self, path: str, *, is_removal: bool) -> bool:
        """Git saw only part of such a folder, so it cannot tell what is spare there, or describe it."""
        for objects in self.withheld:
            if (inside := path.removeprefix(f"{objects}/")) != path:
                describes = inside.startswith(("info/", "pack/multi-pack-index"))
                return is_removal or describes or path in self.absent
        if "/lfs/" not in path:
            return False
        return path in self.absent or (is_removal and any(f.startswith(f"{path}/") for f in self.absent))

    def require_true_pack(self, written: Path, path: str) -> None:
        """A pack with a notice in it would take the real version's place in the workspace."""
        for objects, blobs in self.withheld.items():
            if path.startswith(f"{objects}/pack/") and path.endswith(".idx"):
                with paths.open_file(written, path) as file:
                    index = file.read()
                if any(bytes.fromhex(blob) in index for blob in blobs):
                    raise ToolError(
                        "The command packed versions of files that the policy forbids reading, so none of "
                        "its changes were kept."
                    )


def withhold(root: Path, hiding: tuple[str, ...], borrowed: str | None, scratch: Path) -> History:
    history = History()
    for number, top in enumerate(_repositories(root) if hiding else ()):
        own = hidden_in_git.folder_of(root, top)
        if own is None or (own / "objects").is_symlink() or not (own / "objects").is_dir():
            continue
        prefix = f"{top}/" if top.parts else ""
        folders = [own / "objects", *([Path(borrowed)] if borrowed and not prefix else [])]
        stores = [store_at(folder, prefix, hiding) for folder in folders]
        try:
            blobs, strays = _to_withhold(root, prefix, stores)
            if blobs or strays:
                _withhold(history, root, stores, blobs, strays, scratch / f"git-objects-{number}")
        except GitFailed as error:
            if prefix:
                # A damaged repository further in must not stop every command, or none could remove it.
                history.absent.add(str((own / "objects").relative_to(root)))
                continue
            raise ToolUnavailable(
                f"No command can run here. The repository's history cannot be searched "
                f"for the files that the policy forbids reading. {error}"
            ) from error
    return history


def _repositories(root: Path) -> list[Path]:
    return [
        Path(path).parent for path in protected_paths.hidden_in(root, [".git"]) if Path(path).name == ".git"
    ]


def _to_withhold(root: Path, prefix: str, stores: Sequence[Store]) -> tuple[frozenset[str], frozenset[str]]:
    """The versions of hidden files, and the strays."""
    for store in stores:
        store.catch_up()
    indexes = [each for store in stores for each in hidden_in_git.staged(store.folder.parent, store.hides)]
    hidden = [*(each.hidden for each in indexes), *(store.hidden for store in stores)]
    blobs = frozenset[str]().union(*hidden) - _EMPTY
    names = [*(store.named for store in stores), *(each.others for each in indexes), blobs, _EMPTY]
    unnamed = (key for store in stores for held in store.unnamed.values() for key in held)
    strays = _strays({key for key in unnamed if not any(key in named for named in names)}, stores)
    # Content that an ordinary file has too is no secret, and git must be able to check that file out.
    ordinary = {
        blob for blob in blobs if (path := indexes[0].others.get(blob)) and _holds(root, prefix + path, blob)
    }
    return blobs - ordinary, strays


def _strays(unnamed: set[str], stores: Sequence[Store]) -> frozenset[str]:
    """The blobs among these, and the trees that lead to one. An index may need the other trees."""
    trees = {tree: held for store in stores for tree, held in store.entries.items() if tree in unnamed}
    strays = unnamed - trees.keys()
    while above := {tree for tree in trees.keys() - strays if not trees[tree].isdisjoint(strays)}:
        strays |= above
    return frozenset(strays)


def _holds(root: Path, path: str, blob: str) -> bool:
    with suppress(OSError), paths.open_file(root, path) as file:
        start = id_hash("blob", os.fstat(file.fileno()).st_size, len(blob))
        return hashlib.file_digest(file, lambda: start).hexdigest() == blob
    return False


def _withhold(
    history: History,
    root: Path,
    stores: Sequence[Store],
    blobs: frozenset[str],
    strays: frozenset[str],
    ours: Path,
) -> None:
    own, *borrowed = stores
    (ours / "pack").mkdir(parents=True)
    (notice := ours / "notice").write_bytes(zlib.compress(b"blob %d\0%s" % (len(NOTICE), NOTICE)))
    for blob in blobs:
        (ours / blob[:2]).mkdir(exist_ok=True)
        (ours / blob[:2] / blob[2:]).hardlink_to(notice)
    has_lfs = any((store.folder.parent / "lfs").exists() for store in stores)
    large = [name for store in stores if has_lfs for name in store.large_files(blobs | strays)]

    loose = (own.folder / blob[:2] / blob[2:] for blob in (blobs | strays) & own.loose)
    files = (*loose, *_present(own, large), *_packs_holding(own, blobs, strays, ours))
    history.absent.update(str(file.relative_to(root)) for file in files)
    for store in borrowed:
        for file in _present(store, large):
            history.mounts += ["--ro-bind", str(notice), str(file)]
        history.mounts += _covering(store, set(_packs_holding(store, blobs, strays, ours)))
        if store.loose - blobs - strays:
            store.lend(LOOSE, blobs | strays, ours / "pack")

    objects, inside = str(own.folder.relative_to(root)), f"/etc/{ours.name}"
    history.withheld[objects] = blobs
    if any(ours.glob("*/*")):
        others = disk.read_if_present(root, f"{objects}/info/alternates") or b""
        history.replaced[f"{objects}/info/alternates"] = f"{inside}\n".encode() + others
        history.mounts += ["--ro-bind", str(ours), inside]


def _present(store: Store, names: Sequence[str]) -> list[Path]:
    return [file for name in names if (file := store.folder.parent / name).exists()]


def _packs_holding(store: Store, blobs: frozenset[str], strays: frozenset[str], ours: Path) -> Iterator[Path]:
    """The files of a store's packs that must be absent. The rest of what they hold goes into `ours`."""
    for pack in store.packs:
        versions = store.held(pack, blobs) if blobs else blobs
        if held := versions | strays.intersection(store.unnamed.get(pack, ())):
            yield from (file for file in (store.folder / "pack").iterdir() if file.stem == pack)
            yield from store.folder.glob("pack/multi-pack-index*")
            store.lend(pack, held, ours / "pack")


def _covering(store: Store, absent: set[Path]) -> list[str]:
    """Mounts that leave a borrowed folder only its other packs, whatever its owner adds meanwhile."""
    mounts = ["--tmpfs", str(store.folder)]
    packs = (file for file in store.folder.glob("pack/*") if file.stem in store.packs and file not in absent)
    for path in (store.folder / "info", *packs):
        mounts += ["--ro-bind-try", str(path), str(path)]
    return [*mounts, "--remount-ro", str(store.folder)]
