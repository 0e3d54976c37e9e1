"""The three things that a session's loop can wait for: a commit, a blocking call, and a future.

The loop is a coroutine so that it can be put down at these points, but it does not run under asyncio, and so
may use the database. It must await nothing else. A runner's scheduler resumes many such coroutines in turn,
and `finish` runs one on the calling thread.
"""

import threading
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from typing import Any, ParamSpec, TypeVar, cast

from events_app import store
from events_app.envelope import Event
from sessions_app import background

Result = TypeVar("Result")
Given = ParamSpec("Given")


class Overdue(Exception):
    """A blocking call passed its time limit. Python cannot stop it, so it goes on, and nobody waits."""


@dataclass(slots=True, eq=False)
class Limited:
    call: Callable[[], Any]
    seconds: float


Awaited = store.Append | Callable[[], Any] | Limited | Future[Any]


@dataclass(slots=True)
class Pause:
    awaited: Awaited

    def __await__(self) -> Generator["Pause", Any, Any]:
        return (yield self)


async def commit(append: store.Append) -> list[Event]:
    """Append in a transaction that other sessions may share, and go on once it is on disk."""
    return cast(list[Event], await Pause(append))


async def blocking(call: Callable[Given, Result], *arguments: Given.args, **named: Given.kwargs) -> Result:
    """Make a call that may take long, on a thread that no other session is waiting for."""
    return cast(Result, await Pause(partial(call, *arguments, **named)))


async def blocking_within(seconds: float, call: Callable[[], Result]) -> Result:
    """Like `blocking`, but once the time is up the session leaves the call behind, and gets `Overdue`."""
    return cast(Result, await Pause(Limited(call, seconds)))


async def until_done(future: Future[Result]) -> Result:
    """Wait for the future's result, holding no thread."""
    return cast(Result, await Pause(future))


async def give_way() -> None:
    """Let the other sessions that are ready take their turns first."""
    done = Future[None]()
    done.set_result(None)
    await until_done(done)


async def on_loop(work: Coroutine[Any, Any, Result]) -> Result:
    """Run asyncio code on the background loop, holding no thread."""
    return await until_done(background.submit(work))


def finish(steps: Coroutine[Any, Any, Result]) -> Result:
    """Run a coroutine to its end on this thread, waiting wherever it pauses."""
    resume = partial(steps.send, None)
    while True:
        try:
            awaited = resume().awaited
        except StopIteration as finished:
            return cast(Result, finished.value)
        try:
            resume = partial(steps.send, _wait_for(awaited))
        except BaseException as error:
            resume = partial(steps.throw, error)


def _wait_for(awaited: Awaited) -> Any:
    if isinstance(awaited, store.Append):
        return store.together(awaited)
    if isinstance(awaited, Limited):
        return _wait_within(awaited)
    return awaited.result() if isinstance(awaited, Future) else awaited()


def _wait_within(limited: Limited) -> Any:
    outcome = Future[Any]()

    def make_call() -> None:
        try:
            outcome.set_result(limited.call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=make_call, daemon=True).start()
    if not wait([outcome], limited.seconds).done:
        raise Overdue
    return outcome.result()
