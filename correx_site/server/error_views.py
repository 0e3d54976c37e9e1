"""Errors that no view handled: a page under `/ui/` and `/admin/`, JSON everywhere else."""

import sys

from django.http import HttpRequest, HttpResponse

from correx_site.console.decorators import error_page
from events_app.common.errors import BadInput, CorrexError, Forbidden, NotFound
from events_app.common.web.errors import InternalError, error_response, explain


def show(request: HttpRequest, error: CorrexError) -> HttpResponse:
    is_page = request.path.startswith(("/ui/", "/admin/"))
    return error_page(request, error) if is_page else error_response(error)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    return show(request, explain(exception) or BadInput("The request is malformed."))


def forbidden(request: HttpRequest, exception: Exception) -> HttpResponse:
    return show(request, Forbidden("You are not allowed to do this."))


def not_found(request: HttpRequest, exception: Exception | None = None) -> HttpResponse:
    hint = " API addresses have no trailing slash." if request.path.endswith("/") else ""
    return show(request, NotFound(f"There is nothing at this address.{hint}"))


def server_error(request: HttpRequest) -> HttpResponse:
    error = sys.exception()
    return show(request, (explain(error) if error else None) or InternalError())


def csrf_failed(request: HttpRequest, reason: str = "") -> HttpResponse:
    return show(request, Forbidden(f"The form is out of date, so reload the page and try again. {reason}"))
