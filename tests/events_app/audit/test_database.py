"""Verifying, attesting and rebuilding a database."""

import threading
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
from django.db import connection

from approvals_app.models import Approval, Vote
from events_app import chain, keys, store
from events_app.audit import scan, shadow_tables, verify_database
from events_app.audit.attestations import BadAttestation
from events_app.common.actors import SYSTEM
from events_app.common.errors import CorrexError
from events_app.models import StoredEvent
from events_app.payloads.chat import MessageAnswered
from events_app.payloads.tools import ToolFailed
from sessions_app.actions.models import Action
from sessions_app.models import Session
from tests.events_app.audit.history import WRITE, abandoned, make_history
from tests.support.homes import tampering
from tests.support.sessions import operator, save_workflow, start

pytestmark = pytest.mark.usefixtures("any_home")


@pytest.fixture
def attested(streams, tmp_path):
    made = streams()
    (tmp_path / "attestation.json").write_text(verify_database.attest())
    return made, tmp_path / "attestation.json"


def change(statement):
    with tampering() as cursor:
        cursor.execute(statement)


def every_row():
    return {table: list(table.objects.order_by("pk").values()) for table in shadow_tables.tables()}


@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        ("""UPDATE events SET payload = '{"text":' WHERE id = 5""", "does not match its hash"),
        ("UPDATE events SET actor_name = 'approver-1' WHERE id = 5", "does not match its hash"),
        ("UPDATE events SET seal = hash WHERE id = 5", "the seal is wrong"),
        ("DELETE FROM events WHERE id = 5", "the event is missing"),
        ("UPDATE artifacts SET content = 'forged' WHERE event_id = 5", "is missing or altered"),
    ],
)
def test_an_altered_event_is_named_and_is_neither_attested_nor_rebuilt(streams, statement, problem):
    stream = streams()[1]
    change(statement)

    report = verify_database.verify()

    assert not report.passed
    assert report.lines[1].startswith(f"Session {stream}, sequence 2: ")
    assert problem in report.lines[1]
    for refusing in (verify_database.attest, verify_database.rebuild):
        with pytest.raises(verify_database.LogFailsItsCheck, match=f"{stream}, sequence 2"):
            refusing()


@pytest.mark.parametrize(("removed_from", "sequence"), [(9, 3), (7, 1)], ids=["newest", "session"])
def test_only_an_attestation_shows_that_the_end_was_removed(attested, removed_from, sequence):
    made, attestation = attested
    change(f"DELETE FROM events WHERE id >= {removed_from}")
    change(f"DELETE FROM artifacts WHERE event_id >= {removed_from}")

    alone, against = verify_database.verify(), verify_database.verify(attestation_paths=[attestation])

    assert alone.passed
    assert "cannot prove that the newest events or sessions were not removed" in str(alone)
    assert not against.passed
    assert f"Session {made[2]}, sequence {sequence}: " in str(against)


def test_a_session_removed_from_the_middle_leaves_a_gap_and_the_attestation_names_it(attested):
    made, attestation = attested
    change("DELETE FROM events WHERE id BETWEEN 4 AND 6")

    assert "No event has an id from 4 to 6" in str(verify_database.verify())
    named = f"Session {made[1]}, sequence 1: the whole session is missing"
    assert named in str(verify_database.verify(attestation_paths=[attestation]))


def test_an_attestation_catches_a_rewrite_by_the_holder_of_the_key(attested):
    made, attestation = attested
    _, before, last = store.load(made[0])
    forged = last.row._replace(payload='{"text":"forged"}')
    new_hash = chain.hash_of(forged, before.row.hash)
    with tampering():
        StoredEvent.objects.filter(id=3).update(
            payload=forged.payload, hash=new_hash, seal=keys.seal(new_hash)
        )

    assert verify_database.verify().passed
    report = verify_database.verify(attestation_paths=[attestation])
    assert f"Session {made[0]}, sequence 3: this is not the attested hash" in str(report)


def test_an_attestation_still_holds_after_more_events_but_not_under_another_key(attested, streams):
    _, attestation = attested
    streams()

    report = verify_database.verify(attestation_paths=[attestation])

    assert report.passed
    assert "cannot vouch for 9 later events" in str(report)
    with pytest.raises(BadAttestation, match="forged, or from another installation"):
        verify_database.verify(attestation_paths=[attestation], pinned_key="0" * 64)


def test_a_row_planted_below_the_first_id_is_found(streams):
    streams()
    planted = StoredEvent.objects.get(id=1)
    planted.id, planted.session_id = -4, uuid4()
    planted.save(force_insert=True)

    assert f"Session {planted.session_id}, sequence 1" in str(verify_database.verify())


def test_a_row_of_the_wrong_shape_is_named(streams):
    stream = streams()[0]
    change(f"UPDATE events SET {'at' if connection.vendor == 'sqlite' else 'type'} = 'never' WHERE id = 2")

    with pytest.raises(CorrexError, match=rf"(?s){stream}.*sequence 2"):
        verify_database.attest()


def test_rebuilding_gives_identical_rows_and_repairs_those_that_verifying_reports(any_home):
    """The history holds an event of an unknown type."""
    history = make_history(any_home)
    rows = every_row()
    assert "1 event of a type that this release does not know" in str(verify_database.verify())
    assert verify_database.rebuild() == (store.last_id(), 0)

    Session.objects.filter(id=history.rejected.id).update(status="completed")
    Vote.objects.filter(actor_name="approver-2").delete()
    invented = Action.objects.first()
    invented.event_id = 10**6
    invented.save()
    report = str(verify_database.verify())

    assert f"row {history.rejected.id} has status 'completed' where the log gives 'failed'" in report
    assert "The projection votes disagrees" in report
    assert f"row 1000000 of session {invented.session_id} comes from no event" in report
    assert verify_database.rebuild()[1] == 3
    assert every_row() == rows

    with connection.cursor() as cursor:
        for table in shadow_tables.tables():
            cursor.execute(f"DELETE FROM {table._meta.db_table}")
    verify_database.rebuild()
    assert every_row() == rows
    assert verify_database.verify().passed
    assert history.waiting.decide().run().row.status == "completed"


def test_a_call_whose_session_is_cancelled_under_it_is_unknown_until_its_result_comes(any_home):
    save_workflow(any_home, WRITE, id="report")
    session = abandoned().cancel()
    action = Action.objects.get()
    assert action.outcome == "unknown"

    killed = ToolFailed(call_id=action.call_id, tool=action.tool, reason="cancelled", message="", late=True)
    store.append(session.id, [killed], actor=SYSTEM, after=None)

    assert Action.objects.get().outcome == "failed"
    assert verify_database.verify().passed


def test_a_rebuild_that_meets_altered_history_changes_nothing(any_home):
    save_workflow(any_home, WRITE)
    start().run().decide("reject").run()
    rows = every_row()
    change("UPDATE events SET payload = replace(payload, 'rejected', 'approved')")

    with pytest.raises(verify_database.LogFailsItsCheck):
        verify_database.rebuild()

    assert every_row() == rows
    assert Approval.objects.get().status == "rejected"


def test_writers_go_on_while_the_log_is_verified_and_rebuilt_and_their_log_passes(any_home, tmp_path):
    save_workflow(any_home, WRITE)
    operator()
    done, attestation = threading.Event(), tmp_path / "attestation.json"

    def write_one():
        try:
            start().cancel()
        finally:
            connection.close()

    def keep_writing():
        while not done.wait(0.01):
            write_one()

    with ThreadPoolExecutor(4) as pool:
        write_one()
        writers = [pool.submit(keep_writing) for _ in range(3)]
        try:
            attestation.write_text(verify_database.attest())
            assert verify_database.rebuild()[1] == 0
            # A whole write at each report of progress, also in the last phase, under the snapshot.
            report = verify_database.verify(
                attestation_paths=[attestation], progress=lambda *_: pool.submit(write_one).result(timeout=25)
            )
        finally:
            done.set()
        [writer.result() for writer in writers]

    assert report.passed, report
    assert verify_database.verify().passed


def test_a_batch_holds_a_bounded_amount_of_artifacts():
    large = [MessageAnswered(text=str(number) * (scan.BATCH_BYTES // 2)) for number in range(5)]
    store.append(uuid4(), large, actor=SYSTEM, after=0)

    assert [len(batch) for batch in scan.walk_log(until=5)] == [2, 2, 1]
