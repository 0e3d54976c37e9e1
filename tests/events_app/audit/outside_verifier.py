"""A verifier that follows docs/reference/audit-format.md and imports nothing from Correx.

python outside_verifier.py EXPORT ATTESTATION PUBLIC_KEY [ANOTHER_ATTESTATION ...]
"""

import hashlib
import json
import re
import sys
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

EVENT_KEYS = "record id session_id sequence type at actor causation_id correlation_id hash known"


def require(holds, what):
    if not holds:
        raise SystemExit(f"FAILED: {what}")


def parse(text):
    def members(pairs):
        require(len(dict(pairs)) == len(pairs), "a key is repeated")
        return dict(pairs)

    return json.loads(text, object_pairs_hook=members)


def canonical(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def hashed_text(event, previous):
    digest = event.get("payload_digest")
    digest = digest or hashlib.sha256(bytes.fromhex(event["salt"]) + event["payload"].encode()).hexdigest()
    place = [event[key] for key in ("id", "session_id", "sequence", "type", "at")]
    actor = [event["actor"][key] for key in ("kind", "id", "name")]
    causes = [event["causation_id"], event["correlation_id"]]
    return canonical(["correx.event", 1, previous, *place, actor, *causes, digest])


def references(value):
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from references(item)
    elif isinstance(value, str) and (found := re.fullmatch("artifact:(?:text|json):([0-9a-f]{64})", value)):
        yield found[1]


def read_attestation(path, public_key):
    attestation = parse(Path(path).read_text())
    signature = bytes.fromhex(attestation.pop("signature"))
    require(attestation["public_key"] == public_key, "another key")
    Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key)).verify(signature, canonical(attestation))
    return attestation | {"covered": {}}


def verify(export_path, attestation_path, public_key, *other_paths):
    attestations = [read_attestation(path, public_key) for path in (attestation_path, *other_paths)]
    header, *records, end = map(parse, Path(export_path).read_text().splitlines())
    sessions, version = header.pop("sessions"), header.pop("version")
    require(header == {"record": "header", "format": "correx.export"} and version in (1, 2), "no header")
    require(end == {"record": "end"}, "no end")
    artifacts, used, heads, blanks, count = set(), set(), {}, {}, 0
    for record in records:
        if record["record"] == "artifact":
            require(record.keys() == {"record", "sha256", "text"}, "an artifact's keys")
            require(hashlib.sha256(record["text"].encode()).hexdigest() == record["sha256"], "an artifact")
            artifacts.add(record["sha256"])
            continue
        count += 1
        stream, place = record["session_id"], f"{record['session_id']} at {record['sequence']}"
        sequence, previous = heads.get(stream, (0, None))
        is_blank = version == 2 and "payload_digest" in record and record["type"] != "content.erased"
        keys = {*EVENT_KEYS.split(), *(["payload_digest"] if is_blank else ["payload", "salt"])}
        require(record.keys() == keys and len(record["actor"]) == 3, f"the keys of {place}")
        require(sessions or record["id"] == count, f"the id of {place}")
        require(record["sequence"] == sequence + 1, f"the sequence of {place}")
        require(hashlib.sha256(hashed_text(record, previous)).hexdigest() == record["hash"], f"{place}")
        payload = {} if is_blank else parse(record["payload"])
        used |= set(references(payload))
        require(used <= artifacts, f"an artifact of {place}")
        heads[stream] = (record["sequence"], record["hash"])
        covering = [each for each in attestations if record["id"] <= each["last_id"]]
        for attestation in covering:
            attestation["covered"][stream] = heads[stream]
        if is_blank:
            blanks.setdefault(stream, set()).add(record["sequence"])
        elif record["type"] == "content.erased" and covering:
            for first, last in payload["sequences"]:
                blanks[stream] = {each for each in blanks.get(stream, ()) if not first <= each <= last}

    require(not any(blanks.values()), "a blank that no attested erasure event names")
    require(used == artifacts, "an artifact that no event refers to")
    require(not sessions or heads.keys() == set(sessions), "other sessions than the header's")
    for each in attestations:
        attested = {key: (at, last) for key, at, last in each["heads"] if not sessions or key in sessions}
        require(each["covered"] == attested, "the heads are not the attested ones")
    return count


if __name__ == "__main__":
    print(f"OK: {verify(*sys.argv[1:])} events")
