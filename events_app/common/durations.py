"""Durations as people write them: a number and a unit, such as `90s`, `30m`, `24h` or `7d`."""

import re
from datetime import timedelta
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

LONGEST = timedelta(days=3650)

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_PATTERN = r"^\s*([0-9]{1,9}(?:\.[0-9]{1,3})?)\s*([smhd])\s*$"


def parse_duration(text: Any) -> timedelta:
    if isinstance(text, timedelta):
        return text
    found = re.match(_PATTERN, text) if isinstance(text, str) else None
    if not found:
        raise ValueError('expected a duration with a unit (s, m, h or d), such as "30m"')
    seconds = float(found[1]) * _SECONDS[found[2]]
    if not 0 < seconds <= LONGEST.total_seconds():
        raise ValueError(f"a duration must be above zero and at most {LONGEST.days}d")
    return timedelta(seconds=seconds)


def format_duration(duration: timedelta) -> str:
    seconds = duration.total_seconds()
    unit = next((unit for unit, size in _SECONDS.items() if seconds % size == 0), "s")
    return f"{seconds / _SECONDS[unit]:.12g}{unit}"


Duration = Annotated[
    timedelta,
    PlainValidator(parse_duration),
    PlainSerializer(format_duration, return_type=str),
    WithJsonSchema({"type": "string", "pattern": _PATTERN, "examples": ["30m"]}),
]
