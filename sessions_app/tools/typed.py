"""Tools whose arguments are a pydantic model."""

from abc import abstractmethod
from functools import cached_property
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from events_app.common.values import JsonObject
from events_app.payloads.calls import Capability, ProposedCall, Tier
from sessions_app.tools.base import InvalidArguments, Tool, ToolContext, ToolResult


class Arguments(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)


Given = TypeVar("Given", bound=BaseModel)


class _PlainSchema(GenerateJsonSchema):
    """Leaves titles and `anyOf: null` out of a schema, as they cost tokens and confuse small models."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        generated = super().default_schema(schema)
        if schema["schema"]["type"] == "nullable" and schema.get("default", ...) is not None:
            # Here null says something else than leaving the argument out does.
            beside = {key: generated.pop(key) for key in ("default",) if key in generated}
            return {"anyOf": [generated, {"type": "null"}]} | beside
        return {key: value for key, value in generated.items() if key != "default" or value is not None}


class TypedTool(Tool, Generic[Given]):
    shape: type[Given]
    tier: Tier
    capabilities: tuple[Capability, ...] = ()
    idempotent = False

    @abstractmethod
    def describe(self, given: Given, context: ToolContext) -> JsonObject:
        """The fields of the `ProposedCall` that depend on the arguments."""

    @abstractmethod
    def perform(self, given: Given, call: ProposedCall, context: ToolContext) -> ToolResult: ...

    @cached_property
    def parameters(self) -> JsonObject:
        schema = self.shape.model_json_schema(schema_generator=_PlainSchema)
        return {key: value for key, value in schema.items() if key != "title"}

    def inspect(self, arguments: JsonObject, context: ToolContext) -> ProposedCall:
        declared = {
            "tool": self.name,
            "arguments": arguments,
            "tier": self.tier,
            "capabilities": self.capabilities,
            "idempotent": self.idempotent,
            "workspace": context.workspace.path,
        }
        return ProposedCall.model_validate(declared | self.describe(self._parse(arguments), context))

    def run(self, call: ProposedCall, context: ToolContext) -> ToolResult:
        return self.perform(self._parse(call.arguments), call, context)

    def _parse(self, arguments: JsonObject) -> Given:
        try:
            return self.shape.model_validate(arguments)
        except ValidationError as error:
            problems = "; ".join(
                ": ".join(filter(None, (".".join(map(str, problem["loc"])), problem["msg"])))
                for problem in error.errors()[:10]
            )
            names = (field.alias or name for name, field in self.shape.model_fields.items())
            takes = ", ".join(names) or "no arguments"
            raise InvalidArguments(f"Invalid arguments. {problems}. {self.name} takes: {takes}.") from error
