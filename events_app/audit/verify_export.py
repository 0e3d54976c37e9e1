"""Verifying an export. It touches no database, no data folder and no key."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, BinaryIO, Literal
from uuid import UUID

from pydantic import Field

from events_app import chain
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
    version: Literal[1, 2]
    sessions: Annotated[list[UuidText], Field(min_length=1)] | None


class _Artifact(Record):
    record: Literal["artifact"]
    sha256: Hex32
    text: str


class _Actor(Record):
    kind: str
    id: str
    name: str


class _Envelope(Record):
    record: Literal["event"]
    id: Count
    session_id: UuidText
    sequence: Count
    type: str
    at: TimeText
    actor: _Actor
    causation_id: Count | None
    correlation_id: UuidText
    hash: Hex32
    known: bool

    def row_with(self, payload: str, salt: bytes) -> Row:
        return Row(
            *(self.id, UUID(self.session_id), self.sequence, self.type, datetime.fromisoformat(self.at)),
            *(self.actor.kind, self.actor.id, self.actor.name, self.causation_id, UUID(self.correlation_id)),
            *(payload, salt, bytes.fromhex(self.hash)),
        )


class _Event(_Envelope):
    payload: str
    salt: Annotated[str, Field(pattern="^[0-9a-f]{32}$")]


class _Blank(_Envelope):
    payload_digest: Hex32


def verify_export(
    path: Path,
    *,
    attestation_paths: Sequence[Path] = (),
    public_key: str | None = None,
    may_be_partial: bool = False,
    progress: Progress = unwatched,
) -> Report:
    signed = [attestations.read(each, public_key=public_key) for each in attestation_paths]
    # Otherwise a forger could have a key of their own vouch for their blanks, beside the auditor's copy.
    if len({attestation.public_key for attestation in signed}) > 1:
        raise attestations.BadAttestation(
            "The attestations are signed by different keys: one is forged, or from another installation."
        )
    try:
        with path.open("rb") as file:
            lines = _lines(file, path, progress)
            header = _header(path, next(lines, (0, b""))[1])
            checker = Checker(signed, frozenset(map(UUID, header.sessions)) if header.sessions else None)
            _check_records(checker, lines, may_hold_blanks=header.version > 1)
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


def _header(path: Path, first_line: bytes) -> _Header:
    try:
        return shaped(_Header, parse_object(first_line))
    except ValueError as error:
        raise BadExport(f"{path} does not start with the header of a JSONL export: {error}.") from None


def _check_records(checker: Checker, lines: Iterator[tuple[int, bytes]], *, may_hold_blanks: bool) -> None:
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
                row = _row(members, may_be_blank=may_hold_blanks)
                wanted = [bytes.fromhex(reference) for reference in references_of(row)]
                unclaimed.difference_update(wanted)
                checker.take(row, faulty_artifacts=[each.hex() for each in wanted if each not in intact])
        except ValueError as error:
            _report_line(checker, members, f"{number} is not valid: {error}")
    if not has_ended:
        checker.problems.add("The export has no end line: the file is cut short.")
    for address in sorted(unclaimed):
        checker.problems.add(f"No event refers to artifact {address.hex()}, so nothing vouches for it.")


def _row(members: dict[str, Any], *, may_be_blank: bool) -> Row:
    if may_be_blank and "payload_digest" in members:
        blank = shaped(_Blank, members)
        # An export does not say which erasure event a blank points to: the verifier finds that out.
        return blank.row_with(chain.blank(blank.payload_digest, 0), b"")
    event = shaped(_Event, members)
    return event.row_with(event.payload, bytes.fromhex(event.salt))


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
