"""Tables derived from the log, written in the same transaction as their events."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from django.db import models

from events_app.envelope import SYSTEM_STREAM, Event
from events_app.payloads import Payload

Apply = Callable[[Sequence[Event]], None]


@dataclass(frozen=True)
class Remade:
    """An erased stream's rows are deleted, and made again from what its events leave behind.

    This suits rows that each come from one stream. No column can then keep content by oversight.
    """

    # For each table, the lookup that gives a row's stream. They are deleted in this order.
    streams: Mapping[type[models.Model], str]


@dataclass(frozen=True)
class Amended:
    """`amend` corrects the rows. It gets the erased events of the projection's types, as they now read."""

    amend: Apply


@dataclass(frozen=True)
class Untouched:
    """The rows hold nothing that an erasure removes, and erased events give the same rows."""

    because: str


Forgetting = Remade | Amended | Untouched


@dataclass(frozen=True)
class Projection:
    tables: tuple[type[models.Model], ...]
    types: frozenset[str]
    apply: Apply
    forgets: Forgetting | None


PROJECTIONS: list[Projection] = []


def projection(
    *tables: type[models.Model], on: Sequence[type[Payload]], forgets: Forgetting | None = None
) -> Callable[[Apply], Projection]:
    """Mark the function that keeps `tables`, for its app's `ready` to register.

    It gets consecutive events of one stream. The rows must depend on the events alone (no clock, no generated
    key) and not on how the events were batched, so that a rebuild gives the same rows.

    `forgets` says what becomes of the rows when a stream's content is erased. A test requires it.
    """
    types = frozenset(payload.type_name for payload in on)
    return lambda apply: Projection(tables, types, apply, forgets)


def register(*projections: Projection) -> None:
    PROJECTIONS.extend(projections)


def project(events: Sequence[Event]) -> None:
    types = {event.type for event in events}
    for registered in PROJECTIONS:
        if not types.isdisjoint(registered.types):
            registered.apply([event for event in events if event.type in registered.types])


def forget(blanks: Sequence[Event], erasure: Event) -> None:
    """Bring the tables in line with one erasure event, given the events that it names."""
    for registered in PROJECTIONS:
        match registered.forgets:
            case Remade(streams) if erasure.session_id != SYSTEM_STREAM:
                # A long stream has several erasure events, of which the first names its start.
                for table, lookup in streams.items() if blanks[0].sequence == 1 else ():
                    table._base_manager.filter(**{lookup: erasure.session_id}).delete()
                if relevant := [event for event in (*blanks, erasure) if event.type in registered.types]:
                    registered.apply(relevant)
            case Amended(amend):
                amend([event for event in blanks if event.type in registered.types])
