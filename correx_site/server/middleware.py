from django.core.exceptions import DisallowedHost
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.utils.deprecation import MiddlewareMixin

from correx_site.server import error_views
from events_app.common.errors import BadInput, NotFound
from events_app.common.web.errors import error_response, explain

CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; font-src 'self'; "
    "connect-src 'self'; manifest-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
# A load balancer asks these by address, under no name that Correx could know.
_PROBES = ("/health", "/ready")


class Perimeter(MiddlewareMixin):
    """What holds for every request and reply, whichever view it is for."""

    def process_request(self, request: HttpRequest) -> HttpResponse | None:
        if "\0" in request.path:
            return error_response(NotFound("There is nothing at this address."))
        try:
            if request.path not in _PROBES:
                request.get_host()
        except DisallowedHost:
            advice = "Set CORREX_PUBLIC_URL to the address that people use."
            return error_response(BadInput(f"Correx does not answer under this host name. {advice}"))
        return None

    def process_exception(self, request: HttpRequest, exception: Exception) -> HttpResponse | None:
        known = explain(exception)
        return error_views.show(request, known) if known else None

    def process_response(self, request: HttpRequest, response: HttpResponseBase) -> HttpResponseBase:
        response.setdefault("Content-Security-Policy", CONTENT_SECURITY_POLICY)
        response.setdefault("Cache-Control", "no-store")
        if isinstance(response, HttpResponse):
            response.setdefault("Content-Length", str(len(response.content)))
        return response
