"""Form fields for JSON values: inputs, the form of an approval, or the arguments of a call being edited."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from events_app.common.errors import BadInput
from events_app.common.values import JsonObject
from events_app.common.web.parsing import parse_json

_LINE_BREAK = re.compile(r"\r\n?")
_NUMBERS = {"integer": "a whole number, such as 3", "number": "a number, such as 2.5"}


@dataclass(frozen=True)
class Field:
    name: str
    widget: Literal["text", "json", "select"]
    text: str = ""
    required: bool = False
    hint: str = ""
    title: str = ""
    # Each is the JSON that is posted and the words that are shown.
    choices: tuple[tuple[str, str], ...] = ()
    # What a field that holds JSON must be, where one line is enough for it.
    expected: str = ""
    needs_text: bool = False

    @property
    def key(self) -> str:
        return f"field.{self.name}"


def for_inputs(inputs: Mapping[str, JsonObject]) -> list[Field]:
    return [_for_input(name, schema) for name, schema in inputs.items()]


def holding(fields: Iterable[Field], values: JsonObject) -> list[Field]:
    """The fields, with these values in the place of their defaults."""
    return [
        replace(field, text=values[field.name] if field.widget == "text" else _json(values[field.name]))
        if field.name in values
        else field
        for field in fields
    ]


def for_arguments(arguments: JsonObject) -> list[Field]:
    return [
        Field(name, "text", value)
        if isinstance(value, str)
        else Field(name, "json", _json(value), hint="JSON")
        for name, value in arguments.items()
    ]


def as_posted(fields: Iterable[Field], posted: Mapping[str, Any]) -> list[Field]:
    """The fields with what was typed into them, to show a refused form again."""
    return [replace(field, text=posted.get(field.key, field.text)) for field in fields]


def was_edited(fields: Iterable[Field], posted: Mapping[str, Any]) -> bool:
    return any(_restored(posted.get(field.key, field.text), field.text) != field.text for field in fields)


def read(fields: Iterable[Field], posted: Mapping[str, Any]) -> JsonObject:
    """The values of the fields. One that holds JSON and was left empty is left out."""
    values = {}
    for field in fields:
        text = posted.get(field.key, field.text)
        label = field.title or field.name
        if (field.required or field.needs_text) and not text.strip():
            raise BadInput(f"{label}: {'choose one' if field.widget == 'select' else 'fill this in'}.")
        if field.widget == "text":
            values[field.name] = _restored(text, field.text)
        elif text.strip():
            try:
                values[field.name] = parse_json(text)
            except BadInput as error:
                raise BadInput(f"{label}: {_misread(field, error)}") from error
    return values


def _misread(field: Field, error: BadInput) -> str:
    if field.expected:
        return f"must be {field.expected}."
    if isinstance(cause := error.__cause__, json.JSONDecodeError):
        place = f"line {cause.lineno}, column {cause.colno}"
        return f'cannot be read at {place}. Write it as JSON, with text in double quotes: ["a", "b"].'
    return error.message


def _restored(text: str, original: str) -> str:
    """A browser sends every line break as CRLF and cannot hold NUL. Neither is an edit."""
    text = _LINE_BREAK.sub("\n", text)
    if text == _LINE_BREAK.sub("\n", original).replace("\0", "\N{REPLACEMENT CHARACTER}"):
        return original
    uses_crlf = 0 < original.count("\r\n") == original.count("\n")
    return text.replace("\n", "\r\n") if uses_crlf else text


def _for_input(name: str, schema: JsonObject) -> Field:
    kind, has_default = schema.get("type"), "default" in schema
    field = Field(
        name,
        "json",
        text=_json(schema["default"]) if has_default else "",
        required=not has_default,
        hint=schema.get("description", ""),
        title=schema.get("title", ""),
    )
    if allowed := schema.get("enum") or ([True, False] if kind == "boolean" else None):
        return replace(field, widget="select", choices=tuple((_json(one), _shown(one)) for one in allowed))
    if kind == "string":
        return replace(
            field, widget="text", text=schema.get("default", ""), needs_text=bool(schema.get("minLength"))
        )
    field = replace(field, expected=_NUMBERS.get(str(kind), ""))
    expected = {"integer": "A whole number.", "number": "A number.", "array": 'A JSON list: ["a", "b"].'}
    return replace(field, hint=f"{field.hint} {expected.get(str(kind), 'A JSON value.')}".strip())


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return "Yes" if value else "No"
    return value if isinstance(value, str) else _json(value)
