"""The API's routes, found by walking the URLs."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from django.urls import URLPattern, URLResolver, get_resolver

from events_app.common.web.api import ApiView
from events_app.common.web.openapi import Operation

_NAMED_GROUP = re.compile(r"\(\?P<(\w+)>([^)]*)\)")


@dataclass(frozen=True)
class Address:
    """`path` is in OpenAPI's spelling, and `parameters` has the pattern of each of its placeholders."""

    path: str
    parameters: Mapping[str, str]
    view: Callable[..., Any]


@dataclass(frozen=True)
class Route:
    address: Address
    method: str
    handler: Callable[..., Any]
    is_open: bool

    @property
    def operation(self) -> Operation:
        operation: Operation = vars(self.handler)["operation"]
        return operation


def addresses() -> Iterator[Address]:
    """Every address that Django serves: the API, the pages and the admin."""
    return _walk(get_resolver().url_patterns, "/", {})


def api_routes() -> Iterator[Route]:
    for address in addresses():
        view_class: type = getattr(address.view, "view_class", object)
        if issubclass(view_class, ApiView):
            for method in view_class.http_method_names:
                if handler := getattr(view_class, method, None):
                    yield Route(address, method, handler, is_open=not view_class.authentication_classes)


def _walk(
    patterns: Iterable[URLPattern | URLResolver], prefix: str, parameters: Mapping[str, str]
) -> Iterator[Address]:
    for entry in patterns:
        written = str(entry.pattern).strip("^$")
        path = prefix + re.sub(r"<(?:\w+:)?(\w+)>", r"{\1}", _NAMED_GROUP.sub(r"<\1>", written))
        converted = {name: converter.regex for name, converter in entry.pattern.converters.items()}
        known = {**parameters, **converted, **dict(_NAMED_GROUP.findall(written))}
        if isinstance(entry, URLResolver):
            yield from _walk(entry.url_patterns, path, known)
        else:
            yield Address(path, known, entry.callback)
