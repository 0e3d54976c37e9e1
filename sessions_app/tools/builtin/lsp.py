"""As much of the Language Server Protocol as it takes to ask for one file's diagnostics."""

import json
import os
import re
import selectors
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from events_app.common.values import JsonObject
from sessions_app.tools.base import ToolError
from sessions_app.tools.output import Capture
from sessions_app.tools.sandbox import processes

LARGEST_MESSAGE = 16 * 2**20
LARGEST_HEADER = 4096

_LENGTH = re.compile(rb"(?im)^content-length: *(\d{1,12})\r?$")
_CAPABILITIES: JsonObject = {"textDocument": {"diagnostic": {}, "publishDiagnostics": {}}}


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
    """Start a server, and give its diagnostics for a file as it sent them."""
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
            return server.request("textDocument/diagnostic", {"textDocument": {"uri": uri}}).get("items")
        return server.receive(lambda message: _publishes(message, uri))["params"].get("diagnostics")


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
        self._selector, self._deadline = selector, deadline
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
            elif "id" in message and "method" in message:
                self.send(id=message["id"], error={"code": -32601, "message": "Not supported"})

    def _exchange(self) -> None:
        if not any(key.events == selectors.EVENT_READ for key in self._selector.get_map().values()):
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
