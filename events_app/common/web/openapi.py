"""What a route says about itself, for the OpenAPI schema."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel

Handler = TypeVar("Handler", bound=Callable[..., Any])


@dataclass(frozen=True)
class Operation:
    body: type[BaseModel] | None
    query: type[BaseModel] | None
    replies: Mapping[int, Any]
    page_of: Any
    errors: Sequence[int]


def documented(
    *,
    body: type[BaseModel] | None = None,
    query: type[BaseModel] | None = None,
    replies: Mapping[int, Any] | None = None,
    page_of: Any = None,
    errors: Sequence[int] = (),
) -> Callable[[Handler], Handler]:
    """The handler's docstring is its description. A reply is a type, None for no content, or a media type.

    `errors` need not list those that any route can give: 400, 401, 403, 413, 429 and 503.
    """

    def mark(handler: Handler) -> Handler:
        vars(handler)["operation"] = Operation(body, query, replies or {}, page_of, errors)
        return handler

    return mark
