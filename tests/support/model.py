"""A scripted model: an HTTP server on loopback that streams in OpenAI's two APIs and in Anthropic's.

    model.script(call("read_file", path="notes.txt"), say("Done."))
    home.write("config.toml", model.config())

Like a real provider, it refuses a request whose calls and results are not paired. A request that
finds the script used up gets a 400 that says so.
"""

import itertools
import json
import select
import socket
import threading
from collections import deque
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from tests.support.model_dialects import DIALECTS, MODEL_NAME
from tests.support.model_dialects import chunk as chunk


@dataclass(frozen=True)
class Answer:
    """One reply. Change it with `but`: `say("Hi").but(usage=None)`."""

    pieces: tuple[str, ...] = ()
    # Each is a tool's name and its arguments; a string is sent as it is.
    calls: tuple[tuple[str, dict | str], ...] = ()
    # Reasoning that comes first, apart from the text, and the opaque value that vouches for it.
    thinking: str = ""
    signature: str = ""
    # Input and output tokens, or None to report none.
    usage: tuple[int, int] | None = (10, 5)
    # "whole", "length" (the token limit), "refusal", "end" (the stream just ends), "drop" (the
    # connection does), or "hang" (silence until the client leaves).
    ending: str = "whole"
    # Nothing is sent until this is set.
    after: threading.Event | None = None

    def but(self, **changes):
        return replace(self, **changes)


@dataclass(frozen=True)
class Raw:
    """An HTTP response, exactly."""

    status: int
    body: str
    headers: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Silence:
    pass


def say(*pieces):
    """Text, streamed in these pieces."""
    return Answer(pieces=pieces)


def call(tool, /, **arguments):
    return Answer(calls=((tool, arguments),))


def calls(*each, text=""):
    """Several calls in one reply."""
    return Answer(pieces=(text,) if text else (), calls=tuple(made for one in each for made in one.calls))


def fail(status, retry_after=None, message=""):
    error = {"type": "error", "error": {"type": "api_error", "message": message or f"Scripted {status}."}}
    waiting = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return Raw(status, json.dumps(error), {"Content-Type": "application/json"} | waiting)


def hang():
    """No reply at all, until the client leaves or the test ends."""
    return Silence()


def stream(*events):
    """These server-sent events and no others, for a server that bends the protocol."""
    return Raw(200, "".join(map(_frame, events)), {"Content-Type": "text/event-stream"})


class ScriptedModel:
    dialects = DIALECTS

    def __init__(self):
        # The body and the headers of each request for a reply, in order.
        self.requests = []
        self.headers = []
        # Why each malformed request was refused.
        self.refusals = []
        self.health_checks = 0
        self.health_reply = Raw(
            200, json.dumps({"data": [{"id": MODEL_NAME}]}), {"Content-Type": "application/json"}
        )
        # The replies to other GET requests, by path.
        self.pages = {}
        # How many clients left while the model was silent.
        self.abandoned = 0
        self._script = deque()
        self._responder = None
        self._lock = threading.Lock()
        self._ids = itertools.count(1)
        self._stopping = threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.stop()

    def start(self):
        """It serves from the moment that it is made."""
        return self

    def stop(self):
        self._stopping.set()
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()

    def script(self, *replies):
        """Add replies, to be given one to a request."""
        self._script.extend(replies)

    def respond_with(self, responder):
        """Once the script is used up, reply with `responder(request_json)`. It may block."""
        self._responder = responder

    def base_url(self, kind="openai"):
        return self.url if kind == "anthropic" else f"{self.url}/v1"

    def config(self, name="local", kind="openai", **keys):
        table = kind_keys(kind) | {"base_url": self.base_url(kind), "model": MODEL_NAME} | keys
        return provider_table(name, table)

    def _reply_to(self, request, headers, problem):
        with self._lock:
            self.headers.append(headers)
            self.requests.append(request)
            if problem:
                self.refusals.append(problem)
                return fail(400, message=problem)
            if self._script:
                return self._script.popleft()
        return self._responder(request) if self._responder else fail(400, message="The script is used up.")


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle(self):
        try:
            self.handle_one_request()
        except ConnectionError:
            self.close_connection = True

    def do_GET(self):
        model = self.server.model
        with model._lock:
            model.health_checks += 1
        self._send((model.pages | {"/v1/models": model.health_reply}).get(self._route(), fail(404)))

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if len(body) < int(self.headers["Content-Length"]):
            return
        if self._route() not in self.server.model.dialects:
            self._send(fail(404))
            return
        find_problem, events_of = self.server.model.dialects[self._route()]
        request = json.loads(body)
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = self.server.model._reply_to(request, headers, find_problem(request))
        self._send(reply, events_of)

    def _route(self):
        return urlsplit(self.path).path

    def _send(self, reply, events_of=None):
        if isinstance(reply, Silence):
            self._stay_silent()
        elif isinstance(reply, Raw):
            body = reply.body.encode()
            self._begin(reply.status, reply.headers | {"Content-Length": str(len(body))})
            self.wfile.write(body)
        elif reply.after is None or self._stay_silent(until=reply.after):
            self._begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
            for event in events_of(reply, self.server.model._ids):
                frame = _frame(event).encode()
                self.wfile.write(b"%x\r\n%s\r\n" % (len(frame), frame))
            if reply.ending == "hang":
                self._stay_silent()
            elif reply.ending != "drop":
                self.wfile.write(b"0\r\n\r\n")

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in (headers | {"Connection": "close"}).items():
            self.send_header(name, value)
        self.end_headers()

    def _stay_silent(self, until=None):
        """True once `until` is set; False if the client leaves or the server stops first."""
        model = self.server.model
        watch = select.poll()
        watch.register(self.connection, select.POLLIN)
        while not model._stopping.is_set():
            if until is not None and until.is_set():
                return True
            if watch.poll(20) and _has_left(self.connection):
                with model._lock:
                    model.abandoned += 1
                break
        return False


def _has_left(connection):
    try:
        return not connection.recv(1, socket.MSG_PEEK)
    except ConnectionError:
        return True


def kind_keys(kind):
    """Tests name OpenAI's Responses API as if it were a third kind."""
    return {"kind": "openai", "api": "responses"} if kind == "responses" else {"kind": kind}


def provider_table(name, table):
    return f"[providers.{name}]\n" + "".join(f"{key} = {as_toml(value)}\n" for key, value in table.items())


def as_toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {as_toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value)


def _frame(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


@pytest.fixture
def model():
    with ScriptedModel() as scripted:
        yield scripted
