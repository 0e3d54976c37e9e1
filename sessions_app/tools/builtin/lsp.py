"""As much of the Language Server Protocol as it takes to ask for one file's diagnostics."""

import json
import os
import re
import selectors
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import psutil

from events_app.common.values import JsonObject
from sessions_app.tools.base import ToolError
from sessions_app.tools.output import Capture
from sessions_app.tools.sandbox import processes

LARGEST_MESSAGE = 16 * 2**20
LARGEST_HEADER = 4096
# The protocol has no word for "that is all", so a server is done once it has been idle for this long.
QUIET_SECONDS = 2.0
# An idle server's timers use a little of the processor.
IDLE_CPU_SECONDS = 0.05

_LENGTH = re.compile(rb"(?im)^content-length: *(\d{1,12})\r?$")
_CAPABILITIES: JsonObject = {
    "textDocument": {"diagnostic": {}, "publishDiagnostics": {}},
    "window": {"workDoneProgress": True},
}


class ServerFailed(ToolError):
    pass


def take_message(buffer: bytearray) -> JsonObject | None:
    """Remove the first message from `buffer`, if all of it is there."""
    split = buffer.find(b"\r\n\r\n", 0, LARGEST_HEADER)
    if split < 0 and len(buffer) < LARGEST_HEADER:
        return None
    length = _LENGTH.search(bytes(buffer[: max(split, 0)]))
    if not length or int(length[1]) > LARGEST_MESSAGE:
        raise ServerFailed("The language server sent a message with no usable length.")
    end = split + 4 + int(length[1])
    if len(buffer) < end:
        return None
    try:
        message = json.loads(buffer[split + 4 : end])
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict):
        raise ServerFailed("The language server sent something that is not a JSON object.")
    del buffer[:end]
    return message


def pull(
    launch: processes.Launch, deadline: processes.Deadline, root: Path, path: str, language: str, text: str
) -> Any:
    """Start a server, and give its last word on a file as it sent it."""
    uri = (root / path).as_uri()
    with processes.started(launch, stdin=subprocess.PIPE) as process, selectors.DefaultSelector() as selector:
        server = _Connection(process, selector, deadline)
        folders = [{"uri": root.as_uri(), "name": "workspace"}]
        offer = {"processId": None, "rootUri": root.as_uri(), "workspaceFolders": folders}
        abilities = server.request("initialize", offer | {"capabilities": _CAPABILITIES}).get("capabilities")
        server.send(method="initialized", params={})
        document = {"uri": uri, "languageId": language, "version": 1, "text": text}
        server.send(method="textDocument/didOpen", params={"textDocument": document})
        if isinstance(abilities, dict) and abilities.get("diagnosticProvider") not in (None, False):
            asking = ("textDocument/diagnostic", {"textDocument": {"uri": uri}})
            report = server.request(*asking)
            # An answer given while the project was still loading may be short of the truth.
            if server.unfinished:
                server.last_until_idle(lambda message: False)
                report = server.request(*asking)
            return report.get("items")
        # Many servers publish what parsing found at once, and what checking types found later.
        is_report = partial(_publishes, uri=uri)
        first = server.receive(is_report)
        return (server.last_until_idle(is_report) or first)["params"].get("diagnostics")


def _publishes(message: JsonObject, uri: str) -> bool:
    params = message.get("params")
    is_report = message.get("method") == "textDocument/publishDiagnostics" and isinstance(params, dict)
    return is_report and unquote(str(message["params"].get("uri"))) == unquote(uri)


class _Connection:
    """A connection never blocks on a pipe, so a server that stops reading still meets the deadline."""

    def __init__(
        self,
        process: "subprocess.Popen[bytes]",
        selector: selectors.BaseSelector,
        deadline: processes.Deadline,
    ) -> None:
        assert process.stdin and process.stdout and process.stderr  # noqa: PT018
        self._input, self._output = process.stdin.fileno(), process.stdout.fileno()
        self._process, self._selector, self._deadline = process, selector, deadline
        # The tokens of the work that the server has begun and not ended.
        self.unfinished: set[str] = set()
        self._is_running = False
        self._unsent, self._received, self._errors = bytearray(), bytearray(), Capture(1000)
        os.set_blocking(self._input, False)
        selector.register(process.stdout, selectors.EVENT_READ)
        selector.register(process.stderr, selectors.EVENT_READ)

    def send(self, **message: Any) -> None:
        if not self._unsent:
            self._selector.register(self._input, selectors.EVENT_WRITE)
        body = json.dumps({"jsonrpc": "2.0"} | message).encode()
        self._unsent += b"Content-Length: %d\r\n\r\n%s" % (len(body), body)

    def request(self, method: str, params: JsonObject) -> JsonObject:
        self.send(id=method, method=method, params=params)
        reply = self.receive(lambda message: message.get("id") == method and "method" not in message)
        if not isinstance(result := reply.get("result"), dict):
            raise ServerFailed(f"The language server refused {method}: {reply.get('error')}")
        return result

    def receive(self, is_wanted: Callable[[JsonObject], bool]) -> JsonObject:
        while True:
            self._deadline.check("The language server")
            if (message := take_message(self._received)) is None:
                self._exchange()
            elif is_wanted(message):
                return message
            else:
                self._attend_to(message)

    def last_until_idle(self, is_wanted: Callable[[JsonObject], bool]) -> JsonObject | None:
        """Listen until the server neither speaks nor works. Silence alone may be a slow check."""
        last, active_at, spent = None, time.monotonic(), 0.0
        while time.monotonic() - active_at < QUIET_SECONDS:
            self._deadline.check("The language server")
            if (message := take_message(self._received)) is None:
                if self._has_closed() and self._exited_well():
                    break
                self._exchange()
                spent_now, is_running = self._processor_use()
                if self.unfinished or is_running or abs(spent_now - spent) > IDLE_CPU_SECONDS:
                    active_at, spent = time.monotonic(), spent_now
            elif is_wanted(message):
                last, active_at = message, time.monotonic()
            else:
                self._attend_to(message)
        return last

    def _attend_to(self, message: JsonObject) -> None:
        method, params = message.get("method"), message.get("params")
        token = str(params.get("token")) if isinstance(params, dict) else ""
        if method == "$/progress" and isinstance(params, dict) and isinstance(params.get("value"), dict):
            has_ended = params["value"].get("kind") == "end"
            (self.unfinished.discard if has_ended else self.unfinished.add)(token)
        elif "id" in message and method == "window/workDoneProgress/create":
            self.send(id=message["id"], result=None)
        elif "id" in message and method:
            self.send(id=message["id"], error={"code": -32601, "message": "Not supported"})

    def _processor_use(self) -> tuple[float, bool]:
        """The seconds that the server's processes have used, and whether any still wants a processor."""
        seconds, states = 0.0, set()
        with suppress(psutil.Error):
            root = psutil.Process(self._process.pid)
            for process in (root, *root.children(recursive=True)):
                with suppress(psutil.Error):
                    seconds += sum(process.cpu_times()[:2])
                    states.add(process.status())
        # On a busy machine, one sighting of a process that waits for its turn may be only a timer.
        was_running = self._is_running
        self._is_running = not states.isdisjoint((psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP))
        return seconds, was_running and self._is_running

    def _has_closed(self) -> bool:
        return not any(key.events == selectors.EVENT_READ for key in self._selector.get_map().values())

    def _exited_well(self) -> bool:
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(QUIET_SECONDS) == 0
        return False

    def _exchange(self) -> None:
        if self._has_closed():
            raise ServerFailed(f"The language server exited. {self._errors.text()}".strip())
        for key, _ in self._selector.select(processes.POLL_SECONDS):
            if key.fd == self._input:
                self._write()
            elif not (chunk := os.read(key.fd, 65536)):
                self._selector.unregister(key.fd)
            elif key.fd == self._output:
                self._received += chunk
            else:
                self._errors.feed(chunk)

    def _write(self) -> None:
        try:
            del self._unsent[: os.write(self._input, self._unsent[:65536])]
        except BrokenPipeError:
            self._unsent.clear()
        if not self._unsent:
            self._selector.unregister(self._input)
