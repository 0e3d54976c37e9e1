"""The rules that a log must pass, the same for a database and for an export."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from uuid import UUID

from events_app import chain
from events_app.audit.attestations import Attestation, Head, Heads
from events_app.audit.blanks import Blanks
from events_app.chain import Row
from events_app.payloads import PAYLOAD_TYPES

PROBLEMS_LISTED = 25

_NO_HEAD = Head(0, b"")


@dataclass
class Problems:
    """The first few of each kind, and a count of all. Those that name a session come first."""

    placed: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    count: int = 0

    def at(self, session_id: UUID, sequence: int, what: str) -> None:
        self._keep(self.placed, f"Session {session_id}, sequence {sequence}: {what}.")

    def add(self, sentence: str) -> None:
        self._keep(self.others, sentence)

    def lines(self) -> list[str]:
        listed = self.placed + self.others
        unlisted = self.count - len(listed)
        return [*listed, f"And {unlisted:,} more."] if unlisted else listed

    def _keep(self, kind: list[str], sentence: str) -> None:
        self.count += 1
        if len(kind) < PROBLEMS_LISTED:
            kind.append(sentence)


@dataclass
class Checker:
    """Takes the whole log in `id` order or, if `sessions` is given, each of those streams in its order."""

    attestations: Sequence[Attestation] = ()
    sessions: frozenset[UUID] | None = None
    problems: Problems = field(default_factory=Problems)
    heads: Heads = field(default_factory=dict)
    events: int = 0
    last_id: int = 0
    unknown_events: int = 0
    unattested_events: int = 0
    blanks: Blanks = field(default_factory=Blanks)

    def take(self, row: Row, *, faulty_artifacts: Iterable[str] = ()) -> bool:
        """Whether the event passed."""
        problems_before = self.problems.count
        self.events += 1
        self.unknown_events += row.type not in PAYLOAD_TYPES
        self._check_place_in_log(row)
        self._check_chain(row)
        for address in faulty_artifacts:
            self.fault(row, f"its artifact {address} is missing or altered")
        # A list, so that the event is held against every one of them.
        vouching = [each for each in self.attestations if self._check_attested(row, each)]
        is_unattested = bool(self.attestations) and not vouching
        self.unattested_events += is_unattested
        if fault := self.blanks.take(row, is_unattested=is_unattested):
            self.fault(row, fault)
        return self.problems.count == problems_before

    def fault(self, row: Row, what: str) -> None:
        self.problems.at(row.session_id, row.sequence, f"{what} (event {row.id})")

    def finish(self) -> None:
        """Report what should have come, and never did."""
        for stream_id, sequence in self.blanks.unexplained():
            self.problems.at(stream_id, sequence, "the event is blank, but no erasure event names it")
        attested: Heads = {}
        for attestation in self.attestations:
            attested |= {
                key: head for key, head in attestation.heads.items() if head > attested.get(key, _NO_HEAD)
            }
        expected: Iterable[bytes] = (
            attested if self.sessions is None else sorted(session.bytes for session in self.sessions)
        )
        for key in expected:
            reached = self.heads.get(key, _NO_HEAD).sequence
            if key in attested and reached < attested[key].sequence:
                what = "the newest events are" if reached else "the whole session is"
                attested_to = f"the attestation has it up to sequence {attested[key].sequence}"
                self.problems.at(UUID(bytes=key), reached + 1, f"{what} missing; {attested_to}")
            elif key not in attested and not reached:
                self.problems.at(UUID(bytes=key), 1, "the whole session is missing")

    def _check_place_in_log(self, row: Row) -> None:
        if self.sessions is not None:
            if row.session_id not in self.sessions:
                self.fault(row, "it is not in a session that the export says it holds")
        elif row.id <= self.last_id:
            self.fault(row, "it is repeated or out of order")
        elif row.id > self.last_id + 1:
            self.problems.add(
                f"No event has an id from {self.last_id + 1} to {row.id - 1}; "
                f"the log goes on at session {row.session_id}, sequence {row.sequence}."
            )
        self.last_id = max(self.last_id, row.id)

    def _check_chain(self, row: Row) -> None:
        key = row.session_id.bytes
        head = self.heads.get(key, _NO_HEAD)
        if row.sequence <= head.sequence:
            self.fault(row, "the sequence is repeated or out of order")
            return
        if row.sequence > head.sequence + 1:
            self.problems.at(row.session_id, head.sequence + 1, "the event is missing")
        elif chain.hash_of(row, head.hash) != row.hash:
            self.fault(row, "the event does not match its hash")
        self.heads[key] = Head(row.sequence, row.hash)

    def _check_attested(self, row: Row, attestation: Attestation) -> bool:
        """Whether the attestation reaches this event."""
        attested = attestation.heads.get(row.session_id.bytes, _NO_HEAD)
        if row.sequence == attested.sequence and row.hash != attested.hash:
            self.fault(row, "this is not the attested hash: the session was rewritten here or earlier")
        elif row.sequence > attested.sequence and row.id <= attestation.last_id:
            self.fault(row, "the attestation covers this id but not this event: it was inserted")
        return row.sequence <= attested.sequence
