"""The log as it is stored, a bounded batch at a time. It trusts nothing, and judges nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db import connection

from events_app import encoding
from events_app.chain import Row
from events_app.store import TamperedLog, sql

PAGE = 500
BATCH_BYTES = 8 * 2**20

_SELECT = f"SELECT {', '.join(Row._fields)} FROM events"
# SQLite keeps a value of any type in any column.
_COLUMN_TYPES = (
    *(int, UUID | str, int, str, datetime, str, str, str),
    *(int | None, UUID | str, str, bytes, bytes, bytes, str),
)


@dataclass(frozen=True, slots=True)
class ScannedEvent:
    """An event and what it refers to. `artifacts` has None for one that the database lacks."""

    row: Row
    artifacts: dict[str, bytes | None]


def walk_log(*, after: int = 0, until: int) -> Iterator[list[ScannedEvent]]:
    """Every event whose `id` is above `after` and at most `until`. No transaction stays open.

    If it meets a blank that was made meanwhile, it goes on as far as the erasure event that answers for it.
    """
    while rows := _rows(f"id > %s AND id <= %s ORDER BY id LIMIT {PAGE}", [after, until]):
        for batch in _batches(rows):
            until = max(until, *(entry.row.erased_by or 0 for entry in batch))
            yield batch
        after = rows[-1].id


def walk_session(session_id: UUID) -> Iterator[list[ScannedEvent]]:
    after, until = 0, last_sequence(session_id)
    where = f"session_id = %s AND sequence > %s AND sequence <= %s ORDER BY sequence LIMIT {PAGE}"
    while rows := _rows(where, [session_id, after, until]):
        for batch in _batches(rows):
            if any(entry.row.erased_by for entry in batch):
                until = last_sequence(session_id)
            yield batch
        after = rows[-1].sequence


def last_sequence(session_id: UUID) -> int:
    found = sql.fetch(
        "SELECT sequence FROM events WHERE session_id = %s ORDER BY sequence DESC LIMIT 1", [session_id]
    )
    return int(found[0][0]) if found else 0


def references_of(row: Row) -> list[str]:
    try:
        return encoding.references(row.payload)
    except (ValueError, RecursionError):
        # Correx wrote no such payload, which its hash or seal will show.
        return []


def _rows(where: str, parameters: Sequence[Any]) -> list[Row]:
    return [_row(stored) for stored in sql.fetch(f"{_SELECT} WHERE {where}", parameters)]


def _row(stored: tuple[Any, ...]) -> Row:
    event_id, session_id, sequence, type_name, at, kind, actor_id, name, cause, root, *sealed = stored
    try:
        session_id, root = sql.as_uuid(session_id), sql.as_uuid(root)
        is_readable = all(map(isinstance, stored, _COLUMN_TYPES))
    except (ValueError, TypeError):
        is_readable = False
    if not is_readable:
        raise TamperedLog(session_id, sequence, f"the row of event {event_id} is not one that Correx wrote")
    at = sql.as_datetime(at)
    return Row(event_id, session_id, sequence, type_name, at, kind, actor_id, name, cause, root, *sealed)


def _batches(rows: list[Row]) -> Iterator[list[ScannedEvent]]:
    """Split by the size of the artifacts: a page of tool results can be far larger than memory allows."""
    wanted = [references_of(row) for row in rows]
    sizes = _column("length(content)", {address for addresses in wanted for address in addresses})
    start, held, held_bytes = 0, set[str](), 0
    for end, addresses in enumerate(wanted, start=1):
        held_bytes += sum(sizes.get(address, 0) for address in addresses if address not in held)
        held.update(addresses)
        if held_bytes >= BATCH_BYTES or end == len(rows):
            contents = {
                address: content if isinstance(content, bytes) else str(content).encode()
                for address, content in _column("content", held).items()
            }
            yield [
                _scanned(row, {address: contents.get(address) for address in its_addresses})
                for row, its_addresses in zip(rows[start:end], wanted[start:end], strict=True)
            ]
            start, held, held_bytes = end, set(), 0


def _scanned(row: Row, artifacts: dict[str, bytes | None]) -> ScannedEvent:
    # An erasure may have taken an artifact since the row was read.
    for now in _rows("id = %s", [row.id]) if None in artifacts.values() else ():
        if now.erased_by:
            return ScannedEvent(now, {})
    return ScannedEvent(row, artifacts)


def unclaimed_artifacts(limit: int) -> list[str]:
    """The addresses of artifacts that are not in the event which is said to have brought them in."""
    place = "instr" if connection.vendor == "sqlite" else "strpos"
    references = (
        f"{place}(payload, '\"artifact:{kind}:' || sha256 || '\"') > 0" for kind in ("text", "json")
    )
    claim = f"SELECT 1 FROM events WHERE id = event_id AND ({' OR '.join(references)})"
    found = sql.fetch(f"SELECT sha256 FROM artifacts WHERE NOT EXISTS ({claim}) ORDER BY 1 LIMIT {limit}")
    return [str(address) for (address,) in found]


def _column(expression: str, addresses: set[str]) -> dict[str, Any]:
    remaining, found = list(addresses), dict[str, Any]()
    for start in range(0, len(remaining), PAGE):
        batch = remaining[start : start + PAGE]
        marks = ",".join(["%s"] * len(batch))
        found.update(
            sql.fetch(f"SELECT sha256, {expression} FROM artifacts WHERE sha256 IN ({marks})", batch)
        )
    return found
