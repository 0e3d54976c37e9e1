"""The disk under the data folder and the log: how much room it has left, and making a write last."""

import os
from pathlib import Path

from django.conf import settings

LARGEST_RESERVE = 2**30
# With less than this a commit may not fit.
FULL_BYTES = 2**20


def free(folder: Path | None = None) -> int:
    """The bytes that can still be written. A disk that is read-only, or has no inode left, has none."""
    disk = os.statvfs(folder or settings.CORREX_DATA_DIR)
    if disk.f_flag & os.ST_RDONLY:
        return 0
    room = disk.f_bavail * disk.f_frsize
    # Each free inode counts for a generous file, so that running out of them is seen coming too.
    return min(room, disk.f_favail * 2**18) if disk.f_files else room


def reserve() -> int:
    """The room that is kept from commands, so that the log can always be written."""
    disk = os.statvfs(settings.CORREX_DATA_DIR)
    return min(LARGEST_RESERVE, disk.f_blocks * disk.f_frsize // 10)


def spare() -> int:
    return free() - reserve()


def shown(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB".replace(".0 ", " ") if size >= 2**30 else f"{size / 2**20:,.0f} MiB"


def flush(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, is on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
