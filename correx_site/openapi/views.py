from typing import Any

from django.contrib.auth.views import redirect_to_login
from django.http import HttpResponse
from django.shortcuts import render
from rest_framework.request import Request
from rest_framework.response import Response

from correx_site.openapi.document import document
from events_app.common.values import JsonObject
from events_app.common.web.api import ApiView, documented
from events_app.common.web.errors import Unauthenticated


class Schema(ApiView):
    @documented(replies={200: JsonObject})
    def get(self, request: Request) -> Response:
        """This OpenAPI schema."""
        return Response(document())


class Docs(ApiView):
    @documented(replies={200: "text/html"})
    def get(self, request: Request) -> HttpResponse:
        """This schema as a page, which loads nothing from other hosts."""
        return render(request, "api_docs.html")

    def handle_exception(self, exc: Exception) -> Any:
        refusal = super().handle_exception(exc)
        if isinstance(exc, Unauthenticated) and "text/html" in self.request.headers.get("Accept", ""):
            return redirect_to_login(self.request.path)
        return refusal
