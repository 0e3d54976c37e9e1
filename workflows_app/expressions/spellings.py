"""One spelling for each value, chosen by its JSON Schema. Validation is left to the caller."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from events_app import canonical
from events_app.common.values import JsonObject
from workflows_app.expressions import json_schema

_TYPE_NAMES: dict[type, set[str]] = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    str: {"string"},
    list: {"array"},
    dict: {"object"},
}
_ANY_TYPE = frozenset().union(*_TYPE_NAMES.values())


def typed_numbers(schema: JsonObject, data: Any) -> Any:
    """Valid data, with a float for each `number` and an int for each `integer`. CEL tells them apart."""
    return _Numbers(schema).respelled(data)


def as_meant(schema: JsonObject, arguments: JsonObject) -> JsonObject:
    """A call's arguments, with each value of the wrong type put right if it can mean only one thing."""
    meant: JsonObject = _Arguments(schema).respelled(arguments)
    return meant


class _Walk:
    def __init__(self, root: JsonObject) -> None:
        self.root = root

    def respelled(self, data: Any) -> Any:
        # A schema that refers to itself without end is reported by validation.
        with suppress(RecursionError):
            return self.visit([self.root], data)
        return data

    def visit(self, schemas: Sequence[Any], value: Any) -> Any:
        raise NotImplementedError

    def inside(self, parts: Sequence[JsonObject], value: Any) -> Any:
        if isinstance(value, dict) and parts:
            return {key: self.visit(_of_property(parts, key), item) for key, item in value.items()}
        if isinstance(value, list) and parts:
            return [self.visit(_of_item(parts, index), item) for index, item in enumerate(value)]
        return value

    def parts(self, schemas: Sequence[Any], value: Any) -> Iterator[JsonObject]:
        """These schemas, and all that they bring in for this value."""
        for schema in schemas:
            if not isinstance(schema, dict):
                continue
            yield schema
            yield from self.parts(self.all_of(schema), value)
            for choices in _choices(schema):
                fitting = [each for each in choices if json_schema.fits(self.root, each, value)]
                yield from self.parts(fitting or choices, value)
            if "if" in schema:
                branch = "then" if json_schema.fits(self.root, schema["if"], value) else "else"
                yield from self.parts([schema.get(branch)], value)

    def all_of(self, schema: JsonObject) -> list[Any]:
        target = [json_schema.referred_to(self.root, schema["$ref"])] if "$ref" in schema else []
        return [*target, *_listed(schema.get("allOf"))]


class _Numbers(_Walk):
    def visit(self, schemas: Sequence[Any], value: Any) -> Any:
        parts = list(self.parts(schemas, value))
        if type(value) not in (int, float):
            return self.inside(parts, value)
        declared = {name for part in parts for name in _declared(part)}
        if "number" in declared:
            return float(value) if abs(value) <= canonical.LARGEST_EXACT else value
        return int(value) if "integer" in declared and canonical.is_whole(value) else value


class _Arguments(_Walk):
    def visit(self, schemas: Sequence[Any], value: Any) -> Any:
        allowed = self._allowed_by_any(schemas)
        if not _has_type(value, allowed):
            value = next((other for other in _readings(value) if _has_type(other, allowed)), value)
        if not isinstance(value, dict | list):
            return value
        parts = list(self.parts(schemas, value))
        if isinstance(value, dict):
            value = {key: item for key, item in value.items() if item is not None or self._keeps(parts, key)}
        return self.inside(parts, value)

    def _keeps(self, parts: Sequence[JsonObject], key: str) -> bool:
        """Whether a null here can mean more than that the argument was left out."""
        is_named = any(key in _table(part, "properties") for part in parts)
        is_required = any(key in _listed(part.get("required")) for part in parts)
        return not is_named or is_required or "null" in self._allowed_by_any(_of_property(parts, key))

    def _allowed_by_any(self, schemas: Sequence[Any]) -> frozenset[str]:
        return frozenset().union(*map(self._allowed, schemas)) or _ANY_TYPE

    def _allowed(self, schema: Any) -> frozenset[str]:
        if not isinstance(schema, dict):
            return frozenset() if schema is False else _ANY_TYPE
        listed = (_TYPE_NAMES[type(each)] for each in _listed(schema.get("enum")))
        names = frozenset(_declared(schema)) or frozenset().union(*listed) or _ANY_TYPE
        if "number" in names:
            names |= {"integer"}
        # OpenAPI's way to say so.
        if schema.get("nullable") is True:
            names |= {"null"}
        return names.intersection(
            *map(self._allowed, self.all_of(schema)), *map(self._allowed_by_any, _choices(schema))
        )


def _readings(value: Any) -> Iterator[Any]:
    """What else a value can stand for. A float never stands for text, since 3.10 has lost a digit."""
    if isinstance(value, str):
        with suppress(ValueError):
            parsed = from_json(value)
            # This raises for NaN and for 1e999.
            canonical.dumps(parsed)
            yield parsed
            value = parsed
    elif type(value) is int:
        yield str(value)
    if isinstance(value, float) and canonical.is_whole(value):
        yield int(value)


def _has_type(value: Any, allowed: frozenset[str]) -> bool:
    return not allowed.isdisjoint(_TYPE_NAMES.get(type(value), _ANY_TYPE))


def _declared(schema: JsonObject) -> list[str]:
    given = schema.get("type")
    return [name for name in _listed(given) or [given] if isinstance(name, str) and name in _ANY_TYPE]


def _choices(schema: JsonObject) -> list[list[Any]]:
    return [choices for keyword in ("anyOf", "oneOf") if (choices := _listed(schema.get(keyword)))]


def _of_property(parts: Sequence[JsonObject], key: str) -> list[Any]:
    found = []
    for part in parts:
        patterns = _table(part, "patternProperties")
        own = [
            patterns[each]
            for each in filter(json_schema.is_pattern, patterns)
            if json_schema.matches(each, key)
        ]
        own += [named[key]] if key in (named := _table(part, "properties")) else []
        found += own or [part.get("additionalProperties")]
    return [schema for schema in found if schema is not None]


def _of_item(parts: Sequence[JsonObject], index: int) -> list[Any]:
    found = []
    for part in parts:
        leading, rest = _listed(part.get("prefixItems")), part.get("items")
        # Drafts before 2020 wrote a tuple as a list of `items`.
        if isinstance(rest, list):
            leading, rest = rest, part.get("additionalItems")
        found.append(leading[index] if index < len(leading) else rest)
    return [schema for schema in found if schema is not None]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _table(schema: JsonObject, keyword: str) -> JsonObject:
    return table if isinstance(table := schema.get(keyword), dict) else {}
