"""Events to 100 and 500 sockets: `correx serve` beside plain Channels `group_send`, both on Daphne.

    uv run --group peers python -m tests.benchmarks.fanout

Correx's time includes a durable commit of each event by this process, and the server reading it back.
In "burst" the writer commits as fast as it can. In "lockstep" each event is written only when every
socket has the one before, so nothing can be batched.
"""

import argparse
import json
import os
import re
import selectors
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from uuid import uuid4

import django
import psutil
from websockets.frames import Frame, Opcode

HANDSHAKE = (
    "GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n"
    "Authorization: Bearer {token}\r\n\r\n"
)
TEXT = "x" * 100
PATIENCE = 120


def send(tcp, message):
    tcp.sendall(Frame(Opcode.TEXT, json.dumps(message).encode()).serialize(mask=True))


def read_through(tcp, ending):
    received = b""
    while ending not in received:
        received += (chunk := tcp.recv(65536))
        assert chunk, f"The server closed the socket after {received!r}"


class Audience:
    """Sockets that only gather bytes while the clock runs, so that the server is what is measured."""

    def __init__(self, closing, port, path, token, count):
        self.selector, self.received = closing.enter_context(selectors.DefaultSelector()), {}
        for _ in range(count):
            tcp = closing.enter_context(socket.create_connection(("127.0.0.1", port), PATIENCE))
            tcp.sendall(HANDSHAKE.format(path=path, token=token).encode())
            read_through(tcp, b"\r\n\r\n")
            send(tcp, {"type": "ping"})
            read_through(tcp, b"pong")
            self.selector.register(tcp, selectors.EVENT_READ)
            self.received[tcp] = bytearray()

    def wait_for(self, event_id):
        marker, waiting = b'{"id":%d,' % event_id, set(self.received)
        while waiting and (ready := self.selector.select(PATIENCE)):
            for key, _ in ready:
                received, chunk = self.received[key.fileobj], key.fileobj.recv(1 << 20)
                assert chunk, "The server closed a socket"
                received += chunk
                if marker in received[-len(chunk) - len(marker) :]:
                    waiting.discard(key.fileobj)

    def sockets_without(self, expected):
        """How many did not get exactly these events, in order."""
        found = (re.findall(rb'\{"id":(\d+),', received) for received in self.received.values())
        return sum(list(map(int, event_ids)) != list(expected) for event_ids in found)


class Correx:
    name = "Correx"

    def __init__(self, server, writer):
        self.port, self.pid, self.writer = server.port, server.process.pid, writer
        self.token, self.stream = server.token("reader", "operator"), uuid4()

    def emit(self, audience, after, count):
        from tests.sessions_app.streams.sockets import note

        self.writer.submit(lambda: [note(self.stream, text=TEXT) for _ in range(count)])


class Channels:
    token = ""

    def __init__(self, name, port, pid, event):
        self.name, self.port, self.pid, self.event = name, port, pid, event

    def emit(self, audience, after, count):
        send(next(iter(audience.received)), {"count": count, "event": self.event | {"id": after}})


@contextmanager
def channels(name, event, variables):
    from tests.support.server import CHECKOUT
    from tests.support.services import free_port, wait_until

    port = free_port()
    command = [sys.executable, "-m", "daphne", "-v", "0", "-p", str(port), "--ping-interval", "3600"]
    with subprocess.Popen(
        [*command, "tests.benchmarks.fanout_peer:application"], env=variables, cwd=CHECKOUT
    ) as peer:
        try:
            wait_until(lambda: psutil.Process(peer.pid).net_connections(), PATIENCE)
            yield Channels(name, port, peer.pid, event)
        finally:
            peer.kill()


def measure(contestant, sockets, batches):
    """Deliveries a second, the server's CPU microseconds for each, and the sockets that missed any."""
    from events_app import store

    first = last = store.last_id()
    server = psutil.Process(contestant.pid)
    with ExitStack() as closing:
        audience = Audience(
            closing, contestant.port, f"/stream?lastEventId={first}", contestant.token, sockets
        )
        started, cpu_before = time.perf_counter(), sum(server.cpu_times()[:2])
        for count in batches:
            contestant.emit(audience, last, count)
            audience.wait_for(last := last + count)
        seconds, cpu = time.perf_counter() - started, sum(server.cpu_times()[:2]) - cpu_before
        deliveries = sockets * sum(batches)
        return (
            deliveries / seconds,
            cpu / deliveries * 1e6,
            audience.sockets_without(range(first + 1, last + 1)),
        )


def compare(contestants, options):
    print(
        "sockets  load      contestant          deliveries/s (min-max)        CPU us  incomplete  Correx is"
    )
    for sockets in options.sockets:
        events = options.deliveries // sockets
        for load, batches in {"burst": [events], "lockstep": [1] * (events // 2)}.items():
            runs = {contestant: [] for contestant in contestants}
            for _ in range(options.rounds):
                for contestant in contestants:
                    runs[contestant].append(measure(contestant, sockets, batches))
            ours = statistics.median(rate for rate, _, _ in runs[contestants[0]])
            for contestant, results in runs.items():
                rates, cpu, incomplete = zip(*results, strict=True)
                rate = statistics.median(rates)
                spread = f"{rate:,.0f} ({min(rates):,.0f}-{max(rates):,.0f})"
                print(
                    f"{sockets:<9}{load:<10}{contestant.name:<20}{spread:<30}"
                    f"{statistics.median(cpu):<8.1f}{sum(incomplete):<12}{ours / rate:.1f}x",
                    flush=True,
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sockets", type=int, nargs="+", default=[100, 500])
    parser.add_argument("--deliveries", type=int, default=20_000, help="in one burst")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with ExitStack() as running:
        root = Path(running.enter_context(tempfile.TemporaryDirectory()))
        for name in ("DATABASE_URL", "REDIS_URL"):
            os.environ.pop(name, None)
        from tests.support.redis import Redis

        redis = {"REDIS_URL": running.enter_context(Redis()).url}
        os.environ.update(redis, CORREX_CONFIG_DIR=str(root / "config"), CORREX_DATA_DIR=str(root / "data"))
        os.environ["DJANGO_SETTINGS_MODULE"] = "correx_site.settings"
        django.setup()
        from events_app import store
        from tests.sessions_app.streams.sockets import note
        from tests.support.homes import Home
        from tests.support.server import Server

        limits = {"CORREX_SOCKETS_PER_USER": "100000", "CORREX_REQUESTS_PER_MINUTE": "1000000"}
        server = running.enter_context(Server(Home(root), env=redis | limits))
        event = store.load_event(note(uuid4(), text=TEXT)).as_json()
        contestants = [
            Correx(server, running.enter_context(ThreadPoolExecutor(1))),
            running.enter_context(channels("Channels, Redis", event, redis)),
            running.enter_context(channels("Channels, in memory", event, {})),
        ]
        compare(contestants, options)


if __name__ == "__main__":
    main()
