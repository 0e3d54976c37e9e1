"""`--input` and `--field`. A shell has only text, so the schema of each value says what its text means."""

from collections.abc import Mapping, Sequence
from typing import Any

from events_app.common.errors import BadInput
from events_app.common.values import JsonObject
from events_app.common.web.parsing import parse_json
from workflows_app.expressions.json_schema import violations


def parse_inputs(pairs: Sequence[str], schemas: Mapping[str, JsonObject], noun: str = "input") -> JsonObject:
    """What does not fit is passed on, for the service to refuse with the schema's own words."""
    inputs: JsonObject = {}
    for pair in pairs:
        name, has_value, text = pair.partition("=")
        if not (name and has_value):
            raise BadInput(f"--{noun} takes NAME=VALUE, and {pair[:100]!r} is not that.")
        if name in inputs:
            raise BadInput(f"The {noun} {name!r} is given twice.")
        inputs[name] = typed(text, schemas.get(name, {}))
    return inputs


def typed(text: str, schema: JsonObject) -> Any:
    if schema.get("type") == "string":
        return text
    try:
        value = parse_json(text)
    except BadInput:
        return text
    return text if violations(schema, value) and not violations(schema, text) else value
