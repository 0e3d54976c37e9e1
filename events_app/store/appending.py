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
from events_app.store import heads, listeners, sql
from events_app.store.transactions import writing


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
    with writing(reads_first=True) as appended, heads.of([each.session_id for each in appends]) as end:
        at = datetime.now(UTC)
        results = [_sealed(each, end, at) for each in appends]
        written = [event for events in results for event in events]
        _insert(written)
        appended.extend(written)
        for events in results:
            projections.project(events)
            listeners.before_commit(events)
    return results


def _sealed(wanted: Append, end: heads.End, at: datetime) -> list[Event]:
    stream_id, head = wanted.session_id, end.head_of(wanted.session_id)
    if wanted.after is not None and wanted.after != head.sequence:
        raise SequenceTaken(stream_id)
    actor = wanted.actor.kind, column_text(wanted.actor.id), column_text(wanted.actor.name)
    root = head.correlation_id or wanted.correlation_id or stream_id
    previous, cause, key_id = head.hash, wanted.caused_by, keys.key_id()
    salts, events = os.urandom(chain.SALT_BYTES * len(wanted.payloads)), []
    for count, item in enumerate(wanted.payloads, start=1):
        place = end.id + count, stream_id, head.sequence + count
        salt = salts[(count - 1) * chain.SALT_BYTES : count * chain.SALT_BYTES]
        covered = (*place, item.payload.type_name, at, *actor, cause, root, item.text, salt)
        previous = chain.hash_of(Row(*covered), previous)
        row = Row(*covered, previous, keys.seal(previous), key_id)
        events.append(Event(row, item.artifacts, written=item.payload))
        cause = row.id
    if events:
        end.move_to(events[-1].row)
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
