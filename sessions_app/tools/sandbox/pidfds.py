"""Descriptors that stand for processes.

Python has these calls only if it was compiled against recent kernel headers, which conda's builds are not.
"""

import ctypes
import errno
import os
import sys

# The same on every architecture.
_SEND_SIGNAL, _OPEN = 424, 434
_LIBC = ctypes.CDLL(None, use_errno=True)


def open_for(pid: int) -> int:
    """A descriptor that can be read once the process has exited."""
    return _system_call(_OPEN, pid, 0)


def send_signal(descriptor: int, number: int) -> None:
    _system_call(_SEND_SIGNAL, descriptor, number, 0, 0)


def _system_call(*numbers: int) -> int:
    if sys.platform != "linux":
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    result: int = _LIBC.syscall(*map(ctypes.c_long, numbers))
    if result < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return result
