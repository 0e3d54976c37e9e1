"""Telling that a file has not changed, without reading it."""

import os
import time

# Two saves within one tick of the file system's clock leave the same time stamp.
_CLOCK_TICK_NS = 2_000_000_000
# While an editor saves, a file is for a moment gone, empty or cut short.
SAVING_SECONDS = 0.5

Stamp = tuple[int, ...]
ABSENT: Stamp = (-1,)


def stamp_of(path: str) -> Stamp | None:
    """Give a stamp that changes with the file, or None if a change could go unnoticed."""
    try:
        status = os.stat(path)  # noqa: PTH116 - making a Path costs more than the call
    except FileNotFoundError:
        return ABSENT
    except OSError:
        return None
    if time.time_ns() - status.st_ctime_ns < _CLOCK_TICK_NS:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
