"""Pydantic's errors, put in the words of someone who is editing a file."""

from collections.abc import Iterator, Sequence
from datetime import date, time
from typing import Any

from pydantic_core import ErrorDetails

from events_app.common.config.faults import Fault, suggest
from events_app.common.values import JsonObject

_EXPECTED = {
    **dict.fromkeys(("dict_type", "model_type", "model_attributes_type", "dataclass_type"), "a table"),
    **dict.fromkeys(("list_type", "tuple_type", "set_type", "frozen_set_type"), "a list"),
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "a whole number"),
    **dict.fromkeys(("float_type", "float_parsing"), "a number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "true or false"),
    "string_type": "a string",
}
_FOUND: Sequence[tuple[Any, str]] = (
    (bool, "true or false"),
    (str, "a string"),
    (int, "a number"),
    (float, "a decimal number"),
    (list, "a list"),
    (dict, "a table"),
    (date | time, "a date or time"),
)


def explain(problems: Sequence[ErrorDetails], schema: JsonObject, file: str, under: str) -> list[Fault]:
    """`schema` is the shape's JSON Schema, which knows the keys and values that each place accepts."""
    faults = []
    for problem in problems:
        path, around, here = _locate(problem["loc"], schema)
        key, message, suggestion = _describe(problem, around, here)
        field = ".".join(part for part in (under, *path, key) if part)
        faults.append(Fault(file, field, message, suggestion))
    # A misspelt key is one fault, not also a missing key.
    misspelt = {
        (fault.field.rpartition(".")[0], fault.suggestion)
        for fault in faults
        if fault.message == "unknown key"
    }
    return [
        fault
        for fault in dict.fromkeys(faults)
        if fault.message != "is required"
        or (fault.field.rpartition(".")[0], f"did you mean {fault.field.rpartition('.')[2]!r}?")
        not in misspelt
    ]


def _describe(
    problem: ErrorDetails, around: list[JsonObject], here: list[JsonObject]
) -> tuple[str, str, str]:
    """The key to add to the problem's place, the message and the suggestion."""
    kind, given = problem["type"], problem["input"]
    if kind == "extra_forbidden":
        keys = {key for schema in around for key in schema.get("properties", ())}
        return "", "unknown key", suggest(str(problem["loc"][-1]), keys)
    if kind == "missing":
        return "", "is required", ""
    union = next((schema["discriminator"] for schema in here if "discriminator" in schema), None)
    if union and kind == "union_tag_not_found":
        return union["propertyName"], "is required", f"expected one of: {', '.join(sorted(union['mapping']))}"
    if union and kind == "union_tag_invalid":
        tag = str(problem["ctx"]["tag"])
        return union["propertyName"], f"unknown value {tag!r:.80}", suggest(tag, union["mapping"])
    choices = [
        str(value)
        for schema in here
        for value in schema.get("enum", [schema.get("const")])
        if value is not None
    ]
    if choices and kind in ("literal_error", "enum"):
        return "", f"unknown value {given!r:.80}", suggest(str(given), choices)
    if expected := _EXPECTED.get(kind):
        # The value itself is not repeated: it could be a secret.
        found = next((name for types, name in _FOUND if isinstance(given, types)), "empty")
        return "", f"must be {expected}, not {found}", _hint(expected, given)
    message = problem["msg"].removeprefix("Value error, ").replace("Input should ", "must ")
    return "", message, ""


def _hint(expected: str, given: Any) -> str:
    if expected == "a string" and not isinstance(given, list | dict):
        return "put it in quotes"
    if expected == "a list" and isinstance(given, str):
        return "put it in square brackets"
    if expected in ("a whole number", "a number") and isinstance(given, str):
        return "write it without quotes"
    return ""


def _locate(
    location: Sequence[int | str], root: JsonObject
) -> tuple[list[str], list[JsonObject], list[JsonObject]]:
    """The keys as the file has them, and the schemas of the place's parent and of the place."""
    path: list[str] = []
    around = here = list(_alternatives(root, root))
    for at, part in enumerate(location):
        tags = here[0].get("discriminator", {}).get("mapping", {}) if here else {}
        if isinstance(tags.get(part), str):
            here = list(_alternatives({"$ref": tags[part]}, root))
            continue
        inner = [found for schema in here if isinstance(found := _inside(schema, part), dict)]
        is_last_key = at == len(location) - 1 and any("properties" in schema for schema in here)
        # Pydantic also puts in the name of each member of a union that it tried.
        if part == "[key]" or (not inner and not is_last_key and any("anyOf" in schema for schema in here)):
            continue
        path.append(str(part)[:100])
        around, here = here, [option for schema in inner for option in _alternatives(schema, root)]
    return path, around, here


def _inside(schema: JsonObject, part: int | str) -> Any:
    if isinstance(part, int):
        return schema.get("items")
    others = next(iter(schema.get("patternProperties", {}).values()), schema.get("additionalProperties"))
    return schema.get("properties", {}).get(part, others)


def _alternatives(schema: JsonObject, root: JsonObject) -> Iterator[JsonObject]:
    if "$ref" in schema:
        schema = root["$defs"][schema["$ref"].rpartition("/")[2]]
    yield schema
    for option in schema.get("anyOf", ()):
        yield from _alternatives(option, root)
