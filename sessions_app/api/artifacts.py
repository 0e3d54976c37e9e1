import re

from django.http import HttpResponse
from rest_framework.request import Request

from events_app.common.errors import NotFound
from events_app.common.web.api import ApiView, documented
from sessions_app import selectors

MEDIA_TYPE = "application/octet-stream"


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
