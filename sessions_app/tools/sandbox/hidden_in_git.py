"""Keeping git, inside a view, from committing a hidden file as deleted."""

import json
import os
import re
import shutil
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from sessions_app.tools.files import git as gits
from sessions_app.tools.files import paths
from sessions_app.tools.files.git import Git
from sessions_app.tools.sandbox.processes import Deadline

SECONDS = 60
PATHS_A_CALL = 500

# A split index would leave its other half in the stand-in.
_WHOLE_INDEX = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "core.splitIndex", "GIT_CONFIG_VALUE_0": "false"}


@dataclass(frozen=True)
class MarkedIndex:
    """A repository's index in which the hidden files are marked `skip-worktree`."""

    path: str
    content: bytes
    modified_ns: int
    marked: tuple[str, ...]


def marked_indexes(root: Path, hidden: Iterable[str]) -> list[MarkedIndex]:
    """The index of each repository that tracks a hidden file."""
    by_index: dict[str, list[str]] = defaultdict(list)
    for path in map(Path, hidden):
        for top in path.parents:
            if os.path.lexists(root / top / ".git"):
                if index := _index_of(root, top):
                    by_index[index].append(str(path.relative_to(top)))
                break
    found = []
    for index, names in by_index.items():
        status = os.lstat(root / index)
        found.append(_marked(root, index, tuple(names), (status.st_ino, status.st_ctime_ns)))
    return list(filter(None, found))


def unmark(file: Path, index: MarkedIndex, root: Path) -> None:
    """Take the marks out of an index that a command wrote, before it goes to the workspace."""
    with _git_on(file, (root / index.path).parent) as git:
        still_listed = set(git("ls-files", "-z").split("\0"))
        _update(git, "--no-skip-worktree", [name for name in index.marked if name in still_listed])


def attributes(patterns: Iterable[str]) -> str:
    """Git attributes under which `log -p`, `diff` and `grep` take every version of a match for binary."""
    whole = [pattern.rstrip("/") for pattern in patterns]
    inside = [f"{pattern}/**" if "/" in pattern else f"**/{pattern}/**" for pattern in whole]
    return "".join(f"{json.dumps(pattern, ensure_ascii=False)} -diff\n" for pattern in (*whole, *inside))


@dataclass(frozen=True)
class Staged:
    """The blobs of an index: those at a hidden path, and the others with a path for each."""

    hidden: frozenset[str] = frozenset()
    others: Mapping[str, str] = field(default_factory=dict)


def staged(own: Path, hides: Callable[[str], bool]) -> list[Staged]:
    """The index of the repository whose git folder is `own`, and then that of each linked worktree."""
    linked = (index for index in own.glob("worktrees/*/index") if index.resolve().is_relative_to(own))
    return [_staged_now(index, own, hides) for index in (own / "index", *linked)]


def _staged_now(index: Path, own: Path, hides: Callable[[str], bool]) -> Staged:
    with suppress(FileNotFoundError):
        if stat.S_ISREG((status := index.lstat()).st_mode):
            return _staged(index, own, hides, (status.st_ino, status.st_ctime_ns))
    return Staged()


@lru_cache(maxsize=32)
def _staged(index: Path, own: Path, hides: Callable[[str], bool], identity: object) -> Staged:
    with _git_on(index, own, write_back=False) as git:
        # An index also keeps the sides of each resolved conflict, and `git gc` fails without them.
        listing = git("ls-files", "--resolve-undo", "-z") + git("ls-files", "--stage", "-z")
    entries = re.findall(r"1[02]\d+ (\w+) \d\t([^\0]*)\0", listing)
    hidden = {path for _, path in entries if hides(path)}
    return Staged(
        frozenset(blob for blob, path in entries if path in hidden),
        {blob: path for blob, path in entries if path not in hidden},
    )


def folder_of(root: Path, top: Path) -> Path | None:
    """The git folder of the repository at `top`, if it lies in the workspace."""
    folder = root / top / ".git"
    # In a submodule it is a file that names the folder.
    with suppress(OSError), paths.open_file(root, str(top / ".git")) as pointer:
        folder = root / top / os.fsdecode(pointer.read(4096)).removeprefix("gitdir:").strip()
    folder = Path(os.path.realpath(folder))
    return folder if folder.is_relative_to(root) else None


def _index_of(root: Path, top: Path) -> str | None:
    if (folder := folder_of(root, top)) is None:
        return None
    index = Path(os.path.realpath(folder / "index"))
    return str(index.relative_to(root)) if index.is_relative_to(root) and index.is_file() else None


@lru_cache(maxsize=16)
def _marked(root: Path, index: str, hidden: tuple[str, ...], identity: object) -> MarkedIndex | None:
    with paths.open_file(root, index) as file:
        content, modified_ns = file.read(), os.fstat(file.fileno()).st_mtime_ns
    # Versions 2 and 3 spell every path out, unless the index is split, so git is seldom needed.
    is_plain = content[7:8] in (b"\2", b"\3") and not any((root / index).parent.glob("sharedindex.*"))
    if is_plain and not any(os.fsencode(name) in content for name in hidden):
        return None
    exact, folders = set(hidden), tuple(f"{name}/" for name in hidden)
    with _git_on(root / index, (root / index).parent, write_back=False) as git:
        listed = [(line[0], line[2:]) for line in git("ls-files", "-z", "-t").split("\0") if line]
        names = [name for tag, name in listed if tag == "H" and (name in exact or name.startswith(folders))]
        _update(git, "--skip-worktree", names)
        content = (git.folder / "index").read_bytes()
    return MarkedIndex(index, content, modified_ns, tuple(names)) if names else None


@contextmanager
def _git_on(index: Path, own: Path, *, write_back: bool = True) -> Iterator[Git]:
    """Git, on a copy of an index file and with none of its repository's config."""
    status = index.lstat()
    with gits.stand_in(own, b"ref: refs/heads/none\n", Deadline(SECONDS)) as bare:
        shutil.copyfile(index, bare.folder / "index")
        halves = {file.name: file for folder in (index.parent, own) for file in folder.glob("sharedindex.*")}
        for name, shared in halves.items():
            (bare.folder / name).symlink_to(shared)
        (empty := bare.folder / "empty").mkdir()
        yield replace(bare, env={**bare.env, **_WHOLE_INDEX, "GIT_WORK_TREE": str(empty)})
        if write_back:
            shutil.copyfile(bare.folder / "index", index)
            # Git trusts what the index says of any file that is older than the index itself.
            os.utime(index, ns=(status.st_atime_ns, status.st_mtime_ns))


def _update(git: Git, option: str, names: Sequence[str]) -> None:
    for start in range(0, len(names), PATHS_A_CALL):
        git("update-index", option, "--", *names[start : start + PATHS_A_CALL])
