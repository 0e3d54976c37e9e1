"""JSON Schemas of the files that people write, for their editors, made from the models that load them."""

import ast
import inspect
import json
import textwrap
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from approvals_app.policy.rules import PolicyFile
from correx_site.cases.definition import Case
from events_app.common.config import sections
from events_app.common.config.toml import Table
from events_app.common.durations import format_duration
from events_app.common.values import JsonObject
from workflows_app.hosted.definition import Workflow

KINDS = ("workflow", "policy", "config", "test")
FOLDER = "schemas"
# The draft that TOML editors know best.
_DRAFT = "http://json-schema.org/draft-07/schema#"


class _ForToml(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        """TOML has no null."""
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        generated = super().default_schema(schema)
        default = generated.get("default")
        is_plain = default not in (None, []) and not isinstance(default, dict)
        return {key: value for key, value in generated.items() if key != "default" or is_plain}

    def encode_default(self, dft: Any) -> Any:
        return format_duration(dft) if isinstance(dft, timedelta) else super().encode_default(dft)

    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> JsonSchemaValue:
        """Editors differ on what type a TOML date has."""
        return {}

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        generated = super().function_before_schema(schema)
        if _makes_a_list(schema["function"]["function"]):
            items = generated.get("items", {})
            return {"anyOf": [items if items.get("type") == "string" else {"type": "string"}, generated]}
        return generated

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        generated = super().model_schema(schema)
        for owner in reversed(schema["cls"].__mro__):
            for key, text in _texts_under_keys(owner).items():
                generated["properties"][key]["description"] = text
        return generated


def schema_of(kind: str) -> JsonObject:
    shapes: dict[str, type] = {"workflow": Workflow, "policy": PolicyFile, "test": Case}
    found = (
        _of_config() if kind == "config" else TypeAdapter(shapes[kind]).json_schema(schema_generator=_ForToml)
    )
    return {"$schema": _DRAFT} | found | {"title": f"Correx {kind}"}


def as_text(kind: str) -> str:
    return json.dumps(schema_of(kind), indent=1) + "\n"


def write_into(folder: Path) -> None:
    """Bring the schemas up to this release. One that is already right is not touched."""
    folder.mkdir(exist_ok=True)
    for kind in KINDS:
        file, text = folder / f"{kind}.json", as_text(kind).encode()
        if not file.exists() or file.read_bytes() != text:
            file.write_bytes(text)


def _of_config() -> JsonObject:
    registered = sections.registered()
    tables, shared = TypeAdapter.json_schemas(
        [(section.name, "validation", section.shape) for section in registered], schema_generator=_ForToml
    )
    properties = {}
    for (name, _), table in tables.items():
        # A section is one table or a table of them, and is described as that table is.
        inner = table.get("additionalProperties") or next(
            iter(table.get("patternProperties", {}).values()), table
        )
        described = shared["$defs"].get(inner.get("$ref", "").rpartition("/")[2], {})
        properties[name] = {"description": described.get("description", "")} | table
    return {"type": "object", "additionalProperties": False, "properties": properties} | shared


def _makes_a_list(validator: Callable[..., Any]) -> bool:
    """Whether a key that holds a list may also be given one string."""
    with suppress(TypeError, ValueError):
        return isinstance(validator("one"), list | tuple)
    return False


@cache
def _texts_under_keys(owner: type) -> dict[str, str]:
    """Pydantic can read these too, but would do so in every process as it starts."""
    if not issubclass(owner, Table):
        return {}
    [definition] = ast.parse(textwrap.dedent(inspect.getsource(owner))).body
    assert isinstance(definition, ast.ClassDef)
    texts = {}
    for pair in pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=key)), ast.Expr(value=ast.Constant(value=str(text))):
                texts[owner.model_fields[key].alias or key] = " ".join(text.split())
    return texts
