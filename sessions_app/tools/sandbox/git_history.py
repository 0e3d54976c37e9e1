"""Keeping what a hidden file once held out of a view, while git goes on working there.

The view lacks each loose object and each pack that holds such a version. Its repository borrows from a
read-only folder instead, which has the rest of those packs, and a notice under the id of each version.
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
from sessions_app.tools.files.git import GitFailed
from sessions_app.tools.sandbox import hidden_in_git, protected_paths
from sessions_app.tools.sandbox.git_stores import Store, store_at

NOTICE = b"[The policy forbids reading this file.]\n"

_EMPTY = {hashlib.new(name, b"blob 0\0").hexdigest() for name in ("sha1", "sha256")}


@dataclass
class History:
    """How a view's repositories differ from the workspace's. Paths are relative to the workspace."""

    absent: set[str] = field(default_factory=set)
    replaced: dict[str, bytes] = field(default_factory=dict)
    mounts: list[str] = field(default_factory=list)
    # The withheld blobs, by the folder of objects of their repository.
    withheld: dict[str, frozenset[str]] = field(default_factory=dict)

    def must_stay(self, path: str, *, is_removal: bool) -> bool:
        """Git saw only part of such a folder, so it cannot tell what is spare there, or describe it."""
        for objects, blobs in self.withheld.items():
            if (inside := path.removeprefix(f"{objects}/")) != path:
                describes = inside.startswith(("info/", "pack/multi-pack-index"))
                return is_removal or describes or inside.replace("/", "") in blobs
        return is_removal and "/lfs/" in path and any(file.startswith(f"{path}/") for file in self.absent)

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
            if blobs := _to_withhold(root, prefix, stores):
                _withhold(history, root, stores, blobs, scratch / f"git-objects-{number}")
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


def _to_withhold(root: Path, prefix: str, stores: Sequence[Store]) -> frozenset[str]:
    for store in stores:
        store.catch_up()
    indexes = [hidden_in_git.staged(store.folder.parent, store.hides) for store in stores]
    blobs = (
        frozenset[str]().union(*(each.hidden for each in indexes), *(store.hidden for store in stores))
        - _EMPTY
    )
    # Content that an ordinary file has too is no secret, and git must be able to check that file out.
    return blobs - {
        blob for blob in blobs if (path := indexes[0].others.get(blob)) and _holds(root, prefix + path, blob)
    }


def _holds(root: Path, path: str, blob: str) -> bool:
    with suppress(OSError), paths.open_file(root, path) as file:
        header = b"blob %d\0" % os.fstat(file.fileno()).st_size
        start = hashlib.new("sha1" if len(blob) == 40 else "sha256", header)
        return hashlib.file_digest(file, lambda: start).hexdigest() == blob
    return False


def _withhold(
    history: History, root: Path, stores: Sequence[Store], blobs: frozenset[str], ours: Path
) -> None:
    own, *borrowed = stores
    (ours / "pack").mkdir(parents=True)
    (notice := ours / "notice").write_bytes(zlib.compress(b"blob %d\0%s" % (len(NOTICE), NOTICE)))
    for blob in blobs:
        (ours / blob[:2]).mkdir(exist_ok=True)
        (ours / blob[:2] / blob[2:]).hardlink_to(notice)
    has_lfs = any((store.folder.parent / "lfs").exists() for store in stores)
    large = [name for store in stores if has_lfs for name in store.large_files(blobs)]

    history.absent.update(str(file.relative_to(root)) for file in _holding(own, blobs, large, ours))
    for store in borrowed:
        files, packs = set(_holding(store, blobs, large, ours)), store.folder / "pack"
        for file in (file for file in files if file.parent != packs):
            history.mounts += ["--ro-bind", str(notice), str(file)]
        if packs.is_dir():
            # Always, or a pack that its owner makes while the command runs would show through.
            history.mounts += ["--tmpfs", str(packs)]
            for file in set(packs.iterdir()) - files:
                history.mounts += ["--ro-bind-try", str(file), str(file)] * (file.stem in store.packs)
            history.mounts += ["--remount-ro", str(packs)]

    objects, inside = str(own.folder.relative_to(root)), f"/etc/{ours.name}"
    others = disk.read_if_present(root, f"{objects}/info/alternates") or b""
    history.replaced[f"{objects}/info/alternates"] = f"{inside}\n".encode() + others
    history.mounts += ["--ro-bind", str(ours), inside]
    history.withheld[objects] = blobs


def _holding(store: Store, blobs: frozenset[str], large: Sequence[str], ours: Path) -> Iterator[Path]:
    """The files of a store that must be absent. The rest of what its packs hold goes into `ours`."""
    yield from (store.folder / blob[:2] / blob[2:] for blob in blobs & store.loose)
    yield from (file for name in large if (file := store.folder.parent / name).exists())
    for pack in store.packs:
        if held := store.held(pack, blobs):
            yield from (file for file in (store.folder / "pack").iterdir() if file.stem == pack)
            yield from store.folder.glob("pack/multi-pack-index*")
            for file in store.without(pack, held):
                with suppress(FileExistsError):
                    (ours / "pack" / file.name).hardlink_to(file)
