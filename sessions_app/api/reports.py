import re
from datetime import UTC, datetime

from django.http import HttpResponse
from pydantic import AwareDatetime, Field
from rest_framework.request import Request
from rest_framework.response import Response

from events_app.common.errors import NotFound
from events_app.common.values import Value
from events_app.common.web.api import ApiView, documented, parse_query
from events_app.common.web.parsing import Body
from sessions_app import selectors
from sessions_app.inference import registry
from sessions_app.inference.health import ProviderHealth
from sessions_app.replies import LayerCount

MEDIA_TYPE = "application/octet-stream"


class ProviderList(Value):
    results: list[ProviderHealth]
    next: None = None


class FailureFilter(Body):
    workflow_id: str | None = Field(None, max_length=200)
    since: AwareDatetime | None = Field(
        None,
        ge=datetime(1970, 1, 1, tzinfo=UTC),
        lt=datetime(9999, 1, 1, tzinfo=UTC),
        description="Only sessions that failed at or after this time.",
    )


class FailureCounts(Value):
    results: list[LayerCount]
    next: None = None
    total: int


class Providers(ApiView):
    @documented(replies={200: ProviderList})
    def get(self, request: Request) -> Response:
        """List the configured providers with their health, which is at most 30 seconds old."""
        return Response(ProviderList(results=registry.health()))


class Failures(ApiView):
    @documented(query=FailureFilter, replies={200: FailureCounts})
    def get(self, request: Request) -> Response:
        """Count failed sessions by attribution and, within each, by workflow and by reason."""
        wanted = parse_query(request, FailureFilter)
        layers = selectors.count_failures(self.principal, wanted.workflow_id, wanted.since)
        return Response(FailureCounts(results=layers, total=sum(layer.count for layer in layers)))


class OneArtifact(ApiView):
    @documented(replies={200: MEDIA_TYPE}, errors=[404])
    def get(self, request: Request, sha256: str) -> HttpResponse:
        """Download large content that an event refers to: UTF-8 text or JSON, with this SHA-256.

        What the system stream stored needs the auditor role, except for a workflow's text.
        """
        address = sha256.lower()
        if not re.fullmatch("[0-9a-f]{64}", address):
            raise NotFound("An artifact's address is a SHA-256: 64 hexadecimal digits.")
        # Models and tools wrote it, so a browser must never render it or run it as a script.
        headers = {
            "Content-Disposition": f'attachment; filename="{address}.txt"',
            "Content-Security-Policy": "default-src 'none'; sandbox",
            "X-Content-Type-Options": "nosniff",
        }
        return HttpResponse(selectors.artifact(self.principal, address), MEDIA_TYPE, headers=headers)
