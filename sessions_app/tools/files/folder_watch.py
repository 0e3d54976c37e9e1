"""Having Linux say in which folders something changed, so that the others need no look."""

import ctypes
import os
import struct
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

# On any other, such as a network's, a change may come from where this kernel does not see it.
_LOCAL = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "tmpfs", "overlay"}

# From inotify(7). The first is every change to a folder, or to a file in it.
_CHANGES, _IN_Q_OVERFLOW = 0xFCE, 0x4000
_EVENT = struct.Struct("iIII")


class Mark(NamedTuple):
    """A folder at one moment. `folder` is the same for as long as it is the same folder."""

    folder: int
    version: object


class FolderWatch:
    def __init__(self, descriptor: int, device: int) -> None:
        self._descriptor, self._device, self._libc = descriptor, device, ctypes.CDLL(None)
        self._versions: dict[int, object] = {}
        self._lock = threading.Lock()
        weakref.finalize(self, os.close, descriptor)

    @classmethod
    def start(cls, root: Path) -> Self | None:
        """Gives None where the system cannot be relied on to tell."""
        import psutil

        with suppress(AttributeError, OSError):
            mounts = [
                each for each in psutil.disk_partitions(all=True) if root.is_relative_to(each.mountpoint)
            ]
            if mounts and max(reversed(mounts), key=lambda each: len(each.mountpoint)).fstype in _LOCAL:
                device = root.stat().st_dev
                if (descriptor := ctypes.CDLL(None).inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)) >= 0:
                    return cls(descriptor, device)
        return None

    def mark(self, folder: int) -> Mark | None:
        """Call it before reading the open folder. Gives None if that cannot be watched."""
        if os.fstat(folder).st_dev != self._device:
            return None
        with self._lock:
            key = self._libc.inotify_add_watch(self._descriptor, b"/proc/self/fd/%d" % folder, _CHANGES)
            return Mark(key, self._versions.setdefault(key, object())) if key >= 0 else None

    def catch_up(self) -> None:
        with self._lock, suppress(BlockingIOError):
            while events := os.read(self._descriptor, 2**16):
                at = 0
                while at < len(events):
                    key, kind, _, name_length = _EVENT.unpack_from(events, at)
                    at += _EVENT.size + name_length
                    if kind & _IN_Q_OVERFLOW:
                        self._versions.clear()
                    self._versions.pop(key, None)

    def is_unchanged(self, mark: Mark | None) -> bool:
        """Whether nothing happened in the folder between the mark and the last `catch_up`."""
        return mark is not None and self._versions.get(mark.folder) is mark.version
