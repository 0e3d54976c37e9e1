import os
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple
from uuid import UUID

from events_app import chain, dispatcher, keys, projections
from events_app.actors import Actor
from events_app.chain import Row
from events_app.cleaning import column_text
from events_app.encoding import Encoded, encode
from events_app.envelope import Event
from events_app.errors import Conflict
from events_app.payloads import Payload
from events_app.store import sql
from events_app.store.transactions import writing

_HEAD = """
    SELECT log.last_id, head.sequence, head.hash, head.correlation_id
    FROM (SELECT MAX(id) AS last_id FROM events) AS log
    LEFT JOIN (
        SELECT sequence, hash, correlation_id FROM events WHERE session_id = %s ORDER BY sequence DESC LIMIT 1
    ) AS head ON 1 = 1
"""


class SequenceTaken(Conflict):
    code = "sequence_taken"

    def __init__(self, session_id: UUID) -> None:
        super().__init__(f"Session {session_id} changed in the meantime.")


class _Head(NamedTuple):
    last_id: int
    sequence: int
    hash: bytes | None
    correlation_id: UUID | None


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
    with writing() as appended:
        head = _head(session_id)
        if after is not None and after != head.sequence:
            raise SequenceTaken(session_id)
        at = datetime.now(UTC)
        root = head.correlation_id or correlation_id or session_id
        previous = head.hash
        events = []
        for offset, item in enumerate(encoded, start=1):
            unsealed = Row(
                id=head.last_id + offset,
                session_id=session_id,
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
            row = unsealed._replace(hash=previous, seal=keys.seal(previous), key_id=keys.key_id())
            events.append(Event(row, item.artifacts, written=item.payload))
            caused_by = row.id
        _insert(events)
        appended.extend(events)
        projections.project(events)
        dispatcher.before_commit(events)
    return events


def _head(session_id: UUID) -> _Head:
    [(last_id, sequence, head_hash, root)] = sql.prepared(_HEAD, [session_id])
    return _Head(last_id or 0, sequence or 0, head_hash, root and sql.as_uuid(root))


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
