"""An event as it is stored, and the hash that ties it to the one before. Needs no database and no key."""

import hashlib
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from events_app import canonical

HASH_TAG = "correx.event"
HASH_VERSION = 1
SALT_BYTES = 16


class Row(NamedTuple):
    id: int
    session_id: UUID
    sequence: int
    type: str
    at: datetime
    actor_kind: str
    actor_id: str
    actor_name: str
    causation_id: int | None
    correlation_id: UUID
    payload: str
    salt: bytes
    hash: bytes = b""
    seal: bytes = b""
    key_id: str = ""


def hash_of(row: Row, previous: bytes | None) -> bytes:
    # The payload enters as a salted digest, so that it could be erased without breaking the chain.
    payload_digest = hashlib.sha256(row.salt + row.payload.encode()).hexdigest()
    covered = [
        HASH_TAG,
        HASH_VERSION,
        previous.hex() if previous else None,
        row.id,
        str(row.session_id),
        row.sequence,
        row.type,
        canonical.timestamp(row.at),
        [row.actor_kind, row.actor_id, row.actor_name],
        row.causation_id,
        str(row.correlation_id),
        payload_digest,
    ]
    return hashlib.sha256(canonical.dumps(covered).encode()).digest()
