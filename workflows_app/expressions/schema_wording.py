"""A schema's complaint about a value that a person typed, in their words and not in Python's."""

import json
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jsonschema import ValidationError

_TYPES = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": "a list",
    "object": "a JSON object",
}
_LIMITS = {
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be more than {}",
    "exclusiveMaximum": "must be less than {}",
    "multipleOf": "must be a multiple of {}",
    "minLength": "must have at least {} characters",
    "maxLength": "may have at most {} characters",
    "minItems": "must have at least {} items",
    "maxItems": "may have at most {} items",
    "pattern": "must match the pattern {}",
}


def in_plain_words(error: "ValidationError") -> str:
    keyword = str(error.validator)
    wanted: Any = error.validator_value
    if keyword in ("minLength", "minItems") and wanted == 1:
        return "must not be empty"
    if keyword in _LIMITS:
        return _LIMITS[keyword].format(wanted)
    if keyword == "type":
        kinds = wanted if isinstance(wanted, list) else [wanted]
        return f"must be {' or '.join(_TYPES.get(str(kind), str(kind)) for kind in kinds)}"
    if keyword == "enum":
        return f"must be one of {', '.join(json.dumps(one, ensure_ascii=False) for one in wanted)}"
    return error.message
