"""Running one command in a workspace: start it, wait for it, and finish it.

The three are separate, so that a caller may wait for many commands at once. The thread that starts a command
must outlive it, because bubblewrap ends the sandbox when that thread does.
"""

import asyncio
import fcntl
import json
import os
import re
import selectors
import signal
import subprocess
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial
from typing import BinaryIO, TypeVar

from django.db import connections

from approvals_app import gate
from events_app.payloads.tools import Traffic
from sessions_app.tools.base import ToolContext, ToolError, ToolTimedOut, ToolUnavailable
from sessions_app.tools.files import paths
from sessions_app.tools.files.changes import Changes, Snapshot
from sessions_app.tools.output import Capture, masked, pageable
from sessions_app.tools.sandbox import bubblewrap, journal, limits, pidfds, processes, settle, views
from sessions_app.tools.sandbox.gateway import Gateway
from sessions_app.tools.sandbox.processes import POLL_SECONDS, Deadline
from sessions_app.tools.sandbox.protected_paths import Tripwire

MOST_RUNS = 20
_MOST_NAMED = 10
_SECONDS_BETWEEN_TRIES = 0.02

Result = TypeVar("Result")

# These last as long as the process, and so outlive the commands that they start.
_threads = ThreadPoolExecutor(16, "correx-command")

# An overlay cannot rename a folder that was there before, nor change a file of another user or group.
_OVERLAY_TROUBLE = re.compile(r"cross-device link|EXDEV|too large for (defined )?data type|EOVERFLOW", re.I)


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    context: ToolContext
    deadline: Deadline
    # The characters to keep of each stream.
    limit: int
    sandboxed: bool
    # The machine's whole network, or else only `hosts`, through a proxy.
    network: bool = False
    hosts: tuple[str, ...] = ()
    needs_copy: bool = False


@dataclass(frozen=True)
class Outcome:
    exit_code: int
    stdout: str
    stderr: str
    changes: Changes
    # What the policy's guards kept out of the workspace, in words.
    undone: str = ""
    runs: int = 1
    hosts: Traffic | None = None


class RunAgain(Exception):
    """A run had no effect at all, since its view was dropped and it reached no host. Another may succeed."""

    def __init__(self, command: Command, otherwise: ToolError) -> None:
        self.command, self.otherwise = command, otherwise


class Running:
    """Making one starts the command. `wait` for it, then `finish` or `close` it."""

    def __init__(self, command: Command) -> None:
        self._command = command
        self._stopped: ToolError | None = None
        self._stdout, self._stderr = Capture(command.limit), Capture(command.limit)
        self._view: views.View | None = None
        self._init: int | None = None
        self._gateway: Gateway | None = None
        limits.require_room()
        with ExitStack() as held:
            self._selector = held.enter_context(selectors.DefaultSelector())
            (self._start_in_view if command.sandboxed else self._start_in_place)(held)
            for stream, capture in (
                (self._process.stdout, self._stdout),
                (self._process.stderr, self._stderr),
            ):
                assert stream
                self._selector.register(stream, selectors.EVENT_READ, capture)
            # Linux alone can wake the wait when the process exits. Elsewhere the next poll sees it.
            with suppress(OSError):
                held.callback(os.close, exit_signal := pidfds.open_for(self._process.pid))
                self._selector.register(exit_signal, selectors.EVENT_READ)
            self._held = held.pop_all()

    async def wait(self) -> None:
        """Return when the command is over, holding no thread meanwhile."""
        loop, due = asyncio.get_running_loop(), asyncio.Event()
        # An epoll descriptor can be read whenever one of those that it watches can.
        loop.add_reader(self._selector.fileno(), due.set)
        try:
            while not self._advance():
                due.clear()
                timer = loop.call_later(POLL_SECONDS, due.set)
                await due.wait()
                timer.cancel()
        finally:
            loop.remove_reader(self._selector.fileno())

    def _advance(self) -> bool:
        """Take the output that is ready, and check the limits. Gives whether the command is over."""
        try:
            self._command.deadline.check("The command")
            self._watch.check()
        except ToolError as error:
            self._stopped = error
            return True
        has_exited, has_output = self._process.poll() is not None, False
        for key, _ in self._selector.select(0):
            if key.data and (chunk := os.read(key.fd, 65536)):
                key.data.feed(chunk)
                has_output = True
            elif key.data:
                self._selector.unregister(key.fileobj)
        return has_exited and not has_output

    def finish(self) -> Outcome:
        """End whatever is left of the command, and apply the changes that it may make."""
        with self._held:
            self._processes.close()
            done = Outcome(self._process.returncode, self._stdout.text(), self._stderr.text(), Changes())
            if proxy := self._gateway and self._gateway.proxy:
                stderr = done.stderr + "".join(f"[{masked(problem)}]\n" for problem in proxy.problems)
                done = replace(done, stderr=stderr, hosts=proxy.traffic)
            try:
                settled = self._settle(done.stdout, done.stderr)
            except ToolError as error:
                changes = Changes(error.changed, error.changes_complete)
                raise _with_outcome(error, replace(done, changes=changes)) from None
        done = replace(done, changes=settled.changes, undone=settled.undone)
        if self._stopped:
            raise _with_outcome(self._stopped, done)
        return done

    def close(self) -> None:
        """End the command and drop its view. After `finish` this does nothing."""
        self._held.close()

    def _start_in_place(self, held: ExitStack) -> None:
        command = self._command
        guarded = gate.protected_paths(command.context.workflow_id, command.context.session_id)
        self._tripwire = Tripwire(command.context.root, guarded)
        self._snapshot, self._watch = Snapshot(command.context.root), limits.Watch()
        self._processes = held.enter_context(ExitStack())
        launch = bubblewrap.launch(command.argv, command.context.workspace, sandboxed=False)
        self._process = self._processes.enter_context(processes.started(launch))
        self._watch.attach(self._process.pid, is_sandboxed=False)

    def _start_in_view(self, held: ExitStack) -> None:
        command, context = self._command, self._command.context
        self._guarded = gate.protected_paths(context.workflow_id, context.session_id)
        view = views.open_view(
            context.root,
            gate.hidden_paths(context.workflow_id, context.session_id),
            borrowed=context.workspace.borrowed_objects,
            as_copy=command.needs_copy,
        )
        held.callback(view.close)
        self._view, self._watch = view, limits.Watch(view.size)
        held.callback(self._watch.close)
        # Bubblewrap says which process is the sandbox's first, and holds it until the limits are on it.
        (info, info_end), (block, release) = os.pipe(), os.pipe()
        with os.fdopen(info, "rb") as told, os.fdopen(release, "wb"), ExitStack() as starting:
            with os.fdopen(info_end, "wb"), os.fdopen(block, "rb"):
                options = [*view.options(), "--info-fd", str(info_end), "--block-fd", str(block)]
                if command.hosts:
                    self._gateway = starting.enter_context(closing(Gateway(command.hosts, context)))
                    launch = self._gateway.launch(command.argv, options, view.scratch.folder)
                else:
                    launch = bubblewrap.launch(
                        command.argv, context.workspace, sandboxed=True, network=command.network, view=options
                    )
                starting.callback(self._end_sandbox)
                stdin = self._gateway.stdin.fileno() if self._gateway else subprocess.DEVNULL
                started = processes.started(replace(launch, descriptors=(info_end, block)), stdin=stdin)
                self._process = starting.enter_context(started)
            # If bubblewrap has failed, its own message and exit status say so.
            with suppress(ValueError, ProcessLookupError):
                pid = json.load(told)["child-pid"]
                self._init = pidfds.open_for(pid)
                self._watch.attach(pid, is_sandboxed=True)
            self._processes = held.enter_context(starting.pop_all())

    def _end_sandbox(self) -> None:
        """The sandbox's first process is the last to go. After it, nothing can write to the view."""
        if self._init is None:
            return
        with suppress(ProcessLookupError):
            pidfds.send_signal(self._init, signal.SIGKILL)
        with selectors.DefaultSelector() as ended:
            ended.register(self._init, selectors.EVENT_READ)
            ended.select()
        os.close(self._init)

    def _settle(self, stdout: str, stderr: str) -> settle.Settled:
        command, view = self._command, self._view
        if view is None:
            if changed := self._tripwire.changed():
                self._stopped = _guard_not_held(changed, self._stopped)
            return settle.Settled(self._snapshot.changes())
        settle.require_nothing_exposed(view)
        try:
            self._watch.check_ended()
            self._watch.check_disk()
        except limits.OverLimit as error:
            self._stopped = error
        if isinstance(self._stopped, limits.OutOfRoom):
            raise limits.OutOfRoom(f"{self._stopped} None of its changes were kept.")
        may_have_acted = command.network or (self._gateway and self._gateway.proxy.was_used)
        may_repeat = not may_have_acted and not self._stopped
        has_failed = self._process.returncode != 0
        if may_repeat and not view.is_copy and _OVERLAY_TROUBLE.search(stderr + stdout * has_failed):
            raise RunAgain(replace(command, needs_copy=True), ToolError("The command needs a copy."))
        # A guard holds if it was in force at either end of the command.
        guarded = dict.fromkeys(
            [*self._guarded, *gate.protected_paths(command.context.workflow_id, command.context.session_id)]
        )
        try:
            return settle.settle(view, list(guarded))
        except settle.Conflict as conflict:
            if may_repeat and conflict.is_with_commands:
                raise RunAgain(command, conflict) from None
            raise


class _Runs:
    """The runs of one command: nearly always one, and more only after `RunAgain`."""

    def __init__(self, command: Command) -> None:
        self._command, self._count = command, 0
        self._running: Running | None = None
        self._turn: BinaryIO | None = None

    def start(self) -> Running | None:
        """Gives None while it is another command's turn."""
        if self._turn:
            self._command.deadline.check("The command, waiting for another that changes the same files,")
            try:
                fcntl.flock(self._turn, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return None
        self._count += 1
        self._running = Running(self._command)
        return self._running

    def finish(self, running: Running) -> Outcome | None:
        """Gives None if the command is to be started again."""
        try:
            return replace(running.finish(), runs=self._count)
        except RunAgain as again:
            if self._count == MOST_RUNS:
                raise again.otherwise from None
            self._command = again.command
            # Commands that got in each other's way run again one at a time, or they would only collide again.
            if isinstance(again.otherwise, settle.Conflict) and not self._turn:
                self._turn = journal.lock_file(self._command.context.root, "turn")
            return None

    def close(self) -> None:
        if self._running:
            self._running.close()
        if self._turn:
            self._turn.close()


async def run(command: Command) -> Outcome:
    """Run a command to its end, on the background loop. It takes a thread only to start and to finish.

    To stop it, have its deadline's `is_cancelled` say so. That is asked on the loop, so it must not block.
    """
    runs = _Runs(command)
    try:
        while True:
            while not (running := await _off_loop(runs.start)):
                await asyncio.sleep(_SECONDS_BETWEEN_TRIES)
            await running.wait()
            if outcome := await _off_loop(partial(runs.finish, running)):
                return outcome
    finally:
        await _off_loop(runs.close)


async def _off_loop(work: Callable[[], Result]) -> Result:
    def releasing() -> Result:
        try:
            return work()
        finally:
            # A guard can read the log. A connection that this thread kept would be dead after a restart.
            connections.close_all()

    done = asyncio.get_running_loop().run_in_executor(_threads, copy_context().run, releasing)
    try:
        return await asyncio.shield(done)
    finally:
        # A cancelled task must not clean up while the thread is still starting or finishing the command.
        if not done.done():
            await asyncio.wait([done])


def _guard_not_held(changed: list[str], stopped: ToolError | None) -> ToolError:
    named = ", ".join(map(paths.shown, changed[:_MOST_NAMED])) + ", …" * (len(changed) > _MOST_NAMED)
    message = (
        f"Paths that the policy guards changed while the command ran: {named}. "
        "With no sandbox that could not be prevented, and it has not been undone."
    )
    return type(stopped)(f"{stopped} {message}") if stopped else ToolError(message)


def _with_outcome(error: ToolError, done: Outcome) -> ToolError:
    message, stdout, stderr = f"{error} {done.undone}".strip(), pageable(done.stdout), pageable(done.stderr)
    if isinstance(error, ToolTimedOut):
        message += f" Its output so far:\n{stdout}{stderr}"
    elif (stdout or stderr) and not isinstance(error, ToolUnavailable):
        message += f" Its output:\n{stdout}{stderr}"
    else:
        stdout = stderr = ""
    told = type(error)(message)
    told.changed, told.changes_complete = done.changes.paths, done.changes.complete
    told.hosts, told.quoted = done.hosts, {"stdout": stdout, "stderr": stderr}
    return told
