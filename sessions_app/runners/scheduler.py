"""Steps many sessions on a few threads, in turn, with one commit for all who reach one in a round.

Python runs one thread at a time, so only the thread that has the floor steps sessions. It gives the floor up
before a blocking call, and loses it if a step takes long, so that no session delays the others for long.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from functools import partial
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections

from events_app import store
from events_app.store import sql
from events_app.store.group_commit import LARGEST_GROUP
from sessions_app.pauses import Limited, Overdue

logger = logging.getLogger(__name__)

IDLE_SECONDS = 5
# The last thread keeps the floor's connection, with its prepared statements, through a short lull.
LAST_IDLE_SECONDS = 60
# A thread that spends between one and two of these on a step loses the floor.
PATIENCE_SECONDS = 0.02
# Slow steps, unlike blocking calls, get only so many threads: when the database is away, every step is slow.
MOST_SLOW_STEPS = 32

Steps = Coroutine[Any, Any, None]
# A turn gives a blocking call, if that is what the session paused for.
Turn = Callable[[], Callable[[], None] | None]


class Scheduler:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._has_turns, self._is_busy, self._has_none = (threading.Condition(self._lock) for _ in range(3))
        self._turns: deque[Turn] = deque()
        self._commits: deque[tuple[Steps, store.Append]] = deque()
        self._is_commit_due = False
        self._sessions = 0
        # Each blocking call that has a time limit: when that is up, and the session that waits for it.
        self._limited: dict[Limited, tuple[float, Steps]] = {}
        # The turn of the thread that has the floor.
        self._current: Turn | None = None
        self._idle_threads = self._slow_steps = 0
        self._is_thread_called = self._is_watched = self._is_stopping = False
        # The floor has a connection of its own, so that stepping neither waits for the pool nor drains it.
        self._database = sql.unpooled_connection()
        self._is_database_free = True

    def start(self, steps: Steps) -> None:
        """Run a coroutine that awaits only `pauses`. It may be called from any thread."""
        with self._lock:
            self._sessions += 1
            self._add(partial(self._step, steps, steps.send, None))

    def wait_until_empty(self, seconds: float) -> bool:
        """Give whether every coroutine ended in time."""
        with self._lock:
            self._is_stopping = True
            self._has_turns.notify_all()
            is_empty = self._has_none.wait_for(lambda: not self._sessions, seconds)
            self._close_database()
            return is_empty

    def _step(self, steps: Steps, resume: Callable[[Any], Any], given: Any) -> Callable[[], None] | None:
        try:
            awaited = resume(given).awaited
        except BaseException as ending:
            if not isinstance(ending, StopIteration):
                logger.exception("A session's loop failed")
            with self._lock:
                self._sessions -= 1
                self._has_none.notify_all()
            return None
        if isinstance(awaited, store.Append):
            with self._lock:
                self._commits.append((steps, awaited))
                self._plan_commit()
        elif isinstance(awaited, Future):
            awaited.add_done_callback(lambda done: self._add(self._turn_after(steps, done.result)))
        elif isinstance(awaited, Limited):
            with self._lock:
                self._limited[awaited] = time.monotonic() + awaited.seconds, steps
                # If this step was slow enough to lose the floor, the watching thread may rest or have ended.
                self._be_watched()
            return partial(self._call_within_limit, steps, awaited)
        else:
            return lambda: self._add(self._turn_after(steps, awaited), is_coming_back=True)
        return None

    def _call_within_limit(self, steps: Steps, limited: Limited) -> None:
        turn = self._turn_after(steps, limited.call)
        with self._lock:
            if self._limited.pop(limited, None):
                self._add(turn, is_coming_back=True)

    def _leave_overdue_calls(self) -> float:
        """Resume the sessions whose calls have passed their limits. Give the seconds until the next does."""
        now = time.monotonic()
        for limited, (due, steps) in list(self._limited.items()):
            if due <= now:
                del self._limited[limited]
                self._add(partial(self._step, steps, steps.throw, Overdue()))
        return min([IDLE_SECONDS, *(due - now for due, _ in self._limited.values())])

    def _turn_after(self, steps: Steps, outcome: Callable[[], Any]) -> Turn:
        try:
            return partial(self._step, steps, steps.send, outcome())
        except BaseException as error:
            return partial(self._step, steps, steps.throw, error)

    def _plan_commit(self) -> None:
        """The commit takes its turn behind the sessions that are ready, so that they can join it."""
        if self._commits and not self._is_commit_due:
            self._is_commit_due = True
            self._add(self._commit)

    def _commit(self) -> None:
        with self._lock:
            group = [self._commits.popleft() for _ in range(min(len(self._commits), LARGEST_GROUP))]
        outcomes = store.each_together([append for _, append in group])
        with self._lock:
            for (steps, _), outcome in zip(group, outcomes, strict=True):
                resume = steps.throw if isinstance(outcome, BaseException) else steps.send
                self._add(partial(self._step, steps, resume, outcome))
            self._is_commit_due = False
            self._plan_commit()

    def _add(self, turn: Turn, *, is_coming_back: bool = False) -> None:
        with self._lock:
            self._turns.append(turn)
            if not is_coming_back:
                self._call_a_thread()

    def _call_a_thread(self) -> None:
        if self._current or self._is_thread_called or not self._turns:
            return
        if self._idle_threads:
            self._has_turns.notify()
        else:
            threading.Thread(target=self._work, name="correx-session", daemon=True).start()
        self._is_thread_called = True

    def _work(self) -> None:
        with self._lock:
            self._is_thread_called = False
            while self._wait_for_the_floor():
                if call := self._take_turns():
                    self._call_a_thread()
                    self._unlocked(call)
            if not self._idle_threads:
                self._close_database()
        connections.close_all()

    def _wait_for_the_floor(self) -> bool:
        """Give False if this thread was not needed for a while, and should end."""
        was_called = True
        while self._current or not self._turns:
            if not was_called:
                return False
            self._idle_threads += 1
            lingers = self._idle_threads == 1 and not self._is_stopping
            was_called = self._has_turns.wait(LAST_IDLE_SECONDS if lingers else IDLE_SECONDS)
            self._idle_threads -= 1
            self._is_thread_called = False
        return True

    def _take_turns(self) -> Callable[[], None] | None:
        """Keep the floor until no session is ready, one makes a blocking call, or a step is too slow."""
        own, has_database = connections[DEFAULT_DB_ALIAS], self._is_database_free
        if has_database:
            connections[DEFAULT_DB_ALIAS], self._is_database_free = self._database, False
        self._be_watched()
        call = None
        while self._turns and not call:
            turn = self._current = partial(self._turns.popleft())
            self._lock.release()
            try:
                call = turn()
            finally:
                self._lock.acquire()
            if self._current is not turn:
                self._slow_steps -= 1
                break
            self._current = None
        if has_database:
            connections[DEFAULT_DB_ALIAS], self._is_database_free = own, True
        else:
            sql.release_connection()
        return call

    def _unlocked(self, call: Callable[[], None]) -> None:
        self._lock.release()
        try:
            call()
            sql.release_connection()
        finally:
            self._lock.acquire()

    def _close_database(self) -> None:
        if self._is_database_free and not self._turns:
            self._database.close()

    def _be_watched(self) -> None:
        if self._is_watched:
            self._is_busy.notify()
        else:
            threading.Thread(target=self._watch, name="correx-floor", daemon=True).start()
            self._is_watched = True

    def _watch(self) -> None:
        """Take the floor from a thread whose step is slow, such as one that starts an MCP server.

        It also keeps the time of blocking calls.
        """
        seen = None
        while True:
            time.sleep(PATIENCE_SECONDS)
            with self._lock:
                may_rest = self._leave_overdue_calls()
                if self._current is None and seen is None and not self._is_busy.wait(may_rest):
                    self._is_watched = self._current is not None or bool(self._limited)
                    if not self._is_watched:
                        return
                if self._current and self._current is seen and self._slow_steps < MOST_SLOW_STEPS:
                    self._current, self._slow_steps = None, self._slow_steps + 1
                    self._call_a_thread()
                seen = self._current
