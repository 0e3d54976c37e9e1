"""Reading just enough of a session's log for its page, however long the log is."""

import json
from dataclasses import dataclass
from typing import TypeVar

from django.db.models import Max

from events_app import selectors as log
from events_app.envelope import Event
from events_app.payloads import Payload
from events_app.payloads.sessions import SessionCancelled, SessionCompleted, SessionFailed
from events_app.payloads.stages import StageStarted
from events_app.selectors import Stream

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


def window(stream: Stream, until: int | None = None) -> Window:
    total = stream.aggregate(last=Max("sequence"))["last"] or 0
    until = min(until or total, total)
    after = max((until - 1) // STEP - 1, 0) * STEP
    return Window(log.last(stream.filter(sequence__lte=until), until - after), total, after, until)


def latest(stream: Stream, kind: type[Kind], count: int = 1) -> list[tuple[int, Kind]]:
    """The last `count` payloads of one type, oldest first, each with its sequence."""
    events = log.last(stream.filter(type=kind.type_name), count)
    return [(event.sequence, event.payload) for event in events if isinstance(event.payload, kind)]


def fork_points(stream: Stream) -> dict[int, str]:
    """By sequence, the stage that a fork runs again from: each at its latest visit, and none at the end."""
    rows = stream.filter(type=StageStarted.type_name).order_by("sequence").values_list("sequence", "payload")
    latest_visits = {json.loads(text)["stage"]: sequence for sequence, text in rows}
    endings = stream.filter(
        type__in=[kind.type_name for kind in (SessionCompleted, SessionFailed, SessionCancelled)]
    )
    last = endings.aggregate(last=Max("sequence"))["last"]
    return ({last: ""} if last else {}) | {sequence: stage for stage, sequence in latest_visits.items()}
