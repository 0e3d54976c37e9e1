"""The one JSON spelling that is stored and hashed."""

import hashlib
import json
from datetime import UTC, datetime
from typing import Any

dumps = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=True, allow_nan=False).encode


def digest(value: Any) -> str:
    return hashlib.sha256(dumps(value).encode()).hexdigest()


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
