"""JSON Schema, for inputs and agents' outputs. A `$ref` is never fetched."""

import json
import re
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any

from events_app.common.values import JsonObject

if TYPE_CHECKING:
    from jsonschema import SchemaError, ValidationError
    from jsonschema.protocols import Validator

MAX_VIOLATIONS = 20


def violations(schema: JsonObject, data: Any) -> list[str]:
    """Each way in which `data` breaks the schema, as `place: what is wrong`."""
    from referencing.exceptions import Unresolvable

    try:
        errors = _validator(json.dumps(schema)).iter_errors(data)
        return [_describe(error) for error in islice(errors, MAX_VIOLATIONS)]
    except Unresolvable as error:
        return [f"the schema refers to {error.ref!r}, which it does not contain"]
    except RecursionError:
        return ["the data, or the schema's references, are nested too deeply"]


def fits(root: JsonObject, part: Any, data: Any) -> bool:
    """Whether `data` fits one part of a schema."""
    from referencing.exceptions import Unresolvable

    try:
        return _validator(json.dumps(root)).evolve(schema=part).is_valid(data)
    except Unresolvable:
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
    return re.search(pattern, text) is not None


@cache
def keywords() -> frozenset[str]:
    from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]

    return frozenset(key for uri in REGISTRY for key in REGISTRY.contents(uri).get("properties", ()))


def schema_faults(schema: JsonObject) -> list[str]:
    """Why this is not a schema that can be used."""
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for

    if not isinstance(schema.get("$schema", ""), str):
        return ["$schema: must be a string"]
    try:
        validator_for(schema, default=Draft202012Validator).check_schema(schema)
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
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for
    from referencing import Registry

    schema = json.loads(text)
    # Without a registry of its own, the library fetches remote references.
    return validator_for(schema, default=Draft202012Validator)(schema, registry=Registry())


def _describe(error: "ValidationError | SchemaError") -> str:
    # The message starts with the offending value, which can be huge.
    message = error.message if len(error.message) <= 300 else f"{error.message[:120]}…{error.message[-170:]}"
    place = ".".join(map(str, error.absolute_path))
    return f"{place:.200}: {message}" if place else message
