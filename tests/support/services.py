"""What every helper that starts a real service needs."""

import os
import select
import shutil
import socket
import threading
import time
from contextlib import contextmanager, suppress

import pytest
from django.db import connections


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(server):
    """Run a server of the standard library's on a thread. It polls often, so that it stops at once."""
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


def relay(near, port):
    """Pass bytes both ways between a socket and a port on loopback, until either closes."""
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
        while True:
            for source in select.select([near, far], [], [])[0]:
                if not (data := source.recv(65536)):
                    return
                (far if source is near else near).sendall(data)


def wait_until(condition, timeout=45):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} was not true within {timeout} s")
        time.sleep(0.02)
    return value


def missing(reason):
    """Skip for want of a real part. In CI, where all are installed, fail."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def npm_program(name):
    """A program from the `node_modules/.bin` that CORREX_NPM_BIN names."""
    found = shutil.which(name, path=os.environ.get("CORREX_NPM_BIN", ""))
    return found or missing(f"CORREX_NPM_BIN does not name a folder that holds {name}")


def on_own_connection(work, *arguments):
    """Call `work` on a thread that a test started, and close the database connection that it opens."""
    try:
        return work(*arguments)
    finally:
        connections.close_all()
