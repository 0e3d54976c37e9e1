"""`load` checks what it reads, and is for anything that acts. `read` does not, and is for showing."""

import hashlib
import hmac
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

from events_app import chain, encoding, keys
from events_app.chain import Row
from events_app.common.errors import Conflict, NotFound
from events_app.common.values import JsonObject
from events_app.envelope import SYSTEM_STREAM, Event
from events_app.payloads.erasure import ContentErased
from events_app.store import sql

PAGE = 500

_SELECT = f"SELECT {', '.join(Row._fields)} FROM events"


class TamperedLog(Conflict):
    code = "log_tampered"

    def __init__(self, session_id: UUID, sequence: int, problem: str) -> None:
        super().__init__(
            f"The log of session {session_id} fails its check at sequence {sequence}: {problem}."
        )
        self.session_id, self.sequence, self.problem = session_id, sequence, problem


class Erased(Conflict):
    code = "erased"

    def __init__(self, stream_id: UUID) -> None:
        super().__init__(f"The content of {stream_id} was erased, so nothing more can be done with it.")


def last_id() -> int:
    [(highest,)] = sql.fetch("SELECT MAX(id) FROM events")
    return highest or 0


def load(
    session_id: UUID, *, after: int = 0, until: int | None = None, or_erased: bool = False
) -> list[Event]:
    """A stream's events after one sequence and up to another, with chain, seals and artifacts checked.

    An erased stream is refused, unless the caller says that what its events leave behind will do.
    """
    where, parameters = "session_id = %s AND sequence >= %s", [session_id, after]
    if until is not None:
        where, parameters = f"{where} AND sequence <= %s", [*parameters, until]
    rows = _rows(f"{where} ORDER BY sequence", parameters, sql.prepared)
    # The event at `after` is read only for its hash, which the next event's own seal vouches for.
    previous = rows.pop(0).hash if after and rows and rows[0].sequence == after else None
    for sequence, row in enumerate(rows, start=after + 1):
        if problem := _problem(row, sequence, previous):
            raise TamperedLog(session_id, sequence, problem)
        previous = row.hash
    try:
        events = _events(rows, strict=True)
    except TamperedLog:
        # An erasure may have taken an artifact since these rows were read.
        if _rows(f"{where} ORDER BY sequence", parameters)[-len(rows) :] == rows:
            raise
        return load(session_id, after=after, until=until, or_erased=or_erased)
    if not or_erased and any(not row.salt or ends_stream(row.type, session_id) for row in rows):
        raise Erased(session_id)
    return events


def ends_stream(type_name: str, stream_id: UUID) -> bool:
    """Nothing follows an erasure, but in the system stream, of which only single events are erased."""
    return type_name == ContentErased.type_name and stream_id != SYSTEM_STREAM


def load_event(event_id: int) -> Event:
    """One event, checked. It may be an erased one."""
    found = sql.fetch("SELECT session_id, sequence FROM events WHERE id = %s", [event_id])
    if not found:
        raise NotFound(f"There is no event {event_id}.")
    [(session_id, sequence)] = found
    return load(sql.as_uuid(session_id), after=sequence - 1, until=sequence, or_erased=True)[0]


def read(
    *, after: int = 0, session_id: UUID | None = None, types: Collection[str] = (), limit: int = PAGE
) -> list[Event]:
    """Up to `limit` events whose `id` is above the cursor `after`, in order."""
    conditions, parameters = ["id > %s"], list[Any]([after])
    if types:
        conditions.append(f"type IN ({','.join(['%s'] * len(types))})")
        parameters += types
    if session_id is not None:
        # By sequence, so that the fence's index serves the page however long the session is.
        conditions.append("session_id = %s AND sequence > %s")
        parameters += [session_id, _sequence_at(session_id, after)]
    order = "id" if session_id is None else "sequence"
    rows = _rows(f"{' AND '.join(conditions)} ORDER BY {order} LIMIT %s", [*parameters, limit])
    return _events(rows, strict=False)


def read_everything(
    *, after: int = 0, session_id: UUID | None = None, types: Collection[str] = ()
) -> Iterator[Event]:
    """Read to the end of the log, holding one page at a time."""
    while page := read(after=after, session_id=session_id, types=types):
        yield from page
        after = page[-1].id


def read_ids(ids: Collection[int]) -> list[Event]:
    """Read at most a page of events by their ids, in order."""
    return _events(rows_of(ids), strict=False)


def rows_of(ids: Collection[int]) -> list[Row]:
    return _rows(f"id IN ({','.join(['%s'] * len(ids))}) ORDER BY id", list(ids)) if ids else []


def read_artifact(address: str) -> bytes:
    content = _artifacts([address]).get(address)
    if content is None:
        raise NotFound(f"There is no intact artifact {address}.")
    return content


def outlines_of(rows: Iterable[Row]) -> dict[int, JsonObject]:
    """What is left of each blank, by its id. One that no sound erasure event names is not among them."""
    waiting: dict[int, list[Row]] = {}
    for row in rows:
        # An erasure event comes after what it names, so looking it up cannot go round in a circle.
        if (erased_by := row.erased_by) and erased_by > row.id and row.type != ContentErased.type_name:
            waiting.setdefault(erased_by, []).append(row)
    found = {}
    for erased_by, blanks in waiting.items():
        with suppress(TamperedLog, NotFound):
            erasure = load_event(erased_by)
            if isinstance(payload := erasure.payload, ContentErased):
                kept = {outline.sequence: outline.kept for outline in payload.summary}
                for row in blanks:
                    if row.session_id == erasure.session_id and row.sequence in kept:
                        found[row.id] = kept[row.sequence]
    return found


def _sequence_at(session_id: UUID, cursor: int) -> int:
    """The sequence of the event that `cursor` names, if it is in this session; otherwise 0."""
    found = cursor and sql.fetch(
        "SELECT sequence FROM events WHERE id = %s AND session_id = %s", [cursor, session_id]
    )
    return int(found[0][0]) if found else 0


def _problem(row: Row, sequence: int, previous: bytes | None) -> str | None:
    if row.sequence != sequence:
        return "the event is missing"
    if chain.hash_of(row, previous) != row.hash:
        return "the event does not match its hash"
    if not hmac.compare_digest(keys.seal(row.hash), row.seal):
        return "the seal is wrong"
    return None


def _rows(where: str, parameters: Sequence[Any], fetch: sql.Fetch = sql.fetch) -> list[Row]:
    return [
        Row(
            event_id, sql.as_uuid(session_id), sequence, type_name, sql.as_datetime(at),
            kind, actor_id, name, cause, sql.as_uuid(root), *sealed,
        )
        for event_id, session_id, sequence, type_name, at, kind, actor_id, name, cause, root, *sealed
        in fetch(f"{_SELECT} WHERE {where}", parameters)
    ]  # fmt: skip


def _events(rows: list[Row], *, strict: bool) -> list[Event]:
    wanted = [encoding.references(row.payload) for row in rows]
    found = _artifacts({address for addresses in wanted for address in addresses})
    outlines, events = outlines_of(row for row in rows if not row.salt), []
    for row, addresses in zip(rows, wanted, strict=True):
        artifacts = {address: found[address] for address in addresses if address in found}
        if strict and len(artifacts) < len(addresses):
            raise TamperedLog(row.session_id, row.sequence, "an artifact is missing or altered")
        if strict and not row.salt and row.id not in outlines:
            raise TamperedLog(row.session_id, row.sequence, "it is blank, but no erasure event names it")
        events.append(Event(row, artifacts, outline=outlines.get(row.id)))
    return events


def _artifacts(addresses: Iterable[str]) -> dict[str, bytes]:
    """Those of the artifacts that are present and still match their address."""
    remaining, found = list(addresses), {}
    for start in range(0, len(remaining), PAGE):
        batch = remaining[start : start + PAGE]
        statement = f"SELECT sha256, content FROM artifacts WHERE sha256 IN ({','.join(['%s'] * len(batch))})"
        for address, content in sql.fetch(statement, batch):
            if isinstance(content, bytes) and hashlib.sha256(content).hexdigest() == address:
                found[address] = content
    return found
