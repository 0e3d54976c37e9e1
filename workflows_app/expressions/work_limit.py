"""The allowance of work for one expression or template, so that neither can stall or exhaust a worker."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

# A unit is one character of text that is handled.
ALLOWANCE = 20_000_000
PER_VALUE = 20
PER_ITERATION = 100

_left: ContextVar[int] = ContextVar("work_left")


class TooMuchWork(Exception):
    def __init__(self) -> None:
        super().__init__("it does more work than is allowed")


@contextmanager
def allowance() -> Iterator[None]:
    token = _left.set(ALLOWANCE)
    try:
        yield
    finally:
        _left.reset(token)


def spend(units: int) -> None:
    left = _left.get() - max(units, 0)
    _left.set(left)
    if left < 0:
        raise TooMuchWork


def spend_on(value: Any) -> None:
    """Pay for the whole of a value. The walk stops with the allowance, however often its parts are shared."""
    left, units, waiting = _left.get(), 0, [value]
    while waiting and units <= left:
        item = waiting.pop()
        if isinstance(item, str | bytes):
            units += len(item)
        elif isinstance(item, dict):
            units += PER_VALUE * len(item)
            waiting += [*item, *item.values()]
        elif isinstance(item, list | tuple):
            units += PER_VALUE * len(item)
            waiting += item
    spend(units)


def paid(value: Any) -> Any:
    spend_on(value)
    return value
