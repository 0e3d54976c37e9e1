"""The one JSON spelling that is stored and hashed."""

import hashlib
import json
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

# Up to here, a float holds every integer exactly.
LARGEST_EXACT = 2**53

dumps = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=True, allow_nan=False).encode


def digest(value: Any) -> str:
    return hashlib.sha256(dumps(value).encode()).hexdigest()


def whole(value: Any) -> Any:
    """The value with 8 for each 8.0 in it. JSON takes the two for one number, and many programs do not."""
    if isinstance(value, dict):
        return {key: whole(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [whole(item) for item in value]
    return int(value) if isinstance(value, float) and is_whole(value) else value


def is_whole(number: float) -> bool:
    return abs(number) <= LARGEST_EXACT and number == int(number)


# The events of one commit share their moment.
@lru_cache(maxsize=1)
def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
