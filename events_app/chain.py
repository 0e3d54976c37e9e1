"""An event as it is stored, and the hash that ties it to the one before. Needs no database and no key."""

import hashlib
import re
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple
from uuid import UUID

from events_app import canonical

HASH_TAG = "correx.event"
HASH_VERSION = 1
SALT_BYTES = 16

# What an erased event has for a payload. It has no salt.
_BLANK = re.compile(r'\{"digest":"([0-9a-f]{64})","erased_by":([0-9]{1,18})\}')
# Events come in runs of one stream.
_spelled = lru_cache(maxsize=256)(str)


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

    @property
    def erased_by(self) -> int | None:
        """For a blank, the id of the erasure event that it points to."""
        found = None if self.salt else _BLANK.fullmatch(self.payload)
        return int(found[2]) if found else None

    @property
    def payload_digest(self) -> str:
        found = None if self.salt else _BLANK.fullmatch(self.payload)
        return found[1] if found else digest_of(self.salt, self.payload)


def digest_of(salt: bytes, payload: str) -> str:
    """The payload enters the hash in this form, so that it can be erased without breaking the chain."""
    return hashlib.sha256(salt + payload.encode()).hexdigest()


def blank(digest: str, erased_by: int) -> str:
    return canonical.dumps({"digest": digest, "erased_by": erased_by})


def hash_of(row: Row, previous: bytes | None) -> bytes:
    covered = [
        HASH_TAG,
        HASH_VERSION,
        previous.hex() if previous else None,
        row.id,
        _spelled(row.session_id),
        row.sequence,
        row.type,
        canonical.timestamp(row.at),
        [row.actor_kind, row.actor_id, row.actor_name],
        row.causation_id,
        _spelled(row.correlation_id),
        row.payload_digest,
    ]
    return hashlib.sha256(canonical.dumps(covered).encode()).digest()
