"""A control group for each command, where the service manager has delegated one to the server."""

import os
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

_MOUNT = Path("/sys/fs/cgroup")
_CONTROLLERS = {"memory", "pids"}
_OWN = "correx"


class Group:
    def __init__(self, parent: Path, *, memory: int, processes: int) -> None:
        self._folder = parent / f"command-{os.getpid()}-{uuid.uuid4().hex}"
        self._folder.mkdir()
        (self._folder / "memory.max").write_text(str(memory))
        (self._folder / "memory.oom.group").write_text("1")
        (self._folder / "pids.max").write_text(str(processes))
        with suppress(OSError):
            # A kernel that does not account for swap has no such file.
            (self._folder / "memory.swap.max").write_text("0")

    def add(self, pid: int) -> None:
        (self._folder / "cgroup.procs").write_text(str(pid))

    def ran_out_of_memory(self) -> bool:
        events = dict(line.split() for line in (self._folder / "memory.events").read_text().splitlines())
        return events.get("oom_kill", "0") != "0"

    def remove(self) -> None:
        with suppress(OSError):
            self._folder.rmdir()


def delegated() -> Path | None:
    """The server's own group, if it may make groups in it. Asking changes nothing."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            if line.startswith("0::/"):
                folder = _MOUNT / line.removeprefix("0::/")
                folder = folder.parent if folder.name == _OWN else folder
                return folder if is_delegated(folder) else None
    return None


def is_delegated(folder: Path) -> bool:
    """Being able to write there is not enough: root can write to any group, and so can a desktop's user."""
    is_marked = not {"user.delegate", "trusted.delegate"}.isdisjoint(os.listxattr(folder))
    available = set((folder / "cgroup.controllers").read_text().split())
    return is_marked and available >= _CONTROLLERS and os.access(folder / "cgroup.subtree_control", os.W_OK)


@cache
def prepared(folder: Path) -> Path:
    """A group that shares out its controllers may hold no process, so the server moves a level down."""
    (folder / _OWN).mkdir(exist_ok=True)
    for pid in (folder / "cgroup.procs").read_text().split():
        with suppress(ProcessLookupError):
            (folder / _OWN / "cgroup.procs").write_text(pid)
    (folder / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in sorted(_CONTROLLERS)))
    return folder
