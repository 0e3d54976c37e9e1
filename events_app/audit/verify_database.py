"""Verifying, attesting and rebuilding a database that may be in use."""

import hashlib
import hmac
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from uuid import UUID

from django.db import DatabaseError
from pydantic import ValidationError

from events_app import keys, store
from events_app.audit import attestations, scan, shadow_tables
from events_app.audit.progress import Progress, unwatched
from events_app.audit.reports import Report, report
from events_app.audit.rules import PROBLEMS_LISTED, Checker
from events_app.audit.scan import ScannedEvent
from events_app.common.errors import Conflict, CorrexError
from events_app.common.values import JsonObject
from events_app.envelope import Event
from events_app.store.reading import outlines_of


class LogFailsItsCheck(Conflict):
    code = "log_tampered"

    def __init__(self, checker: Checker, consequence: str) -> None:
        super().__init__(
            "\n".join([f"The log fails its check, so {consequence}.", *checker.problems.lines()])
        )


class DatabaseUnreadable(CorrexError):
    code = "database_unreadable"
    status = 503


def public_key() -> str:
    return attestations.public_key_of(keys.derive("attestation"))


def attest(progress: Progress = unwatched) -> str:
    """An attestation of the log as it is now. It reads every event: a signature must not bless a forgery."""
    checker = Checker()
    with errors_explained():
        for _ in _checked_tail(checker, progress):
            pass
    checker.finish()
    _refuse_faults(checker, "it was not attested")
    return attestations.sign(
        checker.heads, last_id=checker.last_id, at=datetime.now(UTC), signing_key=keys.derive("attestation")
    )


def verify(
    *, attestation_paths: Sequence[Path] = (), pinned_key: str | None = None, progress: Progress = unwatched
) -> Report:
    expected_key = pinned_key or public_key()
    checker = Checker([attestations.read(path, public_key=expected_key) for path in attestation_paths])
    with errors_explained(), shadow_tables.drafting():
        _draft_tail(checker, progress)
        with shadow_tables.snapshot():
            # What was appended meanwhile, so that the drafts and the real tables stand at the same event.
            _draft_tail(checker, progress)
            if not checker.problems.count:
                for address in scan.unclaimed_artifacts(PROBLEMS_LISTED):
                    checker.problems.add(
                        f"No event refers to artifact {address[:64]!a}, or not the one that its row names."
                    )
                for table in shadow_tables.tables():
                    for difference in shadow_tables.differences(table, limit=PROBLEMS_LISTED):
                        checker.problems.add(f"{difference} `correx rebuild` repairs it.")
    checker.finish()
    return report(
        checker, checked="hashes, seals, artifacts and projections", has_key=True, is_key_pinned=True
    )


def verify_sessions(sessions: Collection[UUID]) -> Report:
    checker = Checker(sessions=frozenset(sessions))
    for session_id in sessions:
        for batch in scan.walk_session(session_id):
            _check_batch(checker, batch)
    checker.finish()
    return report(checker, checked="hashes, seals and artifacts", has_key=True, is_key_pinned=True)


def rebuild(progress: Progress = unwatched) -> tuple[int, int]:
    """Make the projections again from checked events. Gives the events read and the rows corrected."""
    checker = Checker()
    with errors_explained(), shadow_tables.drafting():
        _draft_tail(checker, progress)
        with shadow_tables.snapshot():
            _draft_tail(checker, progress)
            if not checker.problems.count and shadow_tables.are_all_equal():
                return checker.events, 0
        _refuse_faults(checker, "nothing was rebuilt")
        # Writers wait only for this last part.
        with store.writing():
            _draft_tail(checker, progress)
            _refuse_faults(checker, "nothing was rebuilt")
            return checker.events, sum(shadow_tables.adopt(table) for table in shadow_tables.tables())


def _refuse_faults(checker: Checker, consequence: str) -> None:
    if checker.problems.count:
        raise LogFailsItsCheck(checker, consequence)


@contextmanager
def errors_explained() -> Iterator[None]:
    try:
        yield
    except DatabaseError as error:
        raise DatabaseUnreadable(f"Cannot use the database: {' '.join(str(error).split())}") from error


def _checked_tail(checker: Checker, progress: Progress) -> Iterator[list[Event]]:
    """Check the events that `checker` has not seen, and give them for as long as all have passed."""
    last_id = store.last_id()
    # From below zero at first, or a row planted there would be listed but never checked.
    after = checker.last_id if checker.events else -(2**63)
    for batch in scan.walk_log(after=after, until=last_id):
        events = _check_batch(checker, batch)
        if not checker.problems.count:
            yield events
        progress(checker.last_id, last_id)


def _check_batch(checker: Checker, batch: list[ScannedEvent]) -> list[Event]:
    outlines = outlines_of(entry.row for entry in batch)
    return [_check(checker, entry, outlines.get(entry.row.id)) for entry in batch]


def _check(checker: Checker, entry: ScannedEvent, outline: JsonObject | None) -> Event:
    row = entry.row
    intact = {
        address: content
        for address, content in entry.artifacts.items()
        if content is not None and hashlib.sha256(content).hexdigest() == address
    }
    passed = checker.take(row, faulty_artifacts=entry.artifacts.keys() - intact.keys())
    if passed and not (hmac.compare_digest(keys.seal(row.hash), row.seal) and row.key_id == keys.key_id()):
        checker.fault(row, "the seal is wrong")
    elif passed and not row.salt and outline is None:
        checker.fault(row, "it is blank, and does not point to a sound erasure event that names it")
    return Event(row, intact, outline=outline)


def _draft_tail(checker: Checker, progress: Progress) -> None:
    for batches, events in enumerate(_checked_tail(checker, progress)):
        # Each time that the drafts have doubled.
        if batches > 1 and batches.bit_count() == 1:
            shadow_tables.update_statistics()
        with shadow_tables.one_commit():
            for run in shadow_tables.runs(events):
                try:
                    shadow_tables.apply(run)
                except ValidationError:
                    checker.fault(run[0].row, "a newer release wrote this or a following event; use that one")
                    break
                except store.TamperedLog as error:
                    checker.problems.at(error.session_id, error.sequence, error.problem)
                    break
