"""The process's one background event loop, for asynchronous clients that plain threads need.

A thread that is blocked on a silent server cannot be interrupted, but a task can. So providers, tools and
the channel layer do their waiting here. Nothing that runs here may block.
"""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from functools import cache
from typing import Any, TypeVar

Result = TypeVar("Result")

CHECK_SECONDS = 0.1

_starting = threading.Lock()


def submit(work: Coroutine[Any, Any, Result]) -> Future[Result]:
    """Start `work` on the loop, from any thread. Cancelling the future cancels the work."""
    with _starting:
        loop = _loop()
    return asyncio.run_coroutine_threadsafe(work, loop)


def wait_for(future: Future[Result], check: Callable[[], None]) -> Result:
    """Wait for the result, and call `check` meanwhile, which gives up by raising."""
    while not wait([future], CHECK_SECONDS).done:
        check()
    return future.result()


def run(work: Coroutine[Any, Any, Result], check: Callable[[], None]) -> Result:
    future = submit(work)
    try:
        return wait_for(future, check)
    finally:
        future.cancel()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="correx-background", daemon=True).start()
    return loop
