from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.utils.cache import add_never_cache_headers

from events_app.common.errors import CorrexError
from events_app.common.web.access_log import audited
from events_app.common.web.errors import Unauthenticated, Unavailable, explain
from events_app.common.web.principals import admit, principal_of

View = Callable[..., HttpResponseBase]


def page(view: View, *, agents: bool = False) -> View:
    """A view for someone who is signed in and has a role. A known error is shown as a page."""

    @wraps(view)
    def guarded(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        response: HttpResponseBase
        with audited("page", f"{request.method} {request.get_full_path()}", None) as call:
            try:
                principal = principal_of(request)
                call.actor = principal.actor
                admit(principal, agents=agents)
                response = view(request, *args, **kwargs)
            except Unauthenticated as error:
                call.outcome, response = error.code, redirect_to_login(request.get_full_path())
            except Exception as error:
                if (known := explain(error)) is None:
                    raise
                call.outcome, response = known.code, error_page(request, known)
            call.status = response.status_code
        add_never_cache_headers(response)
        return response

    return guarded


def error_page(request: HttpRequest, error: CorrexError, back: str = "") -> HttpResponse:
    # With the database away, a template that asks who is signed in would fail as well.
    known_request = None if isinstance(error, Unavailable) else request
    context = {"status": error.status, "message": error.message, "back": back}
    return render(known_request, "error.html", context, status=error.status)
