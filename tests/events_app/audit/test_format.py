"""The format is permanent: these vectors must never change."""

import hashlib
import json
from datetime import datetime
from pathlib import Path
from uuid import UUID

import pytest

from events_app import chain, keys
from events_app.audit import attestations, verify_database
from events_app.audit import export as log_export
from events_app.audit.verify_export import verify_export
from tests.events_app.audit import outside_verifier
from tests.events_app.audit.history import make_history

VECTORS = json.loads(Path(__file__).with_name("vectors.json").read_text())


def row_of(event):
    return chain.Row(
        *(event["id"], UUID(event["session_id"]), event["sequence"], event["type"]),
        *(datetime.fromisoformat(event["at"]), *(event["actor"][key] for key in ("kind", "id", "name"))),
        *(
            event["causation_id"],
            UUID(event["correlation_id"]),
            event["payload"],
            bytes.fromhex(event["salt"]),
        ),
    )


@pytest.mark.parametrize("vector", VECTORS["events"], ids=lambda vector: vector["event"]["type"])
def test_an_events_hash_is_the_golden_one(vector):
    event, previous = vector["event"], vector["previous"]

    assert chain.hash_of(row_of(event), previous and bytes.fromhex(previous)).hex() == event["hash"]
    assert outside_verifier.hashed_text(event, previous).decode() == vector["hashed_text"]
    assert hashlib.sha256(vector["hashed_text"].encode()).hexdigest() == event["hash"]


def test_keys_seals_and_attestations_are_the_golden_ones(tmp_path, settings):
    settings.CORREX_DATA_DIR = tmp_path
    (tmp_path / "secret").write_text(VECTORS["secret"])
    events, golden = [vector["event"] for vector in VECTORS["events"]], VECTORS["attestation"]
    heads = {
        UUID(event["session_id"]).bytes: attestations.Head(event["sequence"], bytes.fromhex(event["hash"]))
        for event in events
    }

    signed = attestations.sign(
        heads,
        last_id=len(events),
        at=datetime.fromisoformat(golden["at"]),
        signing_key=keys.derive("attestation"),
    )

    assert json.loads(signed) == golden
    assert [keys.seal(bytes.fromhex(event["hash"])).hex() for event in events] == [
        vector["seal"] for vector in VECTORS["events"]
    ]


def test_the_golden_blanks_pass_only_with_the_attestation_from_after_their_erasure(tmp_path):
    golden, export = VECTORS["erasure"], tmp_path / "log.jsonl"
    header = {"record": "header", "format": "correx.export", "version": 2}
    records = [header | {"sessions": [golden["event"]["session_id"]]}, *golden["blanks"], golden["event"]]
    export.write_text("".join(f"{json.dumps(record)}\n" for record in (*records, {"record": "end"})))
    (old := tmp_path / "old.json").write_text(json.dumps(VECTORS["attestation"]))
    (new := tmp_path / "new.json").write_text(json.dumps(golden["attestation"]))
    key = golden["attestation"]["public_key"]

    assert outside_verifier.verify(export, old, key, new) == len(records) - 1
    assert verify_export(export, attestation_paths=[old, new]).passed
    assert not verify_export(export, attestation_paths=[old]).passed
    with pytest.raises(SystemExit, match="blank"):
        outside_verifier.verify(export, old, key)


def test_a_verifier_written_from_the_format_page_agrees_with_correx(home, tmp_path):
    history = make_history(home)
    export, attestation, key = (
        tmp_path / "log.jsonl",
        tmp_path / "attestation.json",
        verify_database.public_key(),
    )
    attestation.write_text(verify_database.attest())

    for sessions in (None, [history.release.id, history.rejected.id]):
        content = b"".join(log_export.export("jsonl", sessions=sessions))
        export.write_bytes(content)
        assert outside_verifier.verify(export, attestation, key) == content.count(b'{"record":"event"') > 30
        assert verify_export(
            export, attestation_paths=[attestation], public_key=key, may_be_partial=True
        ).passed

        export.write_bytes(content.replace(b"replicas = 5\\", b"replicas = 6\\"))
        with pytest.raises(SystemExit, match=str(history.release.id)):
            outside_verifier.verify(export, attestation, key)
        assert not verify_export(export).passed
