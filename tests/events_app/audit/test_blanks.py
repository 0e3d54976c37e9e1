"""Blanks in the database and in exports: which pass, and which are forgeries."""

import hashlib
import json
import random
from uuid import uuid4

import pytest
from django.db import DatabaseError, connection

from events_app import chain, store
from events_app.audit import attestations, blanks, export, scan, verify_database
from events_app.audit.verify_export import verify_export
from events_app.common.actors import SYSTEM
from events_app.common.errors import BadInput, Conflict
from events_app.payloads.chat import MessageAnswered
from events_app.payloads.erasure import ContentErased
from tests.events_app.audit import outside_verifier
from tests.sessions_app.erasure.marked import MARK, erase, every_row, exported, noted
from tests.support.browser import aside
from tests.support.homes import tampering


def blanked(record):
    digest = chain.digest_of(bytes.fromhex(record["salt"]), record["payload"])
    return {key: record[key] for key in record.keys() - {"payload", "salt"}} | {"payload_digest": digest}


def test_an_export_with_blanks_needs_an_attestation_from_after_the_erasure(home, tmp_path):
    gone, kept = noted(home, MARK), noted(home, "Kept")
    (old := tmp_path / "old.json").write_text(verify_database.attest())
    erase(gone.id)
    (new := tmp_path / "new.json").write_text(verify_database.attest())
    (file := tmp_path / "log.jsonl").write_bytes(exported())
    key = verify_database.public_key()

    versions = [
        json.loads(exported(sessions=ids).split(b"\n")[0])["version"] for ids in (None, [gone.id], [kept.id])
    ]
    assert versions == [2, 2, 1]
    for check in (verify_database.verify, lambda **given: verify_export(file, **given)):
        assert [check(attestation_paths=paths).passed for paths in ([], [old], [new], [old, new])] == [
            *(True, False, True, True)
        ]
        assert "from after the erasure" in str(check(attestation_paths=[old]))
        assert "Erased: the content of 4 events in 1 stream (4 by admin-1)." in check().lines
    assert outside_verifier.verify(file, old, key, new) == store.last_id()


def test_a_blank_forged_in_an_export_fails(home, tmp_path):
    session = noted(home, MARK)
    (attestation := tmp_path / "attestation.json").write_text(verify_database.attest())
    header, *records, end = map(json.loads, exported().splitlines())
    *rest, last = [blanked(each) if each.get("session_id") == str(session.id) else each for each in records]

    def erasure(sequences):
        payload = json.dumps({"reason": "Mine", "sequences": sequences})
        made = records[-1] | {
            "id": last["id"] + 1,
            "sequence": 5,
            "type": "content.erased",
            "payload": payload,
        }
        return made | {"hash": hashlib.sha256(outside_verifier.hashed_text(made, last["hash"])).hexdigest()}

    def check(*more, version=2, paths=()):
        lines = [header | {"version": version}, *rest, last, *more, end]
        (file := tmp_path / "log.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
        return verify_export(file, attestation_paths=paths)

    assert "sequence 1: the event is blank, but no erasure event names it" in str(check())
    assert "sequence 3: the event is blank" in str(check(erasure([[1, 2], [4, 9]])))
    assert not check(erasure("all")).passed
    assert not check(blanked(erasure([[1, 5]]))).passed
    assert not check(erasure([[1, 4]]), version=1).passed
    assert check(erasure([[1, 4]])).passed
    assert not check(erasure([[1, 4]]), paths=[attestation]).passed
    heads = {session.id.bytes: attestations.Head(5, bytes.fromhex(erasure([[1, 4]])["hash"]))}
    own = attestations.sign(heads, last_id=0, at=session.row.started_at, signing_key=b"k" * 32)
    (forged := tmp_path / "forged.json").write_text(own)
    with pytest.raises(BadInput, match="different keys"):
        check(erasure([[1, 4]]), paths=[attestation, forged])


def test_the_triggers_permit_only_the_blank_that_an_erasure_event_names(any_home):
    stream = uuid4()
    first, second = store.append(stream, [MessageAnswered(text="x" * 2000)] * 2, actor=SYSTEM, after=0)
    [erasure] = store.append(
        stream, [ContentErased(reason="Why", sequences=((2, 3),))], actor=SYSTEM, after=2
    )

    def blank(event, *, by=erasure.id, also="", salt=b"", extra=""):
        with connection.cursor() as cursor:
            text = chain.blank(event.row.payload_digest, by) + extra
            cursor.execute(
                f"UPDATE events SET payload = %s, salt = %s{also} WHERE id = %s", [text, salt, event.id]
            )

    for event, how in (
        *((first, {}), (erasure, {}), (second, {"by": first.id}), (second, {"salt": b"s"})),
        *((second, {"also": ", actor_name = 'nobody'"}), (second, {"extra": " "})),
    ):
        with pytest.raises(DatabaseError, match="append-only"):
            blank(event, **how)
    blank(second)
    for change in (
        "UPDATE events SET payload = '{}' WHERE id = 2",
        "DELETE FROM events",
        "DELETE FROM artifacts",
    ):
        with pytest.raises(DatabaseError, match="append-only"), connection.cursor() as cursor:
            cursor.execute(change)


def test_a_blank_forged_in_the_database_fails_and_is_not_acted_on(any_home):
    gone, victim = noted(any_home, MARK), noted(any_home, "Kept")
    erase(gone.id)
    event = victim.events()[0]
    with tampering() as cursor:
        forged = chain.blank(event.row.payload_digest, store.last_id())
        cursor.execute("UPDATE events SET payload = %s, salt = %s WHERE id = %s", [forged, b"", event.id])

    assert f"Session {victim.id}, sequence 1: it is blank" in str(verify_database.verify())
    for refusing in (verify_database.attest, verify_database.rebuild):
        with pytest.raises(verify_database.LogFailsItsCheck):
            refusing()
    with pytest.raises(store.TamperedLog):
        store.load(victim.id, or_erased=True)


def test_an_artifact_that_no_event_refers_to_is_reported(any_home):
    event = noted(any_home, "Nobody").events()[0]
    with connection.cursor() as cursor:
        cursor.execute(
            "INSERT INTO artifacts (sha256, size, event_id, content) VALUES (%s, 1, %s, %s)",
            ["a" * 64, event.id, b"x"],
        )

    assert f"No event refers to artifact '{'a' * 64}'" in str(verify_database.verify())


@pytest.mark.parametrize("work", ["verify", "rebuild", "attest", "export"])
def test_an_erasure_in_the_middle_of_a_long_read_is_neither_a_fault_nor_undone(home, tmp_path, work):
    erase(noted(home, "Earlier").id)
    session = noted(home, MARK * 200)
    store.append(session.id, [MessageAnswered(text=MARK * 200)] * scan.PAGE, actor=SYSTEM, after=None)

    def meanwhile(*_):
        aside(lambda: erase(session.id))

    if work == "export":
        (file := tmp_path / "log.jsonl").write_bytes(exported(progress=meanwhile))
        assert verify_export(file).passed
    else:
        outcome = (
            verify_database.verify(progress=meanwhile)
            if work == "verify"
            else getattr(verify_database, work)(meanwhile)
        )
        assert work != "verify" or outcome.passed, outcome
    assert MARK not in every_row()


def test_an_export_of_the_first_version_stops_rather_than_take_in_a_blank(home):
    session = noted(home, MARK)
    pieces = export.export("jsonl")
    assert json.loads(next(pieces))["version"] == 1
    erase(session.id)

    with pytest.raises(Conflict, match="Export again"):
        list(pieces)


def test_runs_are_subtracted_as_sets_are():
    seeded = random.Random(24)
    for _ in range(500):
        edges = sorted(seeded.sample(range(30), 6))
        runs = list(zip(edges[::2], edges[1::2], strict=True))
        named = [(seeded.randrange(30), seeded.randrange(30)) for _ in range(seeded.randrange(5))]
        left, before, cut = (
            {n for a, b in each for n in range(a, b + 1)}
            for each in (blanks._without(runs, named), runs, named)
        )
        assert left == before - cut
