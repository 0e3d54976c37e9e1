"""A case's script as it is used up, and its clock."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Generic, TypeVar
from uuid import UUID

from correx_site.cases.definition import Case, Scripted
from correx_site.cases.trail import address
from events_app.envelope import Event
from events_app.payloads.sessions import ChildStarted
from events_app.payloads.stages import StageStarted

Entry = TypeVar("Entry", bound=Scripted)


# These two must pass through the loop, which turns any `Exception` into a failure that a workflow can catch.
class Unscripted(BaseException):
    """The session needs something of the outside world that the case does not give."""


class WorkerDied(BaseException):
    """The case interrupts this call."""


@dataclass
class Position:
    child: str = ""
    # None until the session has committed the start of a stage.
    stage: str | None = None

    def __str__(self) -> str:
        return f"stage {self.stage}" + (f" of the child {self.child}" if self.child else "")


class Entries(Generic[Entry]):
    def __init__(self, key: str, entries: Sequence[Entry]) -> None:
        self.key, self.unused = key, dict(enumerate(entries, 1))

    def find(self, at: Position, suits: Callable[[Entry], bool]) -> int | None:
        """The number of the first unused entry that may be used here."""
        for number, entry in self.unused.items():
            if entry.stage in (None, at.stage) and entry.child in (None, at.child) and suits(entry):
                return number
        return None

    def take(self, at: Position, suits: Callable[[Entry], bool]) -> Entry | None:
        number = self.find(at, suits)
        return None if number is None else self.unused.pop(number)


class Script:
    def __init__(self, case: Case, move_clock: Callable[[datetime], None]) -> None:
        self.case, self.move_clock = case, move_clock
        self.replies, self.results = Entries("replies", case.replies), Entries("results", case.results)
        self.decisions = Entries("decisions", case.decisions)
        self.signals = Entries("signals", case.signals)
        self._positions: dict[UUID, Position] = {}
        # Sessions are advanced one at a time, and this is the position of the one that is.
        self.at = Position()

    def position_of(self, session_id: UUID) -> Position:
        return self._positions.setdefault(session_id, Position())

    def follow(self, events: Sequence[Event]) -> None:
        for event in events:
            position = self.position_of(event.session_id)
            match event.payload:
                case StageStarted(stage=stage):
                    position.stage = stage
                case ChildStarted(child_id=child_id, index=index):
                    self.position_of(child_id).child = address(position.child, position.stage or "", index)

    def let_pass(self, duration: timedelta | None) -> None:
        if duration:
            self.move_clock(datetime.now(UTC) + duration)

    def left_over(self) -> Iterator[str]:
        for entries in (self.replies, self.results, self.decisions, self.signals):
            if numbers := list(entries.unused):
                more = f", and {len(numbers) - 1} more after it" * (len(numbers) > 1)
                yield f"Number {numbers[0]} of [[{entries.key}]] was never used{more}."
