from datetime import UTC, datetime

from pydantic import AwareDatetime, Field
from rest_framework.request import Request
from rest_framework.response import Response

from events_app.common.values import Value
from events_app.common.web.api import ApiView, documented, parse_query
from events_app.common.web.parsing import Body
from sessions_app import selectors
from sessions_app.inference import registry
from sessions_app.inference.health import ProviderHealth
from sessions_app.replies import LayerCount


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
