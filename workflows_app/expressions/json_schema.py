"""JSON Schema, for inputs and agents' outputs. A `$ref` is never fetched."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any

from events_app.common.values import JsonObject
from workflows_app.expressions.schema_wording import in_plain_words

if TYPE_CHECKING:
    from jsonschema import SchemaError, ValidationError
    from jsonschema.protocols import Validator

MAX_VIOLATIONS = 20


def violations(schema: JsonObject, data: Any, *, for_a_person: bool = False) -> list[str]:
    """Each way in which `data` breaks the schema, as `place: what is wrong`."""
    from referencing.exceptions import Unresolvable

    try:
        errors = _validator(json.dumps(schema)).iter_errors(data)
        return [
            _describe(error, in_plain_words(error) if for_a_person else "")
            for error in islice(errors, MAX_VIOLATIONS)
        ]
    except Unresolvable as error:
        return [f"the schema refers to {error.ref!r}, which it does not contain"]
    except RecursionError:
        return ["the data, or the schema's references, are nested too deeply"]


def certain_violations(schema: JsonObject, data: Any) -> list[str]:
    """The same for another program's schema. What cannot be checked here is left to that program."""
    found: list[str] = []
    # The library raises all kinds of errors for a schema that it cannot follow.
    with suppress(Exception):
        for error in islice(_validator(json.dumps(schema)).iter_errors(data), MAX_VIOLATIONS):
            found.append(_describe(error))
    return found


def fits(root: JsonObject, part: Any, data: Any) -> bool:
    """Whether `data` fits one part of a schema."""
    with suppress(Exception):
        return _validator(json.dumps(root)).evolve(schema=part).is_valid(data)
    return False


def referred_to(root: JsonObject, reference: Any) -> Any:
    """The part that a `$ref` names, or None if the schema does not contain it."""
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    try:
        return Registry().resolver_with_root(DRAFT202012.create_resource(root)).lookup(reference).contents
    except (Unresolvable, ValueError, TypeError, AttributeError):
        return None


def matches(pattern: str, text: str) -> bool:
    """Python's `re` lacks much of what schemas use, such as `\\p{L}` and `(?<name>...)`."""
    import regex

    return regex.search(pattern, text) is not None


def is_pattern(pattern: object) -> bool:
    import regex

    with suppress(regex.error):
        return not isinstance(pattern, str) or bool(regex.compile(pattern))
    return False


@cache
def keywords() -> frozenset[str]:
    from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]

    return frozenset(key for uri in REGISTRY for key in REGISTRY.contents(uri).get("properties", ()))


def schema_faults(schema: JsonObject) -> list[str]:
    """Why this is not a schema that can be used."""
    from jsonschema import Draft202012Validator, FormatChecker, SchemaError
    from jsonschema.validators import validator_for

    if not isinstance(schema.get("$schema", ""), str):
        return ["$schema: must be a string"]
    formats = FormatChecker(())
    formats.checks("regex")(is_pattern)
    dialect: Any = validator_for(schema, default=Draft202012Validator)
    try:
        dialect.check_schema(schema, format_checker=formats)
    except SchemaError as error:
        return [_describe(error.context[0] if error.context else error)]
    return [f"$ref: {target!r} is not in this schema, and nothing is fetched" for target in _dangling(schema)]


def _dangling(schema: JsonObject) -> Iterator[str]:
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    root = DRAFT202012.create_resource(schema)
    waiting = [(Registry().resolver_with_root(root), root)]
    while waiting:
        resolver, part = waiting.pop()
        if isinstance(part.contents, dict) and (target := part.contents.get("$ref")):
            try:
                resolver.lookup(target)
            except (Unresolvable, ValueError, TypeError):
                yield target
        inner_parts = (inner for inner in part.subresources() if isinstance(inner.contents, dict))
        waiting += [(resolver.in_subresource(inner), inner) for inner in inner_parts]


@lru_cache(maxsize=1024)
def _validator(text: str) -> "Validator":
    """A validator for the draft that the schema names, or else for the newest one that it is valid in."""
    from jsonschema import Draft3Validator, Draft4Validator, Draft7Validator, Draft202012Validator
    from jsonschema.validators import validator_for
    from referencing import Registry

    schema = json.loads(text)
    named = validator_for(schema, default=Draft202012Validator)
    # A reference to a root that names its draft would bring back the library's own keywords.
    if isinstance(schema, dict):
        schema.pop("$schema", None)
    drafts = (named, Draft202012Validator, Draft7Validator, Draft4Validator, Draft3Validator)
    draft = next((each for each in drafts if each(each.META_SCHEMA).is_valid(schema)), None)
    # Without a registry of its own, the library fetches remote references.
    return _extended(draft or named)(schema if draft else {}, registry=Registry())


@cache
def _extended(draft: Any) -> "type[Validator]":
    """The draft with `matches` for its patterns, and with OpenAPI's `nullable`."""
    from jsonschema import ValidationError
    from jsonschema.validators import extend

    def of_type(validator: Any, types: Any, data: Any, schema: JsonObject) -> Iterator[ValidationError]:
        if data is not None or schema.get("nullable") is not True:
            yield from draft.VALIDATORS["type"](validator, types, data, schema)

    def pattern(validator: Any, wanted: str, data: Any, schema: JsonObject) -> Iterator[ValidationError]:
        if isinstance(data, str) and not matches(wanted, data):
            yield ValidationError(f"{data!r} does not match {wanted!r}")

    def by_pattern(validator: Any, parts: Any, data: Any, schema: JsonObject) -> Iterator[ValidationError]:
        for key in data if isinstance(data, dict) else ():
            for wanted in (wanted for wanted in parts if matches(wanted, key)):
                yield from validator.descend(data[key], parts[wanted], path=key, schema_path=wanted)

    def additional(validator: Any, part: Any, data: Any, schema: JsonObject) -> Iterator[ValidationError]:
        patterns, named = schema.get("patternProperties", ()), {"properties": schema.get("properties", {})}
        if isinstance(data, dict):
            rest = {key: item for key, item in data.items() if not any(matches(p, key) for p in patterns)}
            yield from draft.VALIDATORS["additionalProperties"](validator, part, rest, named)

    own = {"type": of_type, "pattern": pattern, "patternProperties": by_pattern}
    extended: type[Validator] = extend(draft, own | {"additionalProperties": additional})  # type: ignore[no-untyped-call]
    return extended


def _describe(error: "ValidationError | SchemaError", wording: str = "") -> str:
    said = wording or error.message
    # The message starts with the offending value, which can be huge.
    message = said if len(said) <= 300 else f"{said[:120]}…{said[-170:]}"
    place = ".".join(map(str, error.absolute_path))
    return f"{place:.200}: {message}" if place else message
