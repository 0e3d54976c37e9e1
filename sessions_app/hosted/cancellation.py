"""Tells a running tool or model call that its session was cancelled, or has run out of time."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar
from uuid import UUID

from events_app import store
from events_app.envelope import Event
from events_app.payloads.sessions import SessionCancelled, SessionQueued
from events_app.store import sql
from sessions_app import pauses
from sessions_app.hosted.queues import Place
from sessions_app.hosted.writer import Writer
from sessions_app.models import Session, Status

Result = TypeVar("Result")


class Interrupted(Exception):
    """The session was cancelled or ran out of time, so the work was stopped."""


class Watch:
    """Whether one session's effects should go on. Blocking work asks it, and asyncio work is told."""

    def __init__(self) -> None:
        self.deadline: datetime | None = None
        self.place = Place()
        self._is_cancelled = False
        self._interrupt: Callable[[], object] = lambda: None

    def is_over(self) -> bool:
        return self._is_cancelled or (self.deadline is not None and datetime.now(UTC) >= self.deadline)

    def cancel(self) -> None:
        self._is_cancelled = True
        self._interrupt()

    async def is_its_turn(self, writer: Writer, queue: str, limit: int | None) -> bool:
        """Whether a call may start under its limit. If not, this has waited, and the loop decides again.

        The wait comes before the intent, so a crash leaves no doubt about a call that was only queued.
        """
        if self.place.take(queue, limit):
            return True
        writer.record(SessionQueued(queue=queue))
        await writer.commit()
        with suppress(Interrupted):
            await self.on_loop(self.place.reached())
        if self._is_cancelled:
            raise store.SequenceTaken(writer.session_id)
        return False

    async def on_loop(self, work: Coroutine[Any, Any, Result]) -> Result:
        """Like `pauses.on_loop`, but once the session is over it cancels `work` and raises `Interrupted`."""
        return await pauses.on_loop(self._guarding(work))

    async def _guarding(self, work: Coroutine[Any, Any, Result]) -> Result:
        loop, is_working = asyncio.get_running_loop(), True
        seconds_left = (self.deadline - datetime.now(UTC)).total_seconds() if self.deadline else None
        limit = asyncio.timeout(seconds_left)

        def expire() -> None:
            if is_working and not limit.expired():
                limit.reschedule(0)

        try:
            async with limit:
                self._interrupt = partial(loop.call_soon_threadsafe, expire)
                if self._is_cancelled:
                    expire()
                return await work
        except TimeoutError:
            if limit.expired():
                raise Interrupted from None
            raise
        finally:
            is_working = False


_watched: dict[UUID, Watch] = {}
# The last event that `poll` has looked at.
_polled: int | None = None


@contextmanager
def watching(session_id: UUID) -> Iterator[Watch]:
    watch = _watched[session_id] = Watch()
    try:
        yield watch
    finally:
        _watched.pop(session_id, None)


def poll() -> None:
    """Notice what other processes have cancelled. A runner calls this as it ticks."""
    global _polled
    if not _watched:
        _polled = None
        return
    last_id = store.last_id()
    if _polled is None or _polled > last_id:
        rows = list(Session.objects.filter(id__in=list(_watched), status=Status.CANCELLED).values_list("id"))
    else:
        # Reading only what is new costs the same however many sessions are watched.
        statement = "SELECT session_id FROM events WHERE type = %s AND id > %s"
        rows = sql.fetch(statement, [SessionCancelled.type_name, _polled])
    _polled = last_id
    for (session_id,) in rows:
        _notice(sql.as_uuid(session_id))


def _notice(session_id: UUID) -> None:
    if watch := _watched.get(session_id):
        watch.cancel()


def notice_committed(events: Sequence[Event]) -> None:
    for event in events:
        if event.type == SessionCancelled.type_name:
            _notice(event.session_id)
