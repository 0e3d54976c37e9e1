"""The log as JSON Lines, which can be verified, or as CSV, which a spreadsheet can open."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from uuid import UUID

from events_app import canonical, encoding, store
from events_app.audit import scan
from events_app.audit.progress import Progress, unwatched
from events_app.audit.scan import ScannedEvent
from events_app.chain import Row
from events_app.common.errors import Conflict, NotFound
from events_app.envelope import SYSTEM_STREAM
from events_app.models import StoredEvent
from events_app.payloads import PAYLOAD_TYPES
from events_app.payloads.erasure import ContentErased
from events_app.payloads.outlines import ERASED

FORMAT = "correx.export"
CSV_COLUMNS = (
    *("id", "session_id", "sequence", "type", "at", "actor_kind", "actor_id", "actor_name"),
    *("causation_id", "correlation_id", "known", "hash", "payload"),
)
# Spreadsheets hold 32,767 characters in a cell, and spill the rest into new cells.
LONGEST_CELL = 16_000
# Past this many the export forgets which artifacts it wrote, and may write one again.
ARTIFACTS_REMEMBERED = 100_000

_dumps = json.JSONEncoder(separators=(",", ":")).encode
_FORMULA = r"""[\s"\x00-\x1f\ufeff]{0,64}[=+\-@\uff1d\uff0b\uff0d\uff20]"""
# Where the list separator is a semicolon, a spreadsheet starts a cell there, and at a line break, in
# spite of the quotes.
_FORMULA_START = re.compile(rf"(?:^|(?<=[;\t\r\n]))(?={_FORMULA}|[\s\"]{{64}})|^(?=[\t\r\n])")
_SEMICOLON_BEFORE_FORMULA = re.compile(f";(?={_FORMULA})")

_descendants: Callable[[UUID], Iterable[UUID]] = lambda stream_id: ()  # noqa: E731


def use_descendants(source: Callable[[UUID], Iterable[UUID]]) -> None:
    """Name what lists a session's descendants, since the log itself knows only streams."""
    global _descendants
    _descendants = source


def with_descendants(streams: Iterable[UUID]) -> list[UUID]:
    return list(
        dict.fromkeys(each for stream_id in streams for each in (stream_id, *_descendants(stream_id)))
    )


def export(
    file_format: str, *, sessions: Sequence[UUID] | None = None, progress: Progress = unwatched
) -> Iterator[bytes]:
    """The whole log as it is now, or the given streams, in pieces of bounded size."""
    for session_id in sessions or ():
        if not scan.last_sequence(session_id):
            raise NotFound(f"There is no session {session_id}.")
    batches = _batches(sessions, progress)
    return _as_csv(batches) if file_format == "csv" else _as_jsonl(batches, sessions)


def inert(cell: str) -> str:
    """A cell that no spreadsheet reads as a formula."""
    if len(cell) > LONGEST_CELL:
        cell = f"{cell[:LONGEST_CELL]}... [cut; the JSONL export has all of it]"
    return _FORMULA_START.sub("'", cell)


def _batches(sessions: Sequence[UUID] | None, progress: Progress) -> Iterator[list[ScannedEvent]]:
    if sessions is None:
        last_id = store.last_id()
        for batch in scan.walk_log(until=last_id):
            yield batch
            progress(batch[-1].row.id, last_id)
        return
    for session_id in sessions:
        last_sequence = scan.last_sequence(session_id)
        for batch in scan.walk_session(session_id):
            yield batch
            progress(batch[-1].row.sequence, last_sequence)


def _as_jsonl(batches: Iterable[list[ScannedEvent]], sessions: Sequence[UUID] | None) -> Iterator[bytes]:
    scope = None if sessions is None else [str(session_id) for session_id in sessions]
    # A verifier of the first version can still check any export that holds no blank.
    version = 2 if _has_blanks(sessions) else 1
    yield _line({"record": "header", "format": FORMAT, "version": version, "sessions": scope})
    written = set[str]()
    for batch in batches:
        lines = []
        if len(written) > ARTIFACTS_REMEMBERED:
            written.clear()
        for entry in batch:
            if entry.row.erased_by and version == 1:
                raise Conflict("Content was erased while this export was being written. Export again.")
            for address, content in entry.artifacts.items():
                if content is not None and address not in written:
                    written.add(address)
                    text = content.decode(errors="replace")
                    lines.append(_line({"record": "artifact", "sha256": address, "text": text}))
            lines.append(_line(_event_record(entry.row)))
        yield b"".join(lines)
    yield _line({"record": "end"})


def _has_blanks(sessions: Sequence[UUID] | None) -> bool:
    erasures = StoredEvent.objects.filter(type=ContentErased.type_name)
    if sessions is None:
        return erasures.exists()
    return any(
        erasures.filter(session_id=each, sequence=scan.last_sequence(each)).exists() for each in sessions
    ) or (SYSTEM_STREAM in sessions and erasures.filter(session_id=SYSTEM_STREAM).exists())


def _line(record: dict[str, Any]) -> bytes:
    return f"{_dumps(record)}\n".encode()


def _event_record(row: Row) -> dict[str, Any]:
    # The seal stays behind: only the key's holder could check it, so it would be an unverified field.
    content = {"payload": row.payload, "salt": row.salt.hex()}
    return {
        "record": "event",
        "id": row.id,
        "session_id": str(row.session_id),
        "sequence": row.sequence,
        "type": row.type,
        "at": canonical.timestamp(row.at),
        "actor": {"kind": row.actor_kind, "id": row.actor_id, "name": row.actor_name},
        "causation_id": row.causation_id,
        "correlation_id": str(row.correlation_id),
        **({"payload_digest": row.payload_digest} if row.erased_by else content),
        "hash": row.hash.hex(),
        "known": row.type in PAYLOAD_TYPES,
    }


def _as_csv(batches: Iterable[list[ScannedEvent]]) -> Iterator[bytes]:
    yield csv_lines([CSV_COLUMNS])
    for batch in batches:
        yield csv_lines(_cells(entry) for entry in batch)


def csv_lines(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")


def _cells(entry: ScannedEvent) -> list[object]:
    row = entry.row
    return [
        *(row.id, row.session_id, row.sequence, inert(row.type), canonical.timestamp(row.at)),
        *(inert(row.actor_kind), inert(row.actor_id), inert(row.actor_name)),
        *(row.causation_id, row.correlation_id, "yes" if row.type in PAYLOAD_TYPES else "no", row.hash.hex()),
        inert(_payload_cell(entry)),
    ]


def _payload_cell(entry: ScannedEvent) -> str:
    if entry.row.erased_by:
        return ERASED
    present = {address: content for address, content in entry.artifacts.items() if content is not None}
    try:
        data = encoding.decode(entry.row.payload, present)
    except (ValueError, RecursionError):
        return entry.row.payload
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    # Escaped as JSON allows, so that making the cell inert does not change what it says.
    return _SEMICOLON_BEFORE_FORMULA.sub(r"\\u003b", text)
