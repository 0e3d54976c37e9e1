import csv
import hashlib
import io
import json
import random
import re
from datetime import UTC, datetime
from uuid import uuid4

import pytest

from events_app import store
from events_app.audit import attestations, export, progress, verify_database
from events_app.audit.verify_export import LONGEST_LINE, BadExport, verify_export
from events_app.common.actors import Actor
from events_app.common.errors import CorrexError, NotFound
from events_app.payloads.chat import MessageAnswered
from tests.events_app.audit import outside_verifier
from tests.events_app.audit.history import append_unknown


class Exported:
    def __init__(self, folder, streams):
        self.streams, self.file, self.attestation = streams, folder / "log.jsonl", folder / "attestation.json"
        self.attestation.write_text(verify_database.attest())
        self.content = b"".join(export.export("jsonl"))
        self.records = [json.loads(line) for line in self.content.splitlines()]

    def verify(self, content=None, **options):
        if isinstance(content, list):
            content = "".join(f"{json.dumps(record)}\n" for record in content).encode()
        self.file.write_bytes(self.content if content is None else content)
        return verify_export(self.file, **{"attestation_paths": [self.attestation]} | options)

    def with_event(self, event_id, **changes):
        return [record | changes if record.get("id") == event_id else record for record in self.records]

    def without(self, *ids):
        return [record for record in self.records if record.get("id") not in ids]


@pytest.fixture
def exported(home, tmp_path, streams):
    return Exported(tmp_path, streams())


def test_an_export_has_one_event_a_line_and_only_those_have_a_sequence(exported):
    events = [record for record in exported.records if "sequence" in record]

    assert [(event["id"], event["sequence"]) for event in events] == [(n + 1, n % 3 + 1) for n in range(9)]
    assert [record["record"] for record in exported.records].count("artifact") == 3
    assert exported.verify().passed


def test_a_change_to_any_key_of_an_event_is_named(exported):
    changes = {
        "id": 50,
        "type": "approval.voted",
        "at": "2001-01-01T00:00:00.000000Z",
        "actor": {"kind": "user", "id": "1", "name": "approver-1"},
        "causation_id": 1,
        "correlation_id": str(uuid4()),
        "session_id": str(uuid4()),
        "sequence": 7,
        "payload": "{}",
        "salt": "0" * 32,
        "hash": "0" * 64,
        "approved_by": "approver-1",
    }
    for key, value in [*changes.items(), *((key, [None]) for key in changes)]:
        report = exported.verify(exported.with_event(5, **{key: value}))
        assert not report.passed, key
        assert f"Session {exported.streams[1]}, sequence 2: " in str(report), key


@pytest.mark.parametrize(
    ("removed", "stream", "sequence"), [([9], 2, 3), ([7, 8, 9], 2, 1), ([4, 5, 6], 1, 1)]
)
def test_removed_events_are_named_against_an_attestation(exported, removed, stream, sequence):
    report = exported.verify(exported.without(*removed))

    assert not report.passed
    assert report.lines[1].startswith(f"Session {exported.streams[stream]}, sequence {sequence}: ")


def test_without_an_attestation_or_a_pinned_key_the_report_says_what_is_not_proved(exported):
    alone = exported.verify(exported.without(9), attestation_paths=[])

    assert alone.passed
    assert "cannot prove" in str(alone)
    assert "--public-key" in str(exported.verify())
    assert "--public-key" not in str(exported.verify(public_key=verify_database.public_key()))


def test_a_pinned_key_refuses_an_attestation_that_a_forger_signed(exported):
    heads = attestations.read(exported.attestation, public_key=None).heads
    del heads[exported.streams[2].bytes]
    forged = attestations.sign(heads, last_id=6, at=datetime.now(UTC), signing_key=bytes(32))
    exported.attestation.write_text(forged)

    shortened = [*exported.records[:-5], exported.records[-1]]
    assert exported.verify(shortened).passed
    with pytest.raises(attestations.BadAttestation, match="forged"):
        exported.verify(shortened, public_key=verify_database.public_key())


def rehashed(records):
    """As a careful forger leaves them: no gap in ids or sequences, and every hash right."""
    forged, heads, count = [], {}, 0
    for record in map(dict, records):
        if record["record"] == "event":
            count += 1
            sequence, previous = heads.get(record["session_id"], (0, None))
            record |= {"id": count, "sequence": sequence + 1}
            record["hash"] = hashlib.sha256(outside_verifier.hashed_text(record, previous)).hexdigest()
            heads[record["session_id"]] = (sequence + 1, record["hash"])
        forged.append(record)
    return forged


def test_a_forgery_with_new_hashes_passes_alone_and_fails_against_an_attestation(exported):
    records, stream = exported.records, exported.streams[1]
    at = next(place for place, record in enumerate(records) if record.get("id") == 4)
    forgeries = {
        "altered": exported.with_event(4, payload='{"text":"forged"}'),
        "removed": exported.without(4),
        "session removed": records[:at] + records[at + 4 :],
        "repeated": records[: at + 1] + records[at:],
        "reordered": records[:at] + records[at + 1 : at + 4] + [records[at]] + records[at + 4 :],
    }
    for name, forgery in forgeries.items():
        assert not exported.verify(forgery, attestation_paths=[]).passed, name
        assert exported.verify(rehashed(forgery), attestation_paths=[]).passed, name
        report = exported.verify(rehashed(forgery), public_key=verify_database.public_key())
        assert not report.passed, name
        assert f"Session {stream}, sequence " in str(report), name


def test_a_removed_session_cannot_be_hidden_by_calling_the_rest_a_selection(exported):
    relabelled = b"".join(export.export("jsonl", sessions=exported.streams[:2]))
    key = verify_database.public_key()

    assert not exported.verify(relabelled, public_key=key).passed
    assert exported.verify(relabelled, public_key=key, may_be_partial=True).passed
    assert "not the whole log" in exported.verify(relabelled).lines[0]


def test_an_artifact_that_no_event_refers_to_fails_but_one_that_comes_again_does_not(exported):
    *records, end = exported.records
    planted = {"record": "artifact", "sha256": hashlib.sha256(b"Approved.").hexdigest(), "text": "Approved."}

    assert "No event refers to artifact" in str(exported.verify([*records, planted, end]))
    assert exported.verify([*records, records[2], end]).passed


def test_an_edited_attestation_is_refused(exported):
    document = json.loads(exported.attestation.read_text())
    exported.attestation.write_text(json.dumps(document | {"heads": document["heads"][1:]}))

    with pytest.raises(attestations.BadAttestation, match="was altered"):
        exported.verify()


def test_altered_artifacts_repeated_keys_and_a_cut_file_fail(exported):
    altered = [record | {"text": "x"} if "text" in record else record for record in exported.records]
    repeated = exported.content.replace(b'"id":5,', b'"id":5,"type":"session.completed",')

    assert f"Session {exported.streams[0]}, sequence 2: its artifact" in str(exported.verify(altered))
    assert "a key is repeated" in str(exported.verify(repeated))
    assert "cut short" in str(exported.verify(exported.records[:-1]))
    assert "follows the end" in str(exported.verify([*exported.records, exported.records[1]]))


def test_one_sessions_export_verifies_and_says_that_it_covers_no_other(exported):
    content = b"".join(export.export("jsonl", sessions=exported.streams[1:2]))
    header, *rest = map(json.loads, content.splitlines())

    report = exported.verify(content)

    assert report.passed
    assert "3 events in 1 stream" in str(report)
    assert "only the chosen sessions" in str(report)
    assert not exported.verify([header, *rest[:-2], rest[-1]]).passed
    assert not exported.verify([header, rest[-1]], attestation_paths=[]).passed
    with pytest.raises(NotFound):
        export.export("jsonl", sessions=[uuid4()])


def test_files_that_an_editor_saved_again_give_the_same_result(exported):
    clean = exported.verify()
    spread_out = json.dumps(json.loads(exported.attestation.read_text()), indent=2)
    exported.attestation.write_text(spread_out, encoding="utf-8-sig", newline="\r\n")

    assert exported.verify(b"\xef\xbb\xbf" + exported.content.replace(b"\n", b" \r\n") + b"\r\n") == clean
    with pytest.raises(BadExport, match="not UTF-8"):
        exported.verify(exported.content.decode().encode("utf-16"))


def test_what_is_no_export_is_refused_with_its_cause(exported, tmp_path):
    causes = {
        b"": "not JSON",
        b"".join(export.export("csv")): "not JSON",
        b"[" * 100_000: "nested too deeply",
        b"x" * (LONGEST_LINE + 1): "longer than 64 MiB",
    }
    for content, cause in causes.items():
        with pytest.raises(BadExport, match=cause):
            exported.verify(content)
    with pytest.raises(BadExport, match="Cannot read"):
        verify_export(tmp_path)


def test_no_damage_to_one_byte_crashes_or_passes_with_another_meaning(exported):
    chance = random.Random(8)
    for _ in range(200):
        damaged = bytearray(exported.content)
        damaged[chance.randrange(len(damaged))] = chance.choice(b'\0\xff\n "\\-019aeE{}[],:.')
        try:
            passed = exported.verify(bytes(damaged)).passed
        except CorrexError:
            passed = False
        assert not passed or [json.loads(line) for line in bytes(damaged).splitlines()] == exported.records


def test_an_unknown_type_and_awkward_text_export_and_verify(any_home, tmp_path, streams):
    stream = streams()[0]
    append_unknown(stream)
    actor = Actor(kind="user", id="1", name="é\0\u2028")
    store.append(stream, [MessageAnswered(text="\0\ud800\r\n" * n) for n in (1, 900)], actor=actor, after=4)
    exported = Exported(tmp_path, [stream])

    assert exported.verify().passed
    assert [record["type"] for record in exported.records if record.get("known") is False] == [
        "teleport.finished"
    ]
    rows = list(csv.DictReader(io.StringIO(b"".join(export.export("csv")).decode(), newline="")))
    assert (rows[9]["known"], json.loads(rows[9]["payload"])) == ("no", {"distance": 3, "where": "<far>"})
    assert json.loads(rows[11]["payload"])["text"] == "\0\ufffd\r\n" * 900


def test_no_cell_of_a_csv_can_become_a_formula_whatever_the_list_separator(home):
    chance = random.Random(8)
    pieces = [*'=+-@;,\t\r\n" a\uff1d', " " * 70]
    texts = ["=1+1", *("".join(chance.choices(pieces, k=chance.randint(1, 8))) for _ in range(300))]
    with store.writing():
        for text in texts:
            store.append(
                uuid4(), [MessageAnswered(text=text)], actor=Actor(kind="user", id=text, name=text), after=0
            )
    content = b"".join(export.export("csv")).decode()

    for separator in ",;\t":
        for row in csv.reader(io.StringIO(content, newline=""), delimiter=separator):
            assert not any(re.match(r'[\s"]*[=+\-@\uff1d]', cell) for cell in row), row
    rows = list(csv.DictReader(io.StringIO(content, newline="")))
    assert rows[0]["actor_name"] == "'=1+1"
    assert [json.loads(row["payload"])["text"] for row in rows if " " * 70 not in row["actor_id"]] == [
        text for text in texts if " " * 70 not in text
    ]


def test_a_cell_is_cut_visibly_before_a_spreadsheet_would_spill_it():
    assert export.inert("x" * 40_000).endswith("[cut; the JSONL export has all of it]")
    assert len(export.inert(";=" * 40_000)) < 32_767


def test_long_work_reports_its_progress(exported):
    said = []

    list(export.export("jsonl", progress=progress.as_lines("Exporting", said.append, every_seconds=0)))
    verify_database.rebuild(progress.as_lines("Rebuilding", said.append, every_seconds=0))
    verify_database.verify(progress=progress.as_lines("Too short to mention", said.append, every_seconds=600))

    assert said == ["Exporting: 100%", "Rebuilding: 100%"]
