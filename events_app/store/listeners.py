"""Tells listeners in this process about its own commits. Other processes' commits are read from the log."""

import logging
from collections.abc import Callable, Sequence

from events_app.envelope import Event

logger = logging.getLogger(__name__)

Listener = Callable[[Sequence[Event]], None]

_listeners: list[Listener] = []
_in_transaction: list[Listener] = []


def subscribe(listener: Listener) -> Callable[[], None]:
    """Call `listener` on the writer's thread after each commit, until the returned function is called."""
    _listeners.append(listener)
    return lambda: _listeners.remove(listener)


def join_transactions(listener: Listener) -> None:
    """Call `listener` inside each append's transaction, with one stream's events. Its error undoes them."""
    _in_transaction.append(listener)


def before_commit(events: Sequence[Event]) -> None:
    for listener in _in_transaction:
        listener(events)


def dispatch(events: Sequence[Event]) -> None:
    for listener in tuple(_listeners):
        try:
            listener(events)
        except Exception:
            # The events are committed: the writer must not be told otherwise.
            logger.exception("A listener failed after a commit")
