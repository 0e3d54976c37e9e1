"""The one change that is ever made to the log. All of it runs inside the caller's `writing`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from uuid import UUID

from events_app import chain, projections
from events_app.common.actors import Actor
from events_app.common.values import JsonObject
from events_app.envelope import Event
from events_app.payloads.erasure import ContentErased, Outline
from events_app.store import reading, sql
from events_app.store.appending import append

# Reading an erased event means parsing its erasure event, so a long stream gets several.
EVENTS_PER_ERASURE = 1000

# Given a stream that is about to be erased, it names more for outlines to keep, each with its sequence.
Keeper = Callable[[UUID], Iterable[tuple[int, JsonObject]]]

_keepers: list[Keeper] = []


def also_keep(keeper: Keeper) -> None:
    """Register what works out numbers from events' content that must outlive it."""
    _keepers.append(keeper)


def erase(
    stream_id: UUID, summary: Sequence[Outline], *, reason: str, actor: Actor, after: int | None
) -> list[Event]:
    """Blank the outlined events of one stream, and give the erasure events that now answer for them."""
    for keeper in _keepers:
        more = dict(keeper(stream_id))
        summary = [one.model_copy(update={"kept": one.kept | more.get(one.sequence, {})}) for one in summary]
    parts = [
        summary[start : start + EVENTS_PER_ERASURE] for start in range(0, len(summary), EVENTS_PER_ERASURE)
    ]
    payloads = [ContentErased(reason=reason, sequences=_runs(part), summary=tuple(part)) for part in parts]
    erasures = append(stream_id, payloads, actor=actor, after=after)
    for erasure, payload in zip(erasures, payloads, strict=True):
        for first, last in payload.sequences:
            named = "FROM events WHERE session_id = %s AND sequence BETWEEN %s AND %s"
            for event_id, salt, text in sql.fetch(
                f"SELECT id, salt, payload {named}", [stream_id, first, last]
            ):
                blank = chain.blank(chain.digest_of(salt, text), erasure.id)
                sql.prepared(
                    "UPDATE events SET payload = %s, salt = %s WHERE id = %s", [blank, b"", event_id]
                )
    for erasure in erasures:
        forget(erasure)
    return erasures


def forget(erasure: Event) -> None:
    """Have the projections forget what an erasure event names."""
    assert isinstance(erasure.payload, ContentErased)
    blanks = [
        event
        for first, last in erasure.payload.sequences
        for event in reading.load(erasure.session_id, after=first - 1, until=last, or_erased=True)
    ]
    projections.forget(blanks, erasure)


def release_artifacts(heirs: Mapping[str, int | None]) -> None:
    """Remove each artifact that an erased event brought in, or hand it to the event that still needs it."""
    for address, heir in heirs.items():
        erased = "sha256 = %s AND (SELECT length(salt) FROM events WHERE id = event_id) = 0"
        wanted = "size, content" if heir else "size, NULL"
        for size, content in sql.prepared(
            f"DELETE FROM artifacts WHERE {erased} RETURNING {wanted}", [address]
        ):
            if heir:
                sql.insert(
                    "artifacts", ("sha256", "size", "event_id", "content"), [(address, size, heir, content)]
                )


def _runs(summary: Sequence[Outline]) -> tuple[tuple[int, int], ...]:
    runs: list[tuple[int, int]] = []
    for sequence in (outline.sequence for outline in summary):
        first = runs.pop()[0] if runs and runs[-1][1] == sequence - 1 else sequence
        runs.append((first, sequence))
    return tuple(runs)
