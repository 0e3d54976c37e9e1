"""Reading just enough of a session's log for its page, however long the log is."""

import json
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar
from uuid import UUID

from django.db.models import Max

from events_app import store
from events_app.common.errors import NotFound
from events_app.envelope import Event
from events_app.models import StoredEvent
from events_app.payloads import Payload
from events_app.payloads.stages import StageStarted

# A page starts at a multiple of this and holds up to twice as many, so it does not slide with each event.
STEP = 100

Kind = TypeVar("Kind", bound=Payload)


@dataclass(frozen=True)
class Window:
    events: list[Event]
    total: int
    # The sequences just before the page and at its end.
    after: int
    until: int

    @property
    def is_latest(self) -> bool:
        return self.until == self.total

    @property
    def later(self) -> int | None:
        """Where the next page ends, or None if that is the latest one."""
        return self.until + 2 * STEP if self.until + 2 * STEP < self.total else None


def window(session_id: UUID, until: int | None = None) -> Window:
    total = StoredEvent.objects.filter(session_id=session_id).aggregate(last=Max("sequence"))["last"] or 0
    until = min(until or total, total)
    after = max((until - 1) // STEP - 1, 0) * STEP
    return Window(_between(session_id, after, until), total, after, until)


def event_at(session_id: UUID, sequence: int) -> Event:
    return leading_to(session_id, sequence, count=1)[0]


def leading_to(session_id: UUID, sequence: int, *, count: int = STEP) -> list[Event]:
    """An event, last, with those just before it."""
    found = _between(session_id, max(sequence - count, 0), sequence) if 0 < sequence < 2**31 else []
    if not found or found[-1].sequence != sequence:
        raise NotFound(f"Session {session_id} has no event {sequence}.")
    return found


def latest(session_id: UUID, kind: type[Kind], count: int = 1) -> list[tuple[int, Kind]]:
    """The last `count` payloads of one type, oldest first, each with its sequence."""
    rows = StoredEvent.objects.filter(session_id=session_id, type=kind.type_name).order_by("-sequence")
    sequences = list(rows.values_list("sequence", flat=True)[:count])
    if not sequences:
        return []
    after = _id_at(session_id, sequences[-1] - 1)
    events = store.read(after=after or 0, session_id=session_id, types=[kind.type_name], limit=count)
    return [(event.sequence, event.payload) for event in events if isinstance(event.payload, kind)]


def path_taken(session_id: UUID) -> tuple[set[str], set[tuple[str, str]]]:
    """The stages that were entered, and the moves between them."""
    rows = StoredEvent.objects.filter(session_id=session_id, type=StageStarted.type_name).order_by("sequence")
    # From the stored text: the prompts that these events refer to are not needed.
    stages = [json.loads(text)["stage"] for text in rows.values_list("payload", flat=True)]
    return set(stages), set(pairwise(stages))


def _between(session_id: UUID, after: int, until: int) -> list[Event]:
    cursor = _id_at(session_id, after)
    return [] if cursor is None else store.read(after=cursor, session_id=session_id, limit=until - after)


def _id_at(session_id: UUID, sequence: int) -> int | None:
    if sequence == 0:
        return 0
    rows = StoredEvent.objects.filter(session_id=session_id, sequence=sequence)
    return rows.values_list("id", flat=True).first()
