"""Child processes: a bare environment, a deadline, capped output, and none left behind."""

import os
import selectors
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from django.conf import settings

from sessions_app.tools.base import ToolCancelled, ToolTimedOut, ToolUnavailable
from sessions_app.tools.output import Capture, capped

POLL_SECONDS = 0.1

_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TMPDIR")


@dataclass(frozen=True)
class Launch:
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    # Descriptors that the child inherits.
    descriptors: tuple[int, ...] = ()


@dataclass(frozen=True)
class Finished:
    exit_code: int
    stdout: str
    stderr: str


@dataclass(frozen=True)
class Deadline:
    seconds: float
    is_cancelled: Callable[[], bool] = lambda: False
    began: float = field(default_factory=time.monotonic)

    def check(self, what: str) -> None:
        # The clock is read first: `is_cancelled` may wait for the database while the work ends in time.
        is_late = time.monotonic() - self.began > self.seconds
        if self.is_cancelled():
            raise ToolCancelled(f"{what} was stopped, because the session was cancelled.")
        if is_late:
            raise ToolTimedOut(f"{what} was stopped at its time limit of {self.seconds:g} s.")


def bare_environment(*also: str) -> dict[str, str]:
    """A list of what may pass, since any other variable of the server's could be a credential."""
    inherited = {name: os.environ[name] for name in (*_INHERITED, *also) if name in os.environ}
    if settings.CORREX_STARTUP_TZ is not None:
        inherited["TZ"] = settings.CORREX_STARTUP_TZ
    return {"PATH": os.defpath, "LANG": "C.UTF-8"} | inherited


def system_path() -> str:
    """Where the server looks for its own helpers. PATH comes last: it may name a workspace's `.venv/bin`."""
    given = [folder for folder in os.environ.get("PATH", "").split(os.pathsep) if folder.startswith("/")]
    return os.pathsep.join(["/usr/local/bin", "/usr/bin", "/bin", *given])


def system_program(name: str) -> str | None:
    return shutil.which(name, path=system_path())


def supervised(argv: Sequence[str]) -> list[str]:
    """A command line whose processes all end when it does, on SIGTERM, or when this process dies."""
    script = Path(__file__).with_name("supervisor.py")
    return [sys.executable, "-I", "-S", str(script), str(os.getpid()), *argv]


@contextmanager
def started(launch: Launch, *, stdin: int = subprocess.DEVNULL) -> Iterator["subprocess.Popen[bytes]"]:
    try:
        process = subprocess.Popen(
            launch.argv,
            cwd=launch.cwd,
            env=launch.env,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=launch.descriptors,
            bufsize=0,
            # With no terminal, a command can neither prompt on the operator's nor type into it.
            start_new_session=True,
        )
    except OSError as error:
        raise ToolUnavailable(f"Cannot start {launch.argv[0]}: {error.strerror}.") from error
    with process:
        try:
            yield process
        finally:
            _end(process)


def run(launch: Launch, deadline: Deadline, *, limit: int, what: str = "The command") -> Finished:
    stdout, stderr = Capture(limit), Capture(limit)
    try:
        with started(launch) as process:
            for stream, chunk in chunks(process, deadline, what):
                (stdout if stream is process.stdout else stderr).feed(chunk)
    except ToolTimedOut as error:
        so_far = capped(stdout.text()) + capped(stderr.text())
        raise ToolTimedOut(f"{error} Its output so far:\n{so_far}") from None
    return Finished(process.returncode, stdout.text(), stderr.text())


def chunks(
    process: "subprocess.Popen[bytes]", deadline: Deadline, what: str
) -> Iterator[tuple[IO[bytes], bytes]]:
    """What a process writes, and to which stream, until it has exited."""
    with selectors.DefaultSelector() as selector:
        for stream in filter(None, (process.stdout, process.stderr)):
            selector.register(stream, selectors.EVENT_READ, stream)
        while selector.get_map():
            deadline.check(what)
            exited = process.poll() is not None
            ready = selector.select(POLL_SECONDS)
            if exited and not ready:
                return
            for key, _ in ready:
                if chunk := os.read(key.fd, 65536):
                    yield key.data, chunk
                else:
                    selector.unregister(key.fileobj)
    while process.poll() is None:
        deadline.check(what)
        with suppress(subprocess.TimeoutExpired):
            process.wait(POLL_SECONDS)


def _end(process: "subprocess.Popen[bytes]") -> None:
    if process.poll() is not None:
        return
    # The supervisor and bubblewrap both kill everything under them when they are told to stop.
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(3)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
