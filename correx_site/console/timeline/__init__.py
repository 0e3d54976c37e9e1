"""Events, told for a person. Pure: a page of events goes in, and its entries come out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pydantic import ValidationError

from correx_site.console.timeline import blocks, calls, outside_agents, progress
from correx_site.console.timeline.card import Around, Card
from correx_site.templatetags.console import words
from events_app.envelope import Event
from events_app.payloads import UnknownPayload
from events_app.payloads.erasure import ContentErased
from events_app.payloads.inference import InferenceStarted, TasksUpdated
from events_app.payloads.outlines import ERASED

_BOOKKEEPING = ("tool.assessed", "session.suspended", "message.delivered", "output.accepted", "guided.")


@dataclass(frozen=True)
class TimelineEntry:
    event: Event
    card: Card
    is_cut: bool = False
    is_reasoning_cut: bool = False
    # The hidden fields of "Run again from here", where it is offered.
    fork: dict[str, object] | None = None


def entries(events: Sequence[Event], *, everything: bool = False) -> list[TimelineEntry]:
    events = [_understood(event) for event in events]
    around, found = Around.of(events), []
    for event in events:
        card = _tell(event, around)
        if everything or not card.minor:
            body = blocks.abridged(card.body)
            [thought] = blocks.abridged([blocks.Block("prose", card.reasoning)])
            shown = replace(card, body=body, reasoning=thought.text)
            found.append(
                TimelineEntry(event, shown, body != tuple(card.body), thought.text != card.reasoning)
            )
    return found


def last_in_full(events: Sequence[Event]) -> TimelineEntry:
    events = [_understood(event) for event in events]
    return TimelineEntry(events[-1], replace(_tell(events[-1], Around.of(events)), folded=False))


def awaits_model(events: Sequence[Event]) -> bool:
    """Whether the last model call among these events has yet to end."""
    steps = [event.type for event in events if event.type.startswith("inference.")]
    return steps[-1:] == [InferenceStarted.type_name]


def _understood(event: Event) -> Event:
    """A newer release may put into a known type what this one cannot read. That is shown raw as well."""
    try:
        return replace(event, written=event.payload)
    except ValidationError:
        return replace(event, written=UnknownPayload(stored_type=event.type))


def _tell(event: Event, around: Around) -> Card:
    if isinstance(event.payload, UnknownPayload):
        body = blocks.of_data(event.data)
        return Card("Event from a newer release", "info", "warn", event.type, body=body, folded=True)
    if isinstance(erasure := event.payload, ContentErased):
        return Card(
            "Content erased",
            "info",
            "warn",
            f"by {event.actor.name}",
            body=[blocks.Block("prose", erasure.reason)],
        )
    card = (
        progress.of_session(event)
        or progress.of_stage(event)
        or progress.of_model(event)
        or calls.of_tool(event, around)
        or calls.of_approval(event, around)
        or outside_agents.of_governed(event)
        or outside_agents.of_guided(event)
        or _by_name(event)
    )
    if event.is_erased:
        card = _without_content(card, event)
    return replace(card, notes=[*card.notes, "arrived late"]) if event.data.get("late") else card


def _without_content(card: Card, event: Event) -> Card:
    """What stands in for erased content must not read as a fact."""
    return replace(
        card,
        title=card.title.replace(ERASED, "A call", 1) if event.type.startswith("tool.") else card.title,
        subject="" if card.subject == ERASED else card.subject,
        notes=() if event.type == TasksUpdated.type_name else [note for note in card.notes if note != ERASED],
        body=(),
        reasoning="",
    )


def _by_name(event: Event) -> Card:
    """Any event that has no words of its own."""
    title = words(event.type.replace(".", " ")).capitalize()
    return Card(
        title, body=blocks.of_data(event.data), folded=True, minor=event.type.startswith(_BOOKKEEPING)
    )
