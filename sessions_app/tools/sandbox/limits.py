"""Keeping a command from taking all of the machine's memory, processes or disk.

The kernel enforces what it can. Everything is also measured while the command runs, which needs no privilege.
"""

import logging
import os
import re
import resource
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from events_app.common import storage
from sessions_app.tools.base import ToolError
from sessions_app.tools.config import TOOLS
from sessions_app.tools.sandbox import cgroups

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_CHECKS = 0.2
# A command that wrote less than this is not what fills the disk, and may be what clears it.
HARMLESS_BYTES = 4 * 2**20

_RESIDENT = re.compile(r"^(?:RssAnon|RssShmem|VmSwap):\s+(\d+) kB", re.MULTILINE)
_PROPORTIONAL = re.compile(r"^(?:Pss_Anon|Pss_Shmem|SwapPss):\s+(\d+) kB", re.MULTILINE)


class OverLimit(ToolError):
    code = "tool_limit"


class OutOfRoom(OverLimit):
    pass


def memory() -> int:
    return TOOLS.current().max_memory or _machine_memory() // 2


def tmp_size() -> int:
    return TOOLS.current().max_tmp or min(4 * 2**30, memory() // 2)


def can_measure() -> bool:
    return Path(f"/proc/self/task/{os.getpid()}/children").exists()


def require_room() -> None:
    if (free := storage.free()) < storage.reserve() // 4:
        raise OutOfRoom(
            f"No command can run: the disk has only {storage.shown(free)} free, which the log needs."
        )


class Watch:
    """The limits of one command. `written` gives the bytes that it has written, if they can be known."""

    def __init__(self, written: Callable[[], int] | None = None) -> None:
        self._memory, self._processes = memory(), TOOLS.current().max_processes
        self._reserve, free = storage.reserve(), storage.free()
        self._written = written or (lambda: free - storage.free())
        self._largest_file = max(free - self._reserve // 2, HARMLESS_BYTES)
        self._group: cgroups.Group | None = None
        self._pid, self._is_sandboxed, self._checked = 0, False, time.monotonic()
        self._family, self._cpu_times = list[int](), dict[int, int]()

    def attach(self, pid: int, *, is_sandboxed: bool) -> None:
        """`pid` is the process that all others will descend from. In a sandbox it has not begun them yet."""
        self._pid, self._is_sandboxed = pid, is_sandboxed
        if not is_sandboxed:
            return
        with suppress(ProcessLookupError, FileNotFoundError, PermissionError):
            # One call can allocate a whole disk, sooner than any check would see it.
            _lower(pid, resource.RLIMIT_FSIZE, self._largest_file)
            # The sandbox's processes are counted apart from the user's others. Root is exempt.
            if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 14):
                _lower(pid, resource.RLIMIT_NPROC, self._processes + 1)
            # If the machine runs out all the same, the kernel takes the command and not the server.
            Path(f"/proc/{pid}/oom_score_adj").write_text("1000")
        if parent := cgroups.delegated():
            try:
                limits = {"memory": self._memory, "processes": self._processes + 1}
                self._group = cgroups.Group(cgroups.prepared(parent), **limits)
                self._group.add(pid)
            except OSError as error:
                logger.warning("A command's limits are only measured, as its cgroup failed: %s", error)

    def check(self) -> None:
        """Raise if the command must be stopped. It may be called often."""
        if time.monotonic() - self._checked < SECONDS_BETWEEN_CHECKS:
            return
        self._checked = time.monotonic()
        self.check_disk()
        # Processes that have not run since before the last measurement cannot have grown or multiplied.
        earlier, self._cpu_times = self._cpu_times, _cpu_times(self._family)
        if earlier and earlier == self._cpu_times:
            return
        family, threads = _family(self._pid)
        self._family = family
        if threads > self._processes:
            raise OverLimit(
                f"The command was stopped at its limit of {self._processes:,} processes and threads "
                "(`max_processes`)."
            )
        # Pages that forked processes share count once only in the second sum, which is slower to read.
        left = self._memory - self._in_tmp()
        if _sum(family, "status", _RESIDENT) > left and _sum(family, "smaps_rollup", _PROPORTIONAL) > left:
            raise self._out_of_memory()

    def check_disk(self) -> None:
        free = storage.free()
        if free < self._reserve and (free < self._reserve // 4 or self._written() > HARMLESS_BYTES):
            raise OutOfRoom(
                f"The command was stopped, because the last {storage.shown(self._reserve)} of the disk are "
                "kept for the log."
            )

    def check_ended(self) -> None:
        """Raise if the kernel stopped the command for its memory."""
        if self._group and self._group.ran_out_of_memory():
            raise self._out_of_memory()

    def close(self) -> None:
        if self._group:
            self._group.remove()

    def _in_tmp(self) -> int:
        """The memory that files in the sandbox's /tmp and /dev/shm take."""
        total = 0
        for name in ("/tmp", "/dev/shm") if self._is_sandboxed else ():
            with suppress(OSError):
                inside = Path(f"/proc/{self._pid}/root{name}")
                # Until the sandbox is set up, these are still the machine's own.
                if not inside.samefile(name):
                    usage = os.statvfs(inside)
                    total += (usage.f_blocks - usage.f_bfree) * usage.f_frsize
        return total

    def _out_of_memory(self) -> OverLimit:
        limit = storage.shown(self._memory)
        return OverLimit(f"The command was stopped at its memory limit of {limit} (`max_memory`).")


def _machine_memory() -> int:
    """The machine's memory, or that of the container which the server runs in."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def _lower(pid: int, which: int, limit: int) -> None:
    present = resource.prlimit(pid, which)[0]
    limit = limit if present == resource.RLIM_INFINITY else min(limit, present)
    resource.prlimit(pid, which, (limit, limit))


def _family(pid: int) -> tuple[list[int], int]:
    """A process with its descendants, and how many threads they have."""
    family, threads = [pid], 0
    for member in family:
        with suppress(OSError):
            for task in Path(f"/proc/{member}/task").iterdir():
                threads += 1
                with suppress(OSError):
                    family += map(int, (task / "children").read_text().split())
    return family, threads


def _cpu_times(family: list[int]) -> dict[int, int]:
    """Empty if one has gone. The clock's number is the one that Linux's `clock_getcpuclockid` gives."""
    try:
        return {pid: time.clock_gettime_ns(~pid << 3 | 2) for pid in family}
    except OSError:
        return {}


def _sum(family: list[int], file: str, fields: re.Pattern[str]) -> int:
    total = 0
    for pid in family:
        try:
            text = Path(f"/proc/{pid}/{file}").read_text(errors="replace")
        except PermissionError:
            # A process can forbid the closer look, but not the rough one.
            total += _sum([pid], "status", _RESIDENT) if file != "status" else 0
        except OSError:
            continue
        else:
            total += sum(map(int, fields.findall(text))) * 1024
    return total
