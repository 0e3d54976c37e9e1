import os
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple
from uuid import UUID

from events_app import chain, keys, projections
from events_app.chain import Row
from events_app.common.actors import Actor
from events_app.common.errors import Conflict
from events_app.common.masking import column_text
from events_app.encoding import Encoded, encode
from events_app.envelope import Event
from events_app.payloads import Payload
from events_app.store import listeners, sql
from events_app.store.reading import Erased, ends_stream
from events_app.store.transactions import writing

_HEAD = """
    SELECT * FROM (
        SELECT session_id, sequence, hash, correlation_id, type
        FROM events WHERE session_id = %s ORDER BY sequence DESC LIMIT 1
    ) AS head
"""
_LAST_ID_AND_HEADS = """
    SELECT * FROM (SELECT COALESCE(MAX(id), 0) FROM events) AS log LEFT JOIN ({}) AS heads ON 1 = 1
"""


class SequenceTaken(Conflict):
    code = "sequence_taken"

    def __init__(self, session_id: UUID) -> None:
        super().__init__(f"Session {session_id} changed in the meantime.")


class Append(NamedTuple):
    """What to add to one stream. See `append`."""

    session_id: UUID
    payloads: Sequence[Encoded]
    actor: Actor
    after: int | None
    caused_by: int | None = None
    correlation_id: UUID | None = None


class _Head(NamedTuple):
    sequence: int = 0
    hash: bytes | None = None
    correlation_id: UUID | None = None


def append(
    session_id: UUID,
    payloads: Sequence[Payload | Encoded],
    *,
    actor: Actor,
    after: int | None,
    caused_by: int | None = None,
    correlation_id: UUID | None = None,
) -> list[Event]:
    """Append to one stream, all or nothing, and update the projections in the same transaction.

    `after` is the last sequence that the caller saw (0 for a new stream), or None if what it appends does
    not depend on the stream. `caused_by` is the cause of the first event; each causes the next.
    `correlation_id` names the root session of a new stream.
    """
    encoded = [payload if isinstance(payload, Encoded) else encode(payload) for payload in payloads]
    return append_all([Append(session_id, encoded, actor, after, caused_by, correlation_id)])[0]


def append_all(appends: Sequence[Append]) -> list[list[Event]]:
    """Make several appends in order, sharing the statements that read heads and insert events."""
    with writing(reads_first=True) as appended:
        last_id, heads = _heads([each.session_id for each in appends])
        results, written = [], list[Event]()
        for each in appends:
            events = _sealed(each, heads.get(each.session_id, _Head()), last_id + len(written))
            if events:
                last = events[-1].row
                heads[each.session_id] = _Head(last.sequence, last.hash, last.correlation_id)
            results.append(events)
            written += events
        _insert(written)
        appended.extend(written)
        for events in results:
            projections.project(events)
            listeners.before_commit(events)
    return results


def _heads(session_ids: list[UUID]) -> tuple[int, dict[UUID, _Head]]:
    """The log's highest id, and the head of each stream that exists."""
    heads = {}
    for batch in sql.batches(session_ids):
        rows = sql.prepared(_LAST_ID_AND_HEADS.format("UNION ALL".join([_HEAD] * len(batch))), batch)
        for _, session_id, sequence, head_hash, root, last_type in rows:
            if session_id:
                if ends_stream(last_type, sql.as_uuid(session_id)):
                    # A late result would bring content back.
                    raise Erased(sql.as_uuid(session_id))
                heads[sql.as_uuid(session_id)] = _Head(sequence, head_hash, sql.as_uuid(root))
    return rows[0][0], heads


def _sealed(wanted: Append, head: _Head, last_id: int) -> list[Event]:
    if wanted.after is not None and wanted.after != head.sequence:
        raise SequenceTaken(wanted.session_id)
    at, key_id, actor = datetime.now(UTC), keys.key_id(), wanted.actor
    root = head.correlation_id or wanted.correlation_id or wanted.session_id
    previous, caused_by = head.hash, wanted.caused_by
    events = []
    for offset, item in enumerate(wanted.payloads, start=1):
        unsealed = Row(
            id=last_id + offset,
            session_id=wanted.session_id,
            sequence=head.sequence + offset,
            type=item.payload.type_name,
            at=at,
            actor_kind=actor.kind,
            actor_id=column_text(actor.id),
            actor_name=column_text(actor.name),
            causation_id=caused_by,
            correlation_id=root,
            payload=item.text,
            salt=os.urandom(chain.SALT_BYTES),
        )
        previous = chain.hash_of(unsealed, previous)
        row = unsealed._replace(hash=previous, seal=keys.seal(previous), key_id=key_id)
        events.append(Event(row, item.artifacts, written=item.payload))
        caused_by = row.id
    return events


def _insert(events: list[Event]) -> None:
    artifacts = [
        (address, len(content), event.id, content)
        for event in events
        for address, content in event.artifacts.items()
    ]
    sql.insert(
        "artifacts", ("sha256", "size", "event_id", "content"), artifacts, otherwise="ON CONFLICT DO NOTHING"
    )
    sql.insert("events", Row._fields, [event.row for event in events])
