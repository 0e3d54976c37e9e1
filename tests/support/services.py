"""What every helper that starts a real service needs."""

import os
import shutil
import socket
import time

import pytest


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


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
