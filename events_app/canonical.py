"""The one JSON spelling that is stored and hashed."""

import hashlib
import json
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

dumps = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=True, allow_nan=False).encode


def digest(value: Any) -> str:
    return hashlib.sha256(dumps(value).encode()).hexdigest()


# The events of one commit share their moment.
@lru_cache(maxsize=1)
def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
