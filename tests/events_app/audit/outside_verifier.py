"""A verifier that follows docs/audit-format.md and imports nothing from Correx.

python outside_verifier.py EXPORT ATTESTATION PUBLIC_KEY
"""

import hashlib
import json
import re
import sys
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

EVENT_KEYS = "record id session_id sequence type at actor causation_id correlation_id payload salt hash known"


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
    digest = hashlib.sha256(bytes.fromhex(event["salt"]) + event["payload"].encode()).hexdigest()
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


def verify(export_path, attestation_path, public_key):
    attestation = parse(Path(attestation_path).read_text())
    signature = bytes.fromhex(attestation.pop("signature"))
    require(attestation["public_key"] == public_key, "another key")
    Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key)).verify(signature, canonical(attestation))

    header, *records, end = map(parse, Path(export_path).read_text().splitlines())
    sessions = header.pop("sessions")
    require(header == {"record": "header", "format": "correx.export", "version": 1}, "no header")
    require(end == {"record": "end"}, "no end")
    artifacts, used, heads, covered, count = set(), set(), {}, {}, 0
    for record in records:
        if record["record"] == "artifact":
            require(record.keys() == {"record", "sha256", "text"}, "an artifact's keys")
            require(hashlib.sha256(record["text"].encode()).hexdigest() == record["sha256"], "an artifact")
            artifacts.add(record["sha256"])
            continue
        count += 1
        stream, place = record["session_id"], f"{record['session_id']} at {record['sequence']}"
        sequence, previous = heads.get(stream, (0, None))
        require(
            record.keys() == set(EVENT_KEYS.split()) and len(record["actor"]) == 3, f"the keys of {place}"
        )
        require(sessions or record["id"] == count, f"the id of {place}")
        require(record["sequence"] == sequence + 1, f"the sequence of {place}")
        require(hashlib.sha256(hashed_text(record, previous)).hexdigest() == record["hash"], f"{place}")
        used |= set(references(parse(record["payload"])))
        require(used <= artifacts, f"an artifact of {place}")
        heads[stream] = (record["sequence"], record["hash"])
        if record["id"] <= attestation["last_id"]:
            covered[stream] = heads[stream]

    require(used == artifacts, "an artifact that no event refers to")
    require(not sessions or heads.keys() == set(sessions), "other sessions than the header's")
    attested = {key: (at, last) for key, at, last in attestation["heads"] if not sessions or key in sessions}
    require(covered == attested, "the heads are not the attested ones")
    return count


if __name__ == "__main__":
    print(f"OK: {verify(*sys.argv[1:])} events")
