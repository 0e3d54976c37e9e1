"""The loop's hold on one session's stream."""

import asyncio
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from uuid import UUID

from django.db import connection

from events_app import store
from events_app.common.actors import SYSTEM
from events_app.encoding import Encoded, encode, encode_all
from events_app.payloads import Payload
from events_app.payloads.sessions import Failure, FailureTicketOpened, SessionFailed
from events_app.replay import Replay
from sessions_app import pauses
from sessions_app.hosted.rules.evolve import evolve
from sessions_app.hosted.rules.state import SessionState

logger = logging.getLogger(__name__)

# How long a result is held while the database is away, before its call is left as an unknown outcome.
HOLD_SECONDS = 600


@dataclass(frozen=True)
class _Result:
    intent: int
    events: tuple[Encoded, ...]


class Writer:
    """Events are folded at once and committed later, so a result shares a commit with the next intent."""

    def __init__(self, replay: Replay[SessionState]) -> None:
        self.committed = replay
        self.state = replay.state
        self._pending: list[Encoded] = []
        self._result: _Result | None = None

    @property
    def session_id(self) -> UUID:
        return self.committed.session_id

    def record(self, *payloads: Payload) -> None:
        """Decisions, after the ticket for a setback that the session now outlives."""
        setback = self.state.setback
        if setback and not any(_ends_with(setback, payload) for payload in payloads):
            payloads = (FailureTicketOpened(stage=self.state.stage or "", failure=setback), *payloads)
        self._add(encode_all(payloads))

    def record_result(self, payloads: Sequence[Payload]) -> None:
        """What the open intent led to. Unlike a decision it cannot be made again, so `recover` keeps it."""
        assert self.state.open_intent is not None
        self._result = _Result(self.state.open_intent, tuple(encode_all(payloads)))
        self._add(self._result.events)

    async def commit(self) -> None:
        if self._pending:
            events = await pauses.commit(self._wanted(self.committed))
            self.committed = self.committed.after(events, giving=self.state)
            self._pending, self._result = [], None

    @contextmanager
    def committing(self) -> Iterator[int | None]:
        """Commit what is recorded before and inside the block. What the block reads stays true until then.

        It yields the id of the last event before the block, as the cause of what the block appends.
        The block holds the log's lock, so it must not `await`.
        """
        with store.writing():
            appended, self._pending = self._append(self.committed), []
            yield appended.last_event_id
            appended, self._pending = self._append(appended), []
        self.committed, self._result = appended, None

    async def recover(self) -> bool:
        """Drop the decisions that were not committed, catch up with the log, and commit a result in hand.

        Gives whether that result came late.
        """
        give_up_at = time.monotonic() + HOLD_SECONDS
        while True:
            try:
                self.committed, was_late = self._caught_up_with_result()
            except store.DATABASE_TROUBLE:
                if self._result is None or time.monotonic() > give_up_at:
                    raise
                logger.warning("The database is away; session %s keeps its result for now", self.session_id)
                connection.close()
                await pauses.on_loop(asyncio.sleep(1))
            else:
                self.state, self._pending, self._result = self.committed.state, [], None
                return was_late

    def _append(self, last: Replay[SessionState]) -> Replay[SessionState]:
        if not self._pending:
            return last
        return last.after(store.together(self._wanted(last)), giving=self.state)

    def _wanted(self, last: Replay[SessionState]) -> store.Append:
        return store.Append(self.session_id, self._pending, SYSTEM, last.sequence, last.last_event_id)

    def _add(self, events: Sequence[Encoded]) -> None:
        for event in events:
            self.state = evolve(self.state, event.payload)
        self._pending += events

    def _caught_up_with_result(self) -> tuple[Replay[SessionState], bool]:
        if self._result is None:
            return self.committed.caught_up(), False
        with store.writing():
            tail = store.load(self.session_id, after=self.committed.sequence)
            replay, events = self.committed.after(tail), self._result.events
            late = _as_late(events)
            # A commit can succeed although its connection broke before saying so.
            if any(event.row.payload in (events[-1].text, late[-1].text) for event in tail):
                return replay, False
            is_late = replay.state.open_intent != self._result.intent
            appended = store.append(
                self.session_id,
                late if is_late else events,
                actor=SYSTEM,
                after=replay.sequence,
                caused_by=self.committed.last_event_id,
            )
        return replay.after(appended), is_late


def _ends_with(setback: Failure, payload: Payload) -> bool:
    """A call is `cancelled` in a live session only by the time budget, which is then the one cause."""
    return isinstance(payload, SessionFailed) and setback.reason in (payload.failure.reason, "cancelled")


def _as_late(events: Sequence[Encoded]) -> tuple[Encoded, ...]:
    """The record of what happened, without the decisions that were to follow from it."""
    position = next(index for index, event in enumerate(events) if hasattr(event.payload, "late"))
    return (*events[:position], encode(events[position].payload.model_copy(update={"late": True})))
