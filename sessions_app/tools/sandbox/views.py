"""A command's private view of a workspace. Nothing that it writes there is in the workspace yet.

The view is an overlay where the machine and the workspace allow one, and otherwise a copy.
"""

import os
import shutil
import stat
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from events_app.common import storage
from sessions_app.tools.base import ToolError, ToolUnavailable
from sessions_app.tools.files import git_settings, paths
from sessions_app.tools.sandbox import bubblewrap, git_history, hidden_in_git, journal, protected_paths
from sessions_app.tools.sandbox.hidden_in_git import MarkedIndex

MOST_COPIED_FILES = 200_000
MOST_COPIED_BYTES = 4 * 2**30

# Linux stamps files by this clock, which lags the exact one by up to a tick.
_CLOCK_REALTIME_COARSE = 5


@dataclass(frozen=True)
class Edit:
    """A path that a command may have changed. A folder comes before what it holds."""

    path: str
    # None if the path was removed.
    status: os.stat_result | None
    # Whether it began as a file of the workspace.
    is_inherited: bool = False


class View(ABC):
    is_copy = False

    def __init__(self, root: Path, hiding: Sequence[str], borrowed: str | None = None) -> None:
        self.root, self.hiding = root, tuple(hiding)
        self.began = time.time_ns()
        self.scratch = journal.Scratch.create(root)
        # It holds the whole view if that is a copy, and otherwise only what the command wrote.
        self.written = self.scratch.folder / journal.WRITTEN
        try:
            self.written.mkdir()
            found = protected_paths.hidden_in(root, hiding)
            self.indexes = hidden_in_git.marked_indexes(root, found)
            self.history = git_history.withhold(root, self.hiding, borrowed, self.scratch.folder)
            # A path that a rule spells out is hidden ahead, in case it is made while the command runs.
            self.hidden = {*found, *protected_paths.named_by(hiding), *self.history.absent}
            self._build()
            self._for_git = self._write_git_files()
            _wait_for_tick(self.began)
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise ToolUnavailable(f"Cannot prepare the workspace for a command: {error}.") from error
            raise

    def options(self) -> list[str]:
        """What tells bubblewrap to put the view in the workspace's place."""
        options = [*self._mount(), *self.history.mounts, "--setenv", "GIT_CONFIG_SYSTEM", "/etc/gitconfig"]
        for name in self._for_git:
            options += ["--ro-bind", str(self.scratch.folder / name), f"/etc/{name}"]
        return options

    def exposed(self) -> list[str]:
        """Unreadable paths that appeared in the workspace since the view was made, and show through it."""
        found = [] if self.is_copy else map(Path, protected_paths.hidden_in(self.root, self.hiding))
        return [str(path) for path in found if self.hidden.isdisjoint(map(str, (path, *path.parents)))]

    def size(self) -> int:
        """How many bytes the command has written."""
        total = 0
        for folder, folders, files in os.walk(self.written):
            for name in (*folders, *files):
                with suppress(OSError):
                    status = os.lstat(f"{folder}/{name}")
                    total += status.st_blocks * 512 if status.st_ctime_ns > self.began else 0
        return total

    def close(self) -> None:
        self.scratch.remove()

    @abstractmethod
    def edits(self) -> Iterator[Edit]:
        """What the command did. Every one of its processes must have ended."""

    @abstractmethod
    def _build(self) -> None: ...

    @abstractmethod
    def _mount(self) -> list[str]: ...

    def _write_git_files(self) -> list[str]:
        """Write what the sandbox has in /etc in place of the git config of the server's user."""
        settings = git_settings.read(self.root / ".git")
        values = git_settings.for_sandbox(settings, has_lfs=bubblewrap.shows("git-lfs"))
        values["core.excludesFile"] = "/etc/gitignore"
        if self.history.withheld:
            values["maintenance.auto"], values["gc.auto"] = "false", "0"
        files = {
            "gitconfig": os.fsencode(git_settings.as_config(values)),
            "gitignore": settings.ignore,
            "gitattributes": settings.attributes + b"\n" + hidden_in_git.attributes(self.hiding).encode(),
        }
        for name, content in files.items():
            (self.scratch.folder / name).write_bytes(content)
        return list(files)

    def _entries(self, prefix: str) -> dict[str, os.stat_result]:
        """What a folder of the view holds. Whatever the command locked is unlocked after its mode is read."""
        with os.scandir(self.written / prefix) as listing:
            found = {prefix + entry.name: entry.stat(follow_symlinks=False) for entry in listing}
        for path, status in found.items():
            needed = {stat.S_IFDIR: 0o700, stat.S_IFREG: 0o400}.get(stat.S_IFMT(status.st_mode), 0)
            if status.st_mode & needed != needed:
                (self.written / path).chmod(stat.S_IMODE(status.st_mode) | needed)
        return found


class Overlay(View):
    """Over the workspace lies a mask, whose whiteouts make the hidden paths absent."""

    def _build(self) -> None:
        self._mask = self.scratch.folder / "mask"
        for folder in (self._mask, self.scratch.folder / "work"):
            folder.mkdir()
        self.written.chmod(stat.S_IMODE(self.root.stat().st_mode) | 0o700)
        folders: dict[Path, os.stat_result] = {}
        for path in map(Path, sorted(self.hidden)):
            if self.hidden.isdisjoint(map(str, path.parents)) and self._mirror(path.parent, folders):
                os.mknod(self._mask / path, stat.S_IFCHR)
        for index in self.indexes:
            place = Path(index.path)
            if self.hidden.isdisjoint(map(str, (place, *place.parents))):
                self._mirror(place.parent, folders)
                _write_index(self._mask, index)
        for name, content in self.history.replaced.items():
            place = Path(name)
            if self.hidden.isdisjoint(map(str, place.parents)) and self._mirror(place.parent.parent, folders):
                (self._mask / place.parent).mkdir(exist_ok=True)
                (self._mask / place).write_bytes(content)
        for path, status in sorted(folders.items(), reverse=True):
            os.utime(self._mask / path, ns=(status.st_atime_ns, status.st_mtime_ns))
            (self._mask / path).chmod(stat.S_IMODE(status.st_mode))

    def _mirror(self, folder: Path, made: dict[Path, os.stat_result]) -> bool:
        """Repeat a folder in the mask. A path under one that is missing cannot be hidden ahead."""
        try:
            with paths.open_folder(self.root, str(folder)):
                made.update({path: os.lstat(self.root / path) for path in (folder, *folder.parents)})
        except OSError:
            self.hidden -= {path for path in self.hidden if Path(path).parent == folder}
            return False
        (self._mask / folder).mkdir(parents=True, exist_ok=True)
        return True

    def _mount(self) -> list[str]:
        layers = ["--overlay-src", str(self.root), "--overlay-src", str(self._mask)]
        return [*layers, "--overlay", str(self.written), str(self.scratch.folder / "work"), str(self.root)]

    def edits(self) -> Iterator[Edit]:
        self.written.chmod(0o700)
        waiting = [("", False)]
        while waiting:
            prefix, is_remade = waiting.pop()
            entries = self._entries(prefix)
            if is_remade:
                with (
                    suppress(FileNotFoundError, NotADirectoryError),
                    paths.open_folder(self.root, prefix) as old,
                ):
                    gone = {prefix + name for name in os.listdir(old)} - entries.keys()  # noqa: PTH208
                    yield from (Edit(path, None) for path in gone)
            for path, status in entries.items():
                if stat.S_ISCHR(status.st_mode):
                    yield Edit(path, None)
                    continue
                marks = os.listxattr(self.written / path, follow_symlinks=False)
                yield Edit(path, status, "user.overlay.origin" in marks and status.st_nlink == 1)
                if stat.S_ISDIR(status.st_mode):
                    waiting.append((f"{path}/", is_remade or "user.overlay.opaque" in marks))


class Copy(View):
    is_copy = True

    def _build(self) -> None:
        self._inodes: dict[str, int] = {}
        self._room = min(MOST_COPIED_BYTES, storage.spare())
        hiding = protected_paths.Patterns(self.hiding)
        folders, waiting = [], [""]
        while waiting:
            prefix = waiting.pop()
            with suppress(FileNotFoundError, PermissionError), paths.open_folder(self.root, prefix) as folder:
                for name in os.listdir(folder):  # noqa: PTH208 (it is a descriptor)
                    if (path := prefix + name) in self.hidden or (self.hiding and hiding.match(path)):
                        continue
                    with suppress(FileNotFoundError):
                        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
                        self._copy(path, status, folder)
                        if stat.S_ISDIR(status.st_mode):
                            folders.append((path, status))
                            waiting.append(f"{path}/")
        for index in self.indexes:
            if index.path in self._inodes:
                _write_index(self.written, index)
        for path, content in self.history.replaced.items():
            if str((place := Path(path)).parent.parent) in self._inodes:
                (self.written / place.parent).mkdir(exist_ok=True)
                (self.written / place).write_bytes(content)
        for path, status in reversed(folders):
            os.utime(self.written / path, ns=(status.st_atime_ns, status.st_mtime_ns))
            (self.written / path).chmod(stat.S_IMODE(status.st_mode))
        self._copied = time.time_ns()
        _wait_for_tick(self._copied)

    def _copy(self, path: str, status: os.stat_result, folder: int) -> None:
        self._room -= status.st_size
        if self._room < 0 or len(self._inodes) >= MOST_COPIED_FILES:
            raise ToolUnavailable(
                "No command can run here. The policy's guards need a copy of the workspace, because "
                f"{why_no_overlay(self.root) or 'an overlay cannot do what the command needs'}. It has more "
                f"than {MOST_COPIED_FILES:,} files or {storage.shown(MOST_COPIED_BYTES)}, "
                "or the disk is short."
            )
        name, target = path.rpartition("/")[2], self.written / path
        if stat.S_ISDIR(status.st_mode):
            target.mkdir()
        elif stat.S_ISLNK(status.st_mode):
            target.symlink_to(os.readlink(name, dir_fd=folder))
        elif stat.S_ISREG(status.st_mode):
            mode = stat.S_IMODE(status.st_mode) & 0o777
            try:
                source = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            except PermissionError:
                target.touch(mode := 0)
            else:
                with os.fdopen(source, "rb") as original, target.open("wb") as copy:
                    shutil.copyfileobj(original, copy)
            os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
            target.chmod(mode)
        elif stat.S_ISFIFO(status.st_mode):
            os.mkfifo(target, stat.S_IMODE(status.st_mode))
        else:
            return
        self._inodes[path] = target.lstat().st_ino

    def _mount(self) -> list[str]:
        return ["--bind", str(self.written), str(self.root)]

    def edits(self) -> Iterator[Edit]:
        self.written.chmod(0o700)
        left, folders, waiting = dict(self._inodes), {""}, [""]
        while waiting:
            for path, status in self._entries(waiting.pop()).items():
                inode = left.pop(path, None)
                if inode != status.st_ino or status.st_ctime_ns > self._copied:
                    yield Edit(path, status, inode is not None)
                if stat.S_ISDIR(status.st_mode):
                    folders.add(path)
                    waiting.append(f"{path}/")
        yield from (Edit(path, None) for path in left if path.rpartition("/")[0] in folders)


def open_view(
    root: Path, hiding: Sequence[str], *, borrowed: str | None = None, as_copy: bool = False
) -> View:
    """`hiding` has the patterns of the paths that must be absent, and `borrowed` a worktree's objects."""
    journal.recover(root)
    return (Copy if as_copy or why_no_overlay(root) else Overlay)(root, hiding, borrowed)


_overlaid: set[tuple[str, Path, Path]] = set()


def why_no_overlay(root: Path) -> str:
    """Why commands in a workspace need a copy, if they do. Only success is remembered."""
    status = root.stat()
    if (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid()):
        # A user namespace has no names for other users and groups, so an overlay cannot copy their files.
        return "the workspace belongs to another user or group than the server's"
    if (key := (bubblewrap.program(), journal.home(), root)) in _overlaid:
        return ""
    try:
        trial = Overlay(root, ())
    except ToolError as error:
        return error.message.removesuffix(".")
    try:
        complaint = bubblewrap.complaint_about(trial.options())
    finally:
        trial.close()
    if "Unknown option" in complaint:
        return "bubblewrap has no --overlay (it came in 0.11)"
    if complaint:
        return f"an overlay cannot be mounted ({complaint})"
    _overlaid.add(key)
    return ""


def _write_index(top: Path, index: MarkedIndex) -> None:
    (top / index.path).write_bytes(index.content)
    os.utime(top / index.path, ns=(index.modified_ns, index.modified_ns))


def _wait_for_tick(moment: int) -> None:
    """Wait until any change to a file is stamped later than `moment`."""
    while 0 <= moment - time.clock_gettime_ns(_CLOCK_REALTIME_COARSE) < 10**9:
        time.sleep(0.0005)
