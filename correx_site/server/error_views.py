"""Errors that no view handled: a page under `/ui/` and `/admin/`, JSON everywhere else."""

import sys

from django.http import HttpRequest, HttpResponse
from django.middleware.csrf import REASON_NO_CSRF_COOKIE
from django.utils.http import url_has_allowed_host_and_scheme

from correx_site.console.decorators import error_page
from events_app.common.errors import BadInput, CorrexError, Forbidden, NotFound
from events_app.common.web.errors import InternalError, error_response, explain


def show(request: HttpRequest, error: CorrexError) -> HttpResponse:
    return error_page(request, error) if _is_page(request) else error_response(error)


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
    if not _is_page(request):
        return show(
            request, Forbidden(f"The form is out of date, so reload the page and try again. {reason}")
        )
    if reason.startswith(("Origin", "Referer")):
        cause = "The form came from another address. If that is this server's, set CORREX_PUBLIC_URL to it."
    elif reason == REASON_NO_CSRF_COOKIE:
        cause = "The browser sent no cookie with the form. Allow cookies for this site, and try again."
    else:
        cause = "The form is out of date, as happens after a new sign-in. Go back and send it again."
    return error_page(request, Forbidden(f"Nothing was done. {cause}"), back=_page_of_the_form(request))


def _page_of_the_form(request: HttpRequest) -> str:
    """Some forms post to an address that shows nothing, so the browser's word comes first."""
    came_from = request.headers.get("Referer", "")
    is_ours = url_has_allowed_host_and_scheme(came_from, {request.get_host()})
    return came_from if is_ours else request.get_full_path()


def _is_page(request: HttpRequest) -> bool:
    return request.path.startswith(("/ui/", "/admin/"))
