"""Applying a command's changes to a workspace, so that a crash leaves none of them or, in the end, all.

The steps are written down before the first is taken. Each can be taken again, and leaves alone a file that
is no longer the one that it was planned for.
"""

import errno
import fcntl
import hashlib
import json
import logging
import os
import shutil
import stat
import subprocess
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import BinaryIO, NamedTuple, Self

from django.conf import settings

from events_app.common import storage
from sessions_app.tools.files import paths
from sessions_app.tools.sandbox.processes import system_path

logger = logging.getLogger(__name__)

WRITTEN = "written"

# Covers the lag of the clock by which files are stamped.
_TICK_NANOSECONDS = 10**7


class Step(NamedTuple):
    kind: str
    path: str
    # The identity of the file that the step replaces or removes, or "" if there is none.
    expected: str = ""
    mode: int = 0
    modified_ns: int = 0


def identity_of(status: os.stat_result | None) -> str:
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}" if status else ""


def home() -> Path:
    return Path(settings.CORREX_DATA_DIR).resolve() / "views"


def kept_for(folder: Path) -> Path:
    """Where views keep what they derive from a folder. It mirrors the path, so one removal takes a tree's."""
    return home() / "kept" / folder.relative_to("/")


def lock_file(root: Path, purpose: str) -> BinaryIO:
    """Workspaces share a fixed number of these, so that none has to be removed."""
    (folder := home() / "locks").mkdir(parents=True, exist_ok=True)
    return (folder / f"{_key(root)[:3]}.{purpose}").open("ab")


@contextmanager
def exclusively(root: Path) -> Iterator[None]:
    """Keep Correx's other writers out of a workspace, after finishing what a dead one had begun."""
    with lock_file(root, "write") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for scratch in _abandoned(f"{_key(root)}-*"):
            scratch.resume(root)
        yield


def recover(root: Path) -> None:
    """Wait for any changes that are being applied to a workspace, and finish those left by a crash."""
    if any(home().glob(f"{_key(root)}-*")):
        with exclusively(root):
            pass


def recover_all() -> None:
    for owner in home().glob("*/owner"):
        with suppress(FileNotFoundError):
            if name := owner.read_bytes():
                recover(Path(os.fsdecode(name)))


class Scratch:
    """The folder of one view. Its `owner` file names the workspace, and is locked while it is in use."""

    def __init__(self, folder: Path, lock: BinaryIO) -> None:
        self.folder, self._lock = folder, lock

    @classmethod
    def create(cls, root: Path) -> Self:
        folder = home() / f"{_key(root)}-{uuid.uuid4().hex}"
        folder.mkdir(0o700, parents=True)
        lock = (folder / "new").open("wb", buffering=0)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            lock.write(os.fsencode(root))
            (folder / "new").rename(folder / "owner")
        except OSError:
            cls(folder, lock).remove()
            raise
        return cls(folder, lock)

    def apply(self, root: Path, steps: Sequence[Step], *, by_copying: bool) -> list[str]:
        """Take the steps, holding the workspace's lock. Gives the paths that could not be changed."""
        began = time.time_ns() - _TICK_NANOSECONDS
        # An overlay was synced when it was unmounted.
        for step in steps if by_copying else ():
            if step.kind == "put" and stat.S_ISREG((source := self._source(step)).lstat().st_mode):
                storage.flush(source)
        (self.folder / "draft").write_text(json.dumps({"by_copying": by_copying, "steps": steps}))
        storage.flush(self.folder / "draft")
        (self.folder / "draft").rename(self.folder / "steps")
        storage.flush(self.folder)
        missed = self._take_all(root, steps, by_copying)
        for other in home().glob(f"{_key(root)}-*"):
            with suppress(OSError), (other / "rivals").open("a") as rivals:
                print(began, time.time_ns(), file=rivals)
        return missed

    def was_a_command(self, moment: int) -> bool:
        """Whether another command's changes were being applied to the workspace at that moment."""
        with suppress(FileNotFoundError):
            spans = (map(int, line.split()) for line in (self.folder / "rivals").read_text().splitlines())
            return any(start <= moment <= end for start, end in spans)
        return False

    def resume(self, root: Path) -> None:
        try:
            with suppress(FileNotFoundError):
                saved = json.loads((self.folder / "steps").read_text())
                self._take_all(root, [Step(*step) for step in saved["steps"]], saved["by_copying"])
                logger.warning("Finished applying an interrupted command's changes to %s.", root)
        except BaseException:
            self._lock.close()
            raise
        self.remove()

    def remove(self) -> None:
        if self._lock.closed:
            return
        with self._lock:
            (self.folder / "steps").unlink(missing_ok=True)
            with suppress(OSError):
                # The kernel leaves this folder with no permissions.
                (self.folder / "work/work").chmod(0o700)
            try:
                shutil.rmtree(self.folder)
            except (OSError, RecursionError):
                # These two also manage folders that are locked, or nested too deeply for a path.
                for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
                    env = {"PATH": system_path()}
                    subprocess.run([*command, self.folder], env=env, capture_output=True, check=False)

    def _source(self, step: Step) -> Path:
        return self.folder / WRITTEN / step.path

    def _take_all(self, root: Path, steps: Sequence[Step], by_copying: bool) -> list[str]:
        missed = []
        for step in steps:
            place = PurePosixPath(step.path)
            try:
                with paths.open_folder(root, place.parent) as folder, _writable(folder):
                    self._take(step, place.name, folder, by_copying)
            except OSError as error:
                if error.errno != errno.ENOENT or step.kind not in ("unlink", "rmdir"):
                    logger.warning("Cannot apply a change to %r in %s: %s", step.path, root, error.strerror)
                    missed.append(paths.shown(step.path))
        for parent in {step.path.rpartition("/")[0] for step in steps}:
            with suppress(OSError), paths.open_folder(root, parent) as folder:
                os.fsync(folder)
        (self.folder / "steps").unlink()
        return missed

    def _take(self, step: Step, name: str, folder: int, by_copying: bool) -> None:
        present = _status(name, folder)
        if step.kind == "mkdir":
            if not present or not stat.S_ISDIR(present.st_mode):
                os.mkdir(name, dir_fd=folder)
        elif step.kind == "rmdir":
            os.rmdir(name, dir_fd=folder)
        elif step.kind == "chmod":
            if present and stat.S_ISDIR(present.st_mode) and present.st_mode & 0o777 != step.mode:
                os.chmod(name, present.st_mode & 0o7000 | step.mode, dir_fd=folder)
        elif step.kind == "put":
            self._put(step, name, folder, present, by_copying)
        elif present:
            _require(step, present)
            if step.kind == "unlink":
                os.unlink(name, dir_fd=folder)
            else:
                times = (present.st_atime_ns, step.modified_ns)
                with suppress(PermissionError):
                    os.utime(name, ns=times, dir_fd=folder, follow_symlinks=False)

    def _put(self, step: Step, name: str, folder: int, old: os.stat_result | None, by_copying: bool) -> None:
        source, draft = self._source(step), f".correx-{self.folder.name[-32:]}"
        status = source.lstat()
        if not by_copying and status.st_dev == os.fstat(folder).st_dev:
            if stat.S_ISREG(status.st_mode):
                _unmark(source, step.mode)
            _require(step, old)
            # Two mounts of one file system refuse a rename as two file systems do.
            try:
                return os.rename(source, name, dst_dir_fd=folder)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)
        try:
            _copy(source, status, draft, folder, step, old)
            _require(step, _status(name, folder))
            os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=folder)


def _abandoned(pattern: str) -> Iterator[Scratch]:
    for owner in home().glob(f"{pattern}/owner"):
        with suppress(FileNotFoundError):
            lock = owner.open("r+b")
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                lock.close()
            else:
                yield Scratch(owner.parent, lock)


def _copy(
    source: Path, status: os.stat_result, draft: str, folder: int, step: Step, old: os.stat_result | None
) -> None:
    if stat.S_ISLNK(status.st_mode):
        os.symlink(source.readlink(), draft, dir_fd=folder)
    elif stat.S_ISFIFO(status.st_mode):
        os.mkfifo(draft, step.mode, dir_fd=folder)
    else:
        source.chmod(0o600)
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
        with os.fdopen(descriptor, "wb") as copy, source.open("rb") as original:
            shutil.copyfileobj(original, copy)
            copy.flush()
            # Only root can keep the owner, but any member of the group can keep that.
            for owner in [(-1, old.st_gid), (old.st_uid, -1)] if old else []:
                with suppress(PermissionError):
                    os.fchown(descriptor, *owner)
            os.fchmod(descriptor, step.mode)
            os.utime(descriptor, ns=(step.modified_ns, step.modified_ns))
            os.fsync(descriptor)


def _unmark(file: Path, mode: int) -> None:
    """Remove the overlay's own attributes, which would mislead the next overlay."""
    file.chmod(0o600)
    for mark in os.listxattr(file):
        if mark.startswith("user.overlay."):
            os.removexattr(file, mark)
    file.chmod(mode)


@contextmanager
def _writable(folder: int) -> Iterator[None]:
    """A command may unlock a read-only folder, change what it holds, and lock it again."""
    status = os.fstat(folder)
    is_locked = not status.st_mode & stat.S_IWUSR and status.st_uid == os.geteuid()
    if is_locked:
        os.fchmod(folder, status.st_mode | stat.S_IWUSR)
    try:
        yield
    finally:
        if is_locked:
            os.fchmod(folder, status.st_mode)


def _require(step: Step, present: os.stat_result | None) -> None:
    if identity_of(present) != step.expected:
        raise OSError(errno.EBUSY, "someone else changed it")


def _status(name: str, folder: int) -> os.stat_result | None:
    with suppress(FileNotFoundError):
        return os.stat(name, dir_fd=folder, follow_symlinks=False)
    return None


def _key(root: Path) -> str:
    return hashlib.sha256(os.fsencode(root)).hexdigest()[:24]
