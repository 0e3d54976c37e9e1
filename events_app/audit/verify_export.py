"""Verifying an export. It touches no database, no data folder and no key."""

import hashlib
import os
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, BinaryIO, Literal
from uuid import UUID

from pydantic import Field

from events_app.audit import attestations
from events_app.audit.progress import Progress, unwatched
from events_app.audit.records import Count, Hex32, Record, TimeText, UuidText, parse_object, shaped
from events_app.audit.reports import Report, report
from events_app.audit.rules import Checker
from events_app.audit.scan import references_of
from events_app.chain import Row
from events_app.common.errors import BadInput

LONGEST_LINE = 64 * 2**20


class BadExport(BadInput):
    code = "bad_export"


class _Header(Record):
    record: Literal["header"]
    format: Literal["correx.export"]
    version: Literal[1]
    sessions: Annotated[list[UuidText], Field(min_length=1)] | None


class _Artifact(Record):
    record: Literal["artifact"]
    sha256: Hex32
    text: str


class _Actor(Record):
    kind: str
    id: str
    name: str


class _Event(Record):
    record: Literal["event"]
    id: Count
    session_id: UuidText
    sequence: Count
    type: str
    at: TimeText
    actor: _Actor
    causation_id: Count | None
    correlation_id: UuidText
    payload: str
    salt: Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
    hash: Hex32
    known: bool

    def as_row(self) -> Row:
        return Row(
            *(self.id, UUID(self.session_id), self.sequence, self.type, datetime.fromisoformat(self.at)),
            *(self.actor.kind, self.actor.id, self.actor.name, self.causation_id, UUID(self.correlation_id)),
            *(self.payload, bytes.fromhex(self.salt), bytes.fromhex(self.hash)),
        )


def verify_export(
    path: Path,
    *,
    attestation_path: Path | None = None,
    public_key: str | None = None,
    may_be_partial: bool = False,
    progress: Progress = unwatched,
) -> Report:
    attestation = attestations.read(attestation_path, public_key=public_key) if attestation_path else None
    try:
        with path.open("rb") as file:
            lines = _lines(file, path, progress)
            checker = Checker(attestation, _scope(path, next(lines, (0, b""))[1]))
            _check_records(checker, lines)
    except OSError as error:
        raise BadExport(f"Cannot read {path}: {error.strerror}.") from error
    checker.finish()
    # Nothing vouches for the header, so whoever removes a session can also call the rest a selection.
    if public_key and checker.sessions is not None and not may_be_partial:
        checker.problems.add("The export holds only chosen sessions. If you asked for that, pass --partial.")
    return report(
        checker, checked="hashes and artifacts", has_key=False, is_key_pinned=public_key is not None
    )


def _lines(file: BinaryIO, path: Path, progress: Progress) -> Iterator[tuple[int, bytes]]:
    size, done = os.fstat(file.fileno()).st_size, 0
    for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE + 1), b""), start=1):
        if len(line) > LONGEST_LINE:
            raise BadExport(f"Line {number} of {path} is longer than {LONGEST_LINE // 2**20} MiB.")
        done += len(line)
        if number % 1000 == 0:
            progress(done, size)
        if not line.isspace():
            yield number, line


def _scope(path: Path, first_line: bytes) -> frozenset[UUID] | None:
    try:
        header = shaped(_Header, parse_object(first_line))
    except ValueError as error:
        raise BadExport(f"{path} does not start with the header of a JSONL export: {error}.") from None
    return None if header.sessions is None else frozenset(map(UUID, header.sessions))


def _check_records(checker: Checker, lines: Iterator[tuple[int, bytes]]) -> None:
    intact, has_ended = set[bytes](), False
    # Only an event that refers to an artifact vouches for it.
    unclaimed = set[bytes]()
    for number, line in lines:
        members: dict[str, Any] = {}
        try:
            members = parse_object(line)
            if has_ended:
                raise ValueError("it follows the end of the export")
            if members == {"record": "end"}:
                has_ended = True
            elif members.get("record") == "artifact":
                if (address := _address(shaped(_Artifact, members))) not in intact:
                    intact.add(address)
                    unclaimed.add(address)
            else:
                row = shaped(_Event, members).as_row()
                wanted = [bytes.fromhex(reference) for reference in references_of(row)]
                unclaimed.difference_update(wanted)
                checker.take(row, faulty_artifacts=[each.hex() for each in wanted if each not in intact])
        except ValueError as error:
            _report_line(checker, members, f"{number} is not valid: {error}")
    if not has_ended:
        checker.problems.add("The export has no end line: the file is cut short.")
    for address in sorted(unclaimed):
        checker.problems.add(f"No event refers to artifact {address.hex()}, so nothing vouches for it.")


def _address(artifact: _Artifact) -> bytes:
    address = hashlib.sha256(artifact.text.encode()).digest()
    if address.hex() != artifact.sha256:
        raise ValueError(f"artifact {artifact.sha256} does not match its address")
    return address


def _report_line(checker: Checker, members: dict[str, Any], what: str) -> None:
    try:
        checker.problems.at(UUID(str(members["session_id"])), int(members["sequence"]), f"line {what}")
    except (KeyError, TypeError, ValueError, OverflowError):
        checker.problems.add(f"Line {what}.")
