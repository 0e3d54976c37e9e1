"""A tool's schema in a form that every provider takes. A call is still checked against the original."""

import json
import re
from typing import Any

from events_app.common.values import JsonObject

_COMBINERS = ("allOf", "anyOf", "oneOf")
# Anthropic refuses the combiners at the top of a schema, and OpenAI refuses all of these there.
_NOT_AT_THE_TOP = (*_COMBINERS, "enum", "const", "not")
_HOLD_SCHEMAS = (
    *(*_COMBINERS, "items", "prefixItems", "contains", "additionalProperties", "propertyNames"),
    *("not", "if", "then", "else"),
)
_TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")
_HOLD_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")


def offered(tool: JsonObject) -> JsonObject:
    """Give the tool as a model is shown it. A rule that its schema cannot keep moves to its description."""
    schema = tool["parameters"]
    top = _resolved(schema, schema)
    properties, required = _arguments(schema, schema, set())
    fitted = {key: value for key, value in top.items() if key not in (*_NOT_AT_THE_TOP, "$schema")}
    fitted |= {"type": "object", "properties": properties} | ({"required": required} if required else {})
    description = tool["description"]
    if rules := {key: top[key] for key in _NOT_AT_THE_TOP if key in top}:
        description += (
            f"\n\nThe arguments must also fit this JSON Schema: {json.dumps(rules, sort_keys=True)}"
        )
    return {"name": tool["name"], "description": description, "parameters": _completed(fitted)}


def _resolved(schema: Any, root: JsonObject) -> JsonObject:
    """Put what a local `$ref` points to in its place."""
    if not isinstance(schema, dict):
        return {}
    reference = schema.get("$ref")
    if not (isinstance(reference, str) and reference.startswith("#/")):
        return schema
    target: Any = root
    for step in reference.split("/")[1:]:
        target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
    own = {key: value for key, value in schema.items() if key != "$ref"}
    return target | own if isinstance(target, dict) else schema


def _arguments(schema: Any, root: JsonObject, seen: set[str]) -> tuple[JsonObject, list[str]]:
    """Give every argument that some branch of the schema names, and the names that are always required."""
    if isinstance(schema, dict) and isinstance(reference := schema.get("$ref"), str):
        # Each reference is followed once, so a schema that refers to itself ends.
        if reference in seen:
            return {}, []
        seen.add(reference)
    schema = _resolved(schema, root)
    required = list(_given(schema, "required", list))
    forms: dict[str, list[Any]] = {}
    for combiner in _COMBINERS:
        branches = [_arguments(branch, root, seen) for branch in _given(schema, combiner, list)]
        for properties, names in branches:
            for name, form in properties.items():
                if form not in forms.setdefault(name, []):
                    forms[name].append(form)
            always = [name for name in names if combiner == "allOf" or all(name in b[1] for b in branches)]
            required += [name for name in always if name not in required]
    own = _given(schema, "properties", dict)
    merged = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in forms.items()}
    return own | {name: form for name, form in merged.items() if name not in own}, required


def _given(schema: JsonObject, key: str, kind: type) -> Any:
    """MCP servers send schemas that nobody has checked, so a keyword of the wrong type counts as absent."""
    return schema[key] if isinstance(schema.get(key), kind) else kind()


def _in_current_draft(schema: JsonObject) -> JsonObject:
    """Vendors refuse a whole request if one schema is not valid in draft 2020-12, or has a rare pattern."""
    schema = dict(schema)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"], schema["items"] = schema["items"], schema.pop("additionalItems", {})
    if not isinstance(schema.get("required", []), list):
        del schema["required"]
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if "type" in schema and not all(
        name in _TYPES for name in _given(schema, "type", list) or [schema["type"]]
    ):
        del schema["type"]
    patterns = {
        "pattern": [schema.get("pattern", "")],
        "patternProperties": _given(schema, "patternProperties", dict),
    }
    for keyword in (keyword for keyword, used in patterns.items() if not all(map(_is_common, used))):
        rule = f"It must fit {json.dumps({keyword: schema.pop(keyword)})}."
        schema["description"] = f"{_given(schema, 'description', str)} {rule}".strip()
        if keyword == "patternProperties":
            schema.pop("additionalProperties", None)
    return schema


def _is_common(pattern: Any) -> bool:
    # Python reads a POSIX class as something else, with a warning.
    if not isinstance(pattern, str) or "[[:" in pattern:
        return False
    try:
        return bool(re.compile(pattern))
    except (re.error, OverflowError):
        return False


def _completed(schema: Any) -> Any:
    """OpenAI refuses an object with no `properties` and an array with no `items`, at any depth."""
    if isinstance(schema, list):
        return [_completed(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    schema = _in_current_draft(schema)
    schema = schema | {key: _completed(schema[key]) for key in _HOLD_SCHEMAS if key in schema}
    for key in _HOLD_NAMED_SCHEMAS:
        if named := _given(schema, key, dict):
            schema[key] = {name: _completed(each) for name, each in named.items()}
    types = _given(schema, "type", list) or [schema.get("type")]
    if "object" in types and "properties" not in schema:
        # A server that decodes by grammar would read empty `properties` alone as "no keys at all".
        schema = {"properties": {}, "additionalProperties": True} | schema
    return {"items": {}} | schema if "array" in types else schema
