"""The two open routes. They say whether each part works, and leave the reasons to `correx doctor`."""

from typing import Literal

from pydantic import BaseModel
from rest_framework.request import Request
from rest_framework.response import Response

from events_app.web.api import ApiView, documented


class Liveness(BaseModel):
    status: Literal["ok"]


class OpenView(ApiView):
    authentication_classes = ()

    def check_permissions(self, request: Request) -> None:
        """Anyone may ask."""


class Health(OpenView):
    @documented(replies={200: Liveness})
    def get(self, request: Request) -> Response:
        """Whether the process answers."""
        return Response(Liveness(status="ok"))
