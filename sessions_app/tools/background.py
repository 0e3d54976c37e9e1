"""One event loop for the tools that use asynchronous clients, so that a worker's thread can stop them."""

import asyncio
import concurrent.futures
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

from sessions_app.tools.sandbox.processes import POLL_SECONDS, Deadline

Result = TypeVar("Result")

_starting = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None


def submit(work: Coroutine[Any, Any, Result]) -> "concurrent.futures.Future[Result]":
    global _loop
    with _starting:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            threading.Thread(target=_loop.run_forever, name="correx-tools", daemon=True).start()
    return asyncio.run_coroutine_threadsafe(work, _loop)


def wait_for(future: "concurrent.futures.Future[Result]", deadline: Deadline, what: str) -> Result:
    while not concurrent.futures.wait([future], POLL_SECONDS).done:
        deadline.check(what)
    return future.result()


def run(work: Coroutine[Any, Any, Result], deadline: Deadline, what: str) -> Result:
    future = submit(work)
    try:
        return wait_for(future, deadline, what)
    finally:
        future.cancel()
