"""The events that a principal may read. Their seals are not checked here: use `store.load` to act on them."""

from datetime import datetime
from typing import Any, TypeVar
from uuid import UUID

from django.db.models import Exists, Model, OuterRef, QuerySet

from events_app import audiences, encoding, store
from events_app.common.actors import Principal, Role
from events_app.common.errors import NotFound
from events_app.envelope import SYSTEM_STREAM, Event
from events_app.models import StoredEvent
from events_app.store import sql
from events_app.store.reading import ends_stream

Row = TypeVar("Row", bound=Model)
Stream = QuerySet[StoredEvent]

FEW = 2000


def one(rows: QuerySet[Row], key: object, noun: str) -> Row:
    """Find a row by its key. One that is not among `rows` is refused exactly as one that does not exist."""
    for row in rows.filter(pk=key):
        return row
    raise NotFound(f"There is no {noun} {key}.")


def listed(rows: QuerySet[Row], column: str, *indexed: QuerySet[Any]) -> QuerySet[Row]:
    """The same rows, found in the way that suits how many they are.

    A list walks its table by the event ids in `column` until a page is full, which is all the way for someone
    who sees few rows. `indexed` together give the ids of `rows`, each from an index. They are read now, and
    that may take a whole index, so a page asks once and makes all its queries from the answer.
    """
    ids = indexed[0].union(*indexed[1:], all=True) if indexed[1:] else indexed[0]
    few = [event_id for (event_id,) in ids[: FEW + 1]]
    return rows if len(few) > FEW else rows.model._default_manager.filter(**{f"{column}__in": few})


def events(principal: Principal) -> QuerySet[StoredEvent]:
    rows = StoredEvent.objects.all()
    if audiences.sees_everything(principal):
        return rows
    hidden = audiences.hidden_streams(principal).filter(id=OuterRef("session_id"))
    return rows.exclude(session_id=SYSTEM_STREAM).exclude(Exists(hidden))


def stream(principal: Principal, stream_id: UUID) -> Stream:
    """The events of a session, of an outside request or, for an auditor, of the system stream."""
    if stream_id == SYSTEM_STREAM:
        principal.require(Role.AUDITOR)
    elif not events(principal).filter(session_id=stream_id, sequence=1).exists():
        raise NotFound(f"There is no session {stream_id}.")
    return StoredEvent.objects.filter(session_id=stream_id)


def page(principal: Principal, stream_id: UUID, *, after: int, limit: int) -> list[Event]:
    stream(principal, stream_id)
    return store.read(session_id=stream_id, after=after, limit=limit)


def last(rows: Stream, count: int) -> list[Event]:
    """Read the last `count` of these events in full, oldest first."""
    return store.read_ids(list(rows.order_by("-sequence").values_list("id", flat=True)[:count]))


def erasure(principal: Principal, stream_id: UUID) -> Event | None:
    """The event that says who erased a stream and why, if anyone did. It is always the stream's last."""
    for event_id, type_name in (
        events(principal).filter(session_id=stream_id).order_by("-sequence").values_list("id", "type")[:1]
    ):
        if ends_stream(type_name, stream_id):
            return store.read_ids([event_id])[0]
    return None


def last_id_before(moment: datetime) -> int:
    """The id of the last event before a moment, or 0. Times have no index, but they rise with ids."""
    low, high = 0, store.last_id()
    while low < high:
        middle = (low + high + 1) // 2
        [(at,)] = sql.fetch("SELECT at FROM events WHERE id >= %s ORDER BY id LIMIT 1", [middle])
        low, high = (middle, high) if sql.as_datetime(at) < moment else (low, middle - 1)
    return low


def sequences(principal: Principal, event_ids: list[int]) -> dict[int, int]:
    return dict(events(principal).filter(id__in=event_ids).values_list("id", "sequence"))


def refers_to(principal: Principal, address: str, *, since: int) -> bool:
    """Whether an event that the principal may read holds this artifact. It may read the log from `since`."""
    mentions = events(principal).filter(id__gte=since, payload__contains=address).order_by("id")
    # Anyone can type an address into a session, and that is no reference.
    texts = mentions.values_list("payload", flat=True).iterator(chunk_size=1)
    return any(address in encoding.references(text) for text in texts)
