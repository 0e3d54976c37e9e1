"""The totals as they stand, folded from the log.

They are kept in no table, so an edited rule counts the calls that were made before it, and a rebuild cannot
change them. A process reads a total's window once, and from then on only the calls that are new.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from fractions import Fraction
from functools import cache, lru_cache
from uuid import UUID

from django.db import connection

from approvals_app.history import callers, recorded
from approvals_app.history.amounts import added
from approvals_app.history.callers import Caller, Memberships
from approvals_app.history.errors import JudgeAgain
from approvals_app.policy import loader
from approvals_app.policy.conditions import Starter
from approvals_app.policy.rules import MAX_RULES, Measure
from approvals_app.policy.totals import Scene, Tally
from events_app import store
from events_app.envelope import Event
from events_app.payloads.tools import ToolAssessed
from events_app.selectors import last_id_before
from events_app.store import sql

_FAMILY_TOTALS_KEPT = 4096


class Live(Scene):
    """A caller's scene as the log has it now. Nothing is read until a rule needs it."""

    def __init__(self, caller: Callable[[], Caller]) -> None:
        self._caller = cache(caller)
        self._starter = cache(lambda: callers.starter_now(self._caller()))

    def starter(self) -> Starter:
        return self._starter()

    def so_far(self, measure: Measure) -> Fraction:
        return so_far(measure, self._caller(), store.last_id(), datetime.now(UTC))


def so_far(measure: Measure, caller: Caller, until: int, now: datetime) -> Fraction:
    """A measure's total for this caller, over the events up to the id `until`."""
    if measure.per != "session":
        return _shared(measure).total(measure.owner(caller.person), until, now)
    return _of_family(measure, caller.roots).total("", until, now) if caller.roots else Fraction(0)


def guard(events: Sequence[Event]) -> None:
    """Undo an append whose verdict rests on a total that another call has since taken over its limit.

    It runs under the log's lock, so calls on any number of workers cannot slip under a limit together.
    """
    for event in events:
        if isinstance(assessed := event.payload, ToolAssessed) and assessed.assessment.verdict.totals:
            verdict, policy = assessed.assessment.verdict, loader.current()
            if policy.hash != verdict.policy_hash:
                raise JudgeAgain
            caller = callers.of_session(event.session_id)
            for total in verdict.totals:
                measure = policy.rules[total.rule - 1].measures[total.key]
                if total.adds is not None:
                    reached = so_far(measure, caller, event.id, event.at) + Fraction(total.adds)
                    if (reached > measure.limit) != total.is_met:
                        raise JudgeAgain


class _Fold:
    """One measure's tally, and how far the log has been read into it."""

    def __init__(self, measure: Measure, roots: tuple[UUID, ...]) -> None:
        self._measure, self._roots = measure, roots
        self._lock = threading.Lock()
        self._tally, self._cursor, self._hash = Tally(measure), 0, b""

    def total(self, owner: str, until: int, now: datetime) -> Fraction:
        settled = min(until, _last_committed())
        with self._lock:
            # A restored database may no longer hold what was read.
            if not self._hash or _hash_at(self._cursor) != self._hash:
                self._tally, self._cursor = Tally(self._measure), beginning(self._measure, now)
                self._hash = _hash_at(self._cursor)
            if settled > self._cursor:
                # If reading fails halfway, the missing hash makes the next caller start again.
                self._hash = b""
                for whose, amount, at in amounts(self._measure, self._roots, self._cursor, settled):
                    self._tally.add(whose, amount, at)
                self._cursor, self._hash = settled, _hash_at(settled)
            # What this transaction has appended may yet be rolled back, so none of it is kept.
            unsettled = amounts(self._measure, self._roots, self._cursor, until)
            return self._tally.total(owner, now) + sum(add for whose, add, _ in unsettled if whose == owner)


def amounts(
    measure: Measure, roots: Sequence[UUID], after: int, until: int
) -> Iterator[tuple[str, Fraction, datetime]]:
    """For each call that started between two event ids: whose total it joins, what it adds, and when."""
    memberships = Memberships()
    for started in recorded.started_calls(measure, roots, after, until):
        yield measure.owner(started.caller.person), added(measure, started, memberships), started.event.at


def beginning(measure: Measure, now: datetime) -> int:
    """The id of the last event that is too old to count."""
    return last_id_before(now - measure.within) if measure.within else 0


def _last_committed() -> int:
    if not connection.in_atomic_block:
        return store.last_id()
    with store.writing() as appended:
        return appended[0].id - 1 if appended else store.last_id()


@lru_cache(maxsize=MAX_RULES)
def _shared(measure: Measure) -> _Fold:
    return _Fold(measure, ())


@lru_cache(maxsize=_FAMILY_TOTALS_KEPT)
def _of_family(measure: Measure, roots: tuple[UUID, ...]) -> _Fold:
    return _Fold(measure, roots)


def _hash_at(event_id: int) -> bytes:
    found = sql.prepared("SELECT hash FROM events WHERE id = %s", [event_id])
    return bytes(found[0][0]) if found else b"none"
