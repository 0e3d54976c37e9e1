"""What exports and attestations are made of, and how their JSON is read."""

import json
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

Hex32 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
UuidText = Annotated[str, Field(pattern="^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")]
TimeText = Annotated[str, Field(pattern=r"^[0-9]{4}(-[0-9]{2}){2}T[0-9]{2}(:[0-9]{2}){2}\.[0-9]{6}Z$")]
Count = Annotated[int, Field(ge=0, lt=2**63)]


class Record(BaseModel):
    """One spelling for each value and no extra keys, or a file could say more than was verified."""

    model_config = ConfigDict(frozen=True, strict=True, extra="forbid", defer_build=True)


Shape = TypeVar("Shape", bound=Record)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # Readers disagree about which of two equal keys counts.
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("a key is repeated")
    return members


_decode = json.JSONDecoder(object_pairs_hook=_without_repeats).decode


def parse_object(text: bytes) -> dict[str, Any]:
    """Read one line as a JSON object, or raise ValueError with the reason."""
    try:
        parsed = _decode(text.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON ({error.msg})") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(parsed, dict):
        raise ValueError("it is not a JSON object")
    return parsed


def shaped(shape: type[Shape], members: dict[str, Any]) -> Shape:
    """Check a record against its shape, or raise ValueError naming the field."""
    try:
        return shape.model_validate(members)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise ValueError(f"{'.'.join(map(str, first['loc']))[:80]!a}: {first['msg']}") from None
