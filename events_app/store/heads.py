"""Where the log ends, and each stream in it, which an append must know. Call these under the log's lock.

A process remembers the heads that it wrote, and trusts them only while the log's last event is its own.
Another writer, a rollback and a restore all leave a different last event, and the heads are then read again.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple, TypeVar
from uuid import UUID

from events_app.chain import Row
from events_app.envelope import SYSTEM_STREAM
from events_app.store import sql
from events_app.store.reading import Erased, ends_stream

Fact = TypeVar("Fact")

MOST_REMEMBERED = 2048
_LARGEST_READ = 64

_LAST = "SELECT id, hash FROM events ORDER BY id DESC LIMIT 1"
_HEAD = """
    SELECT * FROM (
        SELECT {}, sequence, hash, correlation_id, type
        FROM events WHERE session_id = %s ORDER BY sequence DESC LIMIT 1
    ) AS head
"""


class Head(NamedTuple):
    sequence: int = 0
    hash: bytes | None = None
    correlation_id: UUID | None = None
    type: str = ""


@dataclass
class End:
    """The log's last event, and the heads of some streams as of that event."""

    id: int = 0
    hash: bytes = b""
    heads: dict[UUID, Head] = field(default_factory=dict)
    # Among other writers it is quicker to ask for the heads at once, than first whether any has written.
    was_alone: bool = False

    def head_of(self, stream_id: UUID) -> Head:
        head = self.heads[stream_id]
        if ends_stream(head.type, stream_id):
            # A late result would bring content back.
            raise Erased(stream_id)
        return head

    def move_to(self, row: Row) -> None:
        self.id, self.hash = row.id, row.hash
        self.heads[row.session_id] = Head(row.sequence, row.hash, row.correlation_id, row.type)


class _Appending(threading.local):
    # The system stream's head, during an append that leaves that stream alone.
    system: Head | None = None


_appending = _Appending()
# At most one, which an append takes out. One that fails does not put it back.
_remembered: list[End] = []


@contextmanager
def of(stream_ids: Sequence[UUID]) -> Iterator[End]:
    """The log's end, with the heads of these streams. The caller moves it as it appends."""
    end, outer = _remembered.pop() if _remembered else End(), _appending.system
    wanted = [SYSTEM_STREAM, *stream_ids]
    if not end.was_alone or len(end.heads) > MOST_REMEMBERED:
        end.heads.clear()
    unknown = [stream_id for stream_id in wanted if stream_id not in end.heads]
    last, found = _read(unknown)
    end.was_alone = last == (end.id, end.hash)
    if not end.was_alone and end.heads:
        end.heads = _read([stream_id for stream_id in wanted if stream_id not in found])[1]
    end.id, end.hash = last
    end.heads |= found
    _appending.system = None if SYSTEM_STREAM in stream_ids else end.heads[SYSTEM_STREAM]
    try:
        yield end
    finally:
        _appending.system = outer
    _remembered[:] = [end]


def until_system_changes(read: Callable[[], Fact]) -> Callable[[], Fact]:
    """For a reading that only the system stream's events change. An append then makes it without a query."""
    known: list[tuple[tuple[Head, int], Fact]] = []

    def fact() -> Fact:
        if (head := _appending.system) is None:
            return read()
        # It is read again each second all the same, because `rebuild` corrects a table with no event.
        now = head, int(time.monotonic())
        for as_of, value in known:
            if as_of == now:
                return value
        known[:] = [(now, value := read())]
        return value

    return fact


def _read(stream_ids: Sequence[UUID]) -> tuple[tuple[int, bytes], dict[UUID, Head]]:
    found = dict.fromkeys(stream_ids, Head())
    rows = [] if stream_ids else sql.prepared(_LAST)
    for start in range(0, len(stream_ids), _LARGEST_READ):
        batch = list(stream_ids[start : start + _LARGEST_READ])
        # Padded to a power of two, because each length is another statement to prepare.
        batch += batch[:1] * ((1 << (len(batch) - 1).bit_length()) - len(batch))
        rows = sql.prepared(_last_and_heads(len(batch)), batch)
        for _, _, position, sequence, head_hash, root, last_type in rows:
            if position is not None:
                found[batch[position]] = Head(sequence, head_hash, sql.as_uuid(root), last_type)
    return rows[0][:2] if rows else (0, b""), found


@cache
def _last_and_heads(count: int) -> str:
    heads = "UNION ALL".join(map(_HEAD.format, range(count)))
    return f"SELECT * FROM ({_LAST}) AS log LEFT JOIN ({heads}) AS heads ON 1 = 1"
