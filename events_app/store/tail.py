"""The one reader of new events in this process, whichever process wrote them."""

import logging
import threading
from collections.abc import Callable

from django.db import connection

from events_app import store
from events_app.store import listeners
from events_app.store.listeners import Listener

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.25
PAGE = 200


class _Reader(threading.Thread):
    def __init__(self, cursor: int) -> None:
        super().__init__(name="correx-tail", daemon=True)
        self.cursor = cursor
        self.listeners: list[Listener] = []
        self.woken = threading.Event()
        self.is_wanted = True
        self.is_failing = False

    def run(self) -> None:
        unsubscribe = listeners.subscribe(lambda events: self.woken.set())
        while self.is_wanted:
            # Cleared before the read: a commit after this line either is read now or wakes the next round.
            self.woken.clear()
            if not self._pass_on_a_page():
                self.woken.wait(POLL_SECONDS)
        unsubscribe()
        connection.close()

    def _pass_on_a_page(self) -> bool:
        """Whether more may be waiting."""
        try:
            events = store.read(after=self.cursor, limit=PAGE)
        except Exception as error:
            if not self.is_failing:
                logger.warning("The log cannot be read, and will be tried again: %s", error)
            self.is_failing = True
            connection.close()
            return False
        self.is_failing = False
        if events:
            self.cursor = events[-1].id
            for listener in tuple(self.listeners):
                try:
                    listener(events)
                except Exception:
                    logger.exception("A follower of the log failed")
        return len(events) == PAGE


_reader: _Reader | None = None
_lock = threading.Lock()


def follow(listener: Listener) -> Callable[[], None]:
    """Give `listener` every event committed from now on, once and in order, on the reader's thread.

    It may get a few earlier ones too. The reader runs only while it has a listener. Call the result to stop.
    """
    global _reader
    start = store.last_id()
    with _lock:
        reader = _reader = _reader or _Reader(start)
        reader.listeners.append(listener)
        if not reader.is_alive():
            reader.start()

    def stop() -> None:
        global _reader
        with _lock:
            reader.listeners.remove(listener)
            if not reader.listeners:
                reader.is_wanted, _reader = False, None
                reader.woken.set()

    return stop


def wake() -> None:
    """Read now rather than at the next poll: another process says that it has committed."""
    if reader := _reader:
        reader.woken.set()
