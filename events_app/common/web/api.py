"""The base of every REST route. A handler returns a `Response` that holds pydantic models or plain data."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import pydantic_core
from channels.db import DatabaseSyncToAsync
from django.core.exceptions import ValidationError
from django.db import DataError
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponseBase
from pydantic import Field
from rest_framework import exceptions
from rest_framework.pagination import CursorPagination
from rest_framework.renderers import BaseRenderer
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from events_app.common.actors import Principal
from events_app.common.errors import BadInput
from events_app.common.web.access_log import LoggedCall, audited
from events_app.common.web.errors import MethodNotAllowed, error_response, explain
from events_app.common.web.openapi import documented
from events_app.common.web.parsing import Body, Shape, parse_json, validated
from events_app.common.web.principals import admit, principal_of

__all__ = [
    "ApiView",
    "OpenView",
    "PageQuery",
    "documented",
    "off_loop",
    "paginate",
    "parse_body",
    "parse_query",
]

LARGEST_PAGE = 500

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class PageQuery(Body):
    cursor: str | None = Field(None, max_length=500, description="Taken from `next`.")
    limit: int = Field(100, ge=1, le=LARGEST_PAGE)


class _Json(BaseRenderer):
    media_type = "application/json"
    charset = None

    def render(self, data: Any, accepted_media_type: Any = None, renderer_context: Any = None) -> bytes:
        return b"" if data is None else pydantic_core.to_json(data, inf_nan_mode="strings")


class ApiView(APIView):
    """Any role but `agent` may read. A service that writes checks `self.principal` for its own role."""

    http_method_names = ["get", "head", "post", "put", "patch", "delete"]
    renderer_classes = [_Json]
    admits_agents = False
    principal: Principal
    call: LoggedCall

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        with audited("rest", f"{request.method} {request.path}", None) as self.call:
            response = super().dispatch(request, *args, **kwargs)
            self.call.status = response.status_code
        return response

    def perform_content_negotiation(self, request: Request, force: bool = False) -> tuple[BaseRenderer, str]:
        return _Json(), _Json.media_type

    def check_permissions(self, request: Request) -> None:
        self.principal = principal_of(request)
        self.call.actor = self.principal.actor
        admit(self.principal, agents=self.admits_agents)

    def handle_exception(self, exc: Exception) -> Any:
        if isinstance(exc, exceptions.MethodNotAllowed):
            exc = MethodNotAllowed(f"This address takes {', '.join(self.allowed_methods)}.")
        if (known := explain(exc)) is None:
            raise exc
        self.call.outcome = known.code
        return error_response(known)


class OpenView(ApiView):
    authentication_classes = ()

    def check_permissions(self, request: Request) -> None:
        """Anyone may ask. A route that needs proof of its own checks that itself."""


def off_loop(function: Callable[Arguments, Result]) -> Callable[Arguments, Awaitable[Result]]:
    """`function` on a pooled thread, which gives its database connection back afterwards."""
    return DatabaseSyncToAsync(function, thread_sensitive=False)


def parse_body(request: HttpRequest, shape: type[Shape]) -> Shape:
    """The body is JSON whatever its Content-Type says, since `curl -d` calls it a form."""
    if request.META.get("CONTENT_TYPE", "").lower().startswith("multipart/"):
        raise BadInput("Send JSON, not a multipart form.")
    return validated(shape, parse_json(request.body or b"{}"))


def parse_query(request: HttpRequest, shape: type[Shape]) -> Shape:
    given = _query(request)
    for paging in PageQuery.model_fields.keys() - shape.model_fields.keys():
        given.pop(paging, None)
    return validated(shape, given)


def paginate(
    request: Request,
    queryset: QuerySet[Any, Any],
    ordering: str | Sequence[str],
    render: Callable[[list[Any]], Sequence[Any]],
) -> Response:
    """One page by cursor. The first field of `ordering` should be unique, and must never change."""
    paging = {key: value for key, value in _query(request).items() if key in PageQuery.model_fields}
    paginator = CursorPagination()
    paginator.page_size = validated(PageQuery, paging).limit
    paginator.ordering = ordering if isinstance(ordering, str) else tuple(ordering)
    try:
        rows = paginator.paginate_queryset(queryset, request) or []
    except (exceptions.NotFound, ValidationError, ValueError, OverflowError, DataError) as error:
        if "cursor" not in paging:
            raise
        raise BadInput("cursor: not one that this list gave out") from error
    return Response({"results": list(render(rows)), "next": paginator.get_next_link()})


def _query(request: HttpRequest) -> dict[str, str]:
    for key, values in request.GET.lists():
        if len(values) > 1:
            raise BadInput(f"{key}: given more than once")
        if "\0" in values[0]:
            raise BadInput(f"{key}: holds a NUL character")
    return {key: values[0] for key, values in request.GET.lists()}
