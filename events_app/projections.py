"""Tables derived from the log, written in the same transaction as their events."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from django.db import models

from events_app.envelope import Event
from events_app.payloads import Payload

Apply = Callable[[Sequence[Event]], None]


@dataclass(frozen=True)
class Projection:
    tables: tuple[type[models.Model], ...]
    types: frozenset[str]
    apply: Apply


PROJECTIONS: list[Projection] = []


def projection(*tables: type[models.Model], on: Sequence[type[Payload]]) -> Callable[[Apply], Projection]:
    """Mark the function that keeps `tables`, for its app's `ready` to register.

    It gets consecutive events of one stream. The rows must depend on the events alone (no clock, no generated
    key) and not on how the events were batched, so that a rebuild gives the same rows.
    """
    types = frozenset(payload.type_name for payload in on)
    return lambda apply: Projection(tables, types, apply)


def register(*projections: Projection) -> None:
    PROJECTIONS.extend(projections)


def project(events: Sequence[Event]) -> None:
    for registered in PROJECTIONS:
        if relevant := [event for event in events if event.type in registered.types]:
            registered.apply(relevant)
