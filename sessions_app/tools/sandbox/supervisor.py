"""Runs a command, and leaves none of its processes behind. Usage: supervisor.py PARENT_PID COMMAND...

It is a script with no Correx imports, as it must outlive a worker that is killed.
"""

import os
import signal
import sys

PR_SET_CHILD_SUBREAPER = 36
PARENT_CHECK_SECONDS = 0.2


def main(parent: int, command: list[str]) -> int:
    if sys.platform == "linux":
        import ctypes

        # Orphans come here instead of to init, so a daemon that left the process group is still found.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    awaited = {signal.SIGCHLD, signal.SIGTERM, signal.SIGALRM}
    for number in awaited:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        child = os.posix_spawnp(
            command[0],
            command,
            os.environ,
            setpgroup=0,
            setsigmask=(),
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
    # The command alone holds the pipes, so its peer sees them close.
    os.close(0)
    os.close(1)
    signal.setitimer(signal.ITIMER_REAL, PARENT_CHECK_SECONDS, PARENT_CHECK_SECONDS)
    try:
        while signal.sigwait(awaited) != signal.SIGTERM and os.getppid() == parent:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == child:
                    code = os.waitstatus_to_exitcode(ended[1])
                    return code if code >= 0 else 128 - code
        return 128 + signal.SIGKILL
    finally:
        _kill(-child)
        while children := [pid for pid in _children() if _kill(pid)]:
            for pid in children:
                os.waitpid(pid, 0)


def _kill(pid: int) -> bool:
    try:
        os.kill(pid, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _children() -> list[int]:
    try:
        os.waitpid(-1, os.WNOHANG)
        everyone = [name for name in os.listdir("/proc") if name.isdigit()]  # noqa: PTH208
    except (ChildProcessError, FileNotFoundError):
        return []
    return [int(pid) for pid in everyone if _parent_of(pid) == os.getpid()]


def _parent_of(pid: str) -> int | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:  # noqa: PTH123 (pathlib would double the start-up time)
            return int(file.read().rpartition(b")")[2].split()[1])
    except (OSError, IndexError):
        return None


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
