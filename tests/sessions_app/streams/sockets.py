"""A socket client, and events to send it."""

import json
import socket
from contextlib import contextmanager
from uuid import uuid4

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from events_app import store
from events_app.common.actors import SYSTEM
from events_app.envelope import SYSTEM_STREAM
from events_app.payloads.chat import MessageAnswered

PATIENCE = 60


class Client:
    def __init__(self, connection):
        self.connection = connection
        # What `ask` read while it waited for its answer.
        self.passed = []

    def next(self):
        return json.loads(self.connection.recv(PATIENCE))

    def until(self, condition):
        """The frames up to and including the first that meets the condition."""
        frames = [self.next()]
        while not condition(frames[-1]):
            frames.append(self.next())
        return frames

    def through(self, event_id):
        return self.until(lambda frame: frame.get("id") == event_id)

    def until_type(self, kind):
        return self.until(lambda frame: frame["type"] == kind)

    def ask(self, kind, **fields):
        request_id = uuid4().hex
        self.connection.send(json.dumps({"type": kind, "request_id": request_id, **fields}))
        *passed, answer = self.until(lambda frame: frame.get("request_id") == request_id)
        self.passed += passed
        return answer

    def until_closed(self):
        """The remaining frames, and the close code."""
        frames = []
        try:
            while True:
                frames.append(self.next())
        except ConnectionClosed as closed:
            return frames, closed.rcvd and closed.rcvd.code


@contextmanager
def opened(server, path, token=None, *, headers=None, slow=False):
    """A slow client takes almost nothing off the network until it is read from."""
    tcp = socket.socket()
    if slow:
        tcp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 131072)
    tcp.connect(("127.0.0.1", server.port))
    with connect(
        server.ws_url + path,
        sock=tcp,
        additional_headers=headers or ({"Authorization": f"Bearer {token}"} if token else {}),
        max_size=None,
        max_queue=1 if slow else None,
        open_timeout=PATIENCE,
        close_timeout=0.1,
        ping_interval=None,
    ) as connection:
        yield Client(connection)


def note(stream, count=1, text="note"):
    """Append events that no projection follows, and give the last one's id."""
    return store.append(stream, [MessageAnswered(text=text)] * count, actor=SYSTEM, after=None)[-1].id


def logged(after=0, session_id=None, *, with_system=False):
    return [
        event.as_json()
        for event in store.read_everything(after=after, session_id=session_id)
        if with_system or event.session_id != SYSTEM_STREAM
    ]


def ids(frames):
    return [frame["id"] for frame in frames if "sequence" in frame]
