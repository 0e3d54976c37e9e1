"""From any exception to the error that a client is shown."""

import errno
import logging
from typing import Any

from django.core import exceptions as django_errors
from django.db import InterfaceError, OperationalError
from django.http import Http404, JsonResponse
from django.http.multipartparser import MultiPartParserError
from pydantic import BaseModel

from events_app.common.errors import BadInput, CorrexError, Forbidden, NotFound
from events_app.common.masking import clean
from events_app.common.web.parsing import MAX_FORM_FIELDS, TooLarge

logger = logging.getLogger(__name__)


class Error(BaseModel):
    """`code` is stable; `message` is for people."""

    code: str
    message: str


class Unauthenticated(CorrexError):
    code = "unauthenticated"
    status = 401

    def __init__(self, message: str = "Sign in, or send `Authorization: Bearer TOKEN`.") -> None:
        super().__init__(message)


class MethodNotAllowed(CorrexError):
    code = "method_not_allowed"
    status = 405


class RateLimited(CorrexError):
    code = "rate_limited"
    status = 429


class InternalError(CorrexError):
    code = "internal_error"
    status = 500

    def __init__(self) -> None:
        super().__init__("Something went wrong in Correx. The server's log has the details.")


class Unavailable(CorrexError):
    code = "unavailable"
    status = 503


def explain(error: BaseException) -> CorrexError | None:
    """Give the error that a caller sees, or None for an exception that nobody expects: a bug."""
    match error:
        case CorrexError():
            return error
        case Http404():
            return NotFound("There is nothing at this address.")
        case django_errors.PermissionDenied():
            return Forbidden("You are not allowed to do this.")
        case django_errors.RequestDataTooBig():
            return TooLarge()
        case django_errors.TooManyFieldsSent():
            return BadInput(f"A form or a query may have at most {MAX_FORM_FIELDS:,} fields.")
        case django_errors.SuspiciousOperation() | django_errors.BadRequest() | MultiPartParserError():
            return BadInput(str(error))
        case OperationalError() | InterfaceError():
            logger.error("The database failed: %s", " ".join(str(error).split()))
            return Unavailable("The database is unreachable, busy or out of space. Try again shortly.")
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            logger.error("The disk is full: %s", error)
            return Unavailable("The server's disk is full.")
    return None


def error_response(error: CorrexError) -> JsonResponse:
    response = JsonResponse({"code": error.code, "message": clean(error.message)}, status=error.status)
    if error.status == Unauthenticated.status:
        response["WWW-Authenticate"] = "Bearer"
    if error.status in (RateLimited.status, Unavailable.status):
        response["Retry-After"] = "1"
    return response


async def send_error(send: Any, error: CorrexError) -> None:
    """Answer with an error where there is no Django view, as over MCP. `send` is ASGI's."""
    response = error_response(error)
    headers = [(name.encode(), value.encode()) for name, value in response.items()]
    await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
    await send({"type": "http.response.body", "body": response.content})
