"""The schema, made from the same pydantic models that check requests and shape replies."""

import inspect
import re
from functools import cache
from http import HTTPStatus
from typing import Any

from django.conf import settings
from pydantic import TypeAdapter
from pydantic.json_schema import JsonSchemaMode

from correx_site import VERSION
from correx_site.apps import IdConverter
from correx_site.openapi.routes import Route, api_routes
from events_app.common.values import JsonObject
from events_app.common.web.api import PageQuery
from events_app.common.web.errors import Error
from events_app.payloads import PAYLOAD_TYPES
from sessions_app.replies import EventReply

_ERRORS = {
    400: "The input is not valid; `message` names the cause.",
    401: "There is no valid token or sign-in.",
    403: "The caller's roles or token do not allow this.",
    404: "There is no such thing.",
    409: "It conflicts with what has already happened.",
    413: "The request is too large.",
    429: "The user has made too many requests; see `Retry-After`.",
    503: "The database is unreachable, busy or out of space.",
}
_ANY_ROUTE = (400, 401, 403, 413, 429, 503)

_DESCRIPTION = """\
Send `Authorization: Bearer TOKEN`; `correx token create` makes one. An error is `{code, message}`, and a
list is `{results, next}`. `EventPayloads` gives the `payload` of each type of event."""


class _Shapes:
    """The JSON Schemas of many types, made together so that they share their components."""

    def __init__(self, routes: list[Route]) -> None:
        wanted: list[tuple[Any, JsonSchemaMode]] = [(PageQuery, "validation")]
        replies: list[Any] = [Error, EventReply, *PAYLOAD_TYPES.values()]
        for operation in (route.operation for route in routes):
            wanted += [(shape, "validation") for shape in (operation.body, operation.query) if shape]
            replies += [operation.page_of, *operation.replies.values()]
        wanted += [(shape, "serialization") for shape in replies if shape and not isinstance(shape, str)]
        self._schemas, shared = TypeAdapter.json_schemas(
            [(shape, mode, TypeAdapter(shape)) for shape, mode in dict.fromkeys(wanted)],
            ref_template="#/components/schemas/{model}",
        )
        self.components: JsonObject = shared["$defs"]

    def request(self, shape: Any) -> JsonObject:
        return self._schemas[shape, "validation"]

    def reply(self, shape: Any) -> JsonObject:
        return self._schemas[shape, "serialization"]

    def query(self, shape: Any) -> dict[str, JsonObject]:
        schema = self.components[self.request(shape)["$ref"].rpartition("/")[2]]
        return {
            name: {"name": name, "in": "query", "required": name in schema.get("required", ())}
            | _without_null(field)
            for name, field in schema["properties"].items()
        }


@cache
def document() -> JsonObject:
    routes = list(api_routes())
    shapes = _Shapes(routes)
    paths: JsonObject = {}
    for route in sorted(routes, key=lambda route: route.address.path):
        paths.setdefault(route.address.path, {})[route.method] = _operation(route, shapes)
    schemas = shapes.components | _events(shapes)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Correx", "version": VERSION, "description": _DESCRIPTION},
        "security": [{"token": []}, {"cookie": []}],
        "paths": paths,
        "components": {
            "schemas": dict(sorted(schemas.items())),
            "responses": {
                _name(status): {"description": text} | _json(shapes.reply(Error))
                for status, text in _ERRORS.items()
            },
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer"},
                "cookie": {
                    "type": "apiKey",
                    "in": "cookie",
                    "name": settings.SESSION_COOKIE_NAME,
                    "description": "From signing in. A write also needs the `X-CSRFToken` header.",
                },
            },
        },
    }


def _operation(route: Route, shapes: _Shapes) -> JsonObject:
    operation, path = route.operation, route.address.path
    summary, _, description = (inspect.getdoc(route.handler) or "").partition("\n\n")
    described: JsonObject = {
        "operationId": "_".join([route.method, *re.findall(r"\w+", re.sub(r"\{(\w+)}", r"by_\1", path))]),
        "tags": [path.split("/")[1]],
        "summary": " ".join(summary.split()),
        "description": description,
        "parameters": _parameters(route, shapes),
        "responses": _responses(route, shapes),
    }
    if operation.body:
        required = any(field.is_required() for field in operation.body.model_fields.values())
        described["requestBody"] = {"required": required} | _json(shapes.request(operation.body))
    return {key: value for key, value in described.items() if value} | (
        {"security": []} if route.is_open else {}
    )


def _parameters(route: Route, shapes: _Shapes) -> list[JsonObject]:
    in_path = [
        {
            "name": name,
            "in": "path",
            "required": True,
            "schema": {"type": "string"}
            | ({"format": "uuid"} if pattern == IdConverter.regex else {"pattern": f"^{pattern}$"}),
        }
        for name, pattern in route.address.parameters.items()
    ]
    own = shapes.query(route.operation.query) if route.operation.query else {}
    # A list whose query has an `after` is paged by that.
    paging = shapes.query(PageQuery) if route.operation.page_of and "after" not in own else {}
    return [*in_path, *(paging | own).values()]


def _responses(route: Route, shapes: _Shapes) -> JsonObject:
    operation = route.operation
    errors = {*operation.errors, *(() if route.is_open else _ANY_ROUTE)}
    if route.address.parameters:
        errors.add(404)
    responses: dict[int, JsonObject] = {
        status: {"$ref": f"#/components/responses/{_name(status)}"} for status in errors
    }
    for status, shape in operation.replies.items():
        responses[status] = {"description": HTTPStatus(status).phrase}
        if shape:
            responses[status] |= (
                {"content": {shape: {}}} if isinstance(shape, str) else _json(shapes.reply(shape))
            )
    if operation.page_of:
        page = {
            "results": {"type": "array", "items": shapes.reply(operation.page_of)},
            "next": {"type": ["string", "null"], "description": "The address of the next page."},
        }
        listing = {"type": "object", "properties": page, "required": list(page)}
        responses[200] = {"description": "One page"} | _json(listing)
    return {str(status): responses[status] for status in sorted(responses)}


def _events(shapes: _Shapes) -> JsonObject:
    payloads = {name: shapes.reply(PAYLOAD_TYPES[name]) for name in sorted(PAYLOAD_TYPES)}
    by_type = [
        {"if": {"properties": {"type": {"const": name}}}, "then": {"properties": {"payload": payload}}}
        for name, payload in payloads.items()
    ]
    return {
        EventReply.__name__: shapes.components[EventReply.__name__] | {"allOf": by_type},
        "EventPayloads": {
            "description": "An event's `payload`, by its `type`. A newer release may add types and fields.",
            "type": "object",
            "properties": payloads,
        },
    }


def _without_null(field: JsonObject) -> JsonObject:
    """A query has no null: an optional parameter is left out instead."""
    schema = {
        key: value for key, value in field.items() if value is not None and key not in ("anyOf", "title")
    }
    choices = [choice for choice in field.get("anyOf", ()) if choice != {"type": "null"}]
    if choices:
        schema |= choices[0] if len(choices) == 1 else {"anyOf": choices}
    return {"schema": schema} | (
        {"description": schema.pop("description")} if "description" in schema else {}
    )


def _json(schema: JsonObject) -> JsonObject:
    return {"content": {"application/json": {"schema": schema}}}


def _name(status: int) -> str:
    return f"Error{status}"
