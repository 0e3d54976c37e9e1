from uuid import UUID

from rest_framework.request import Request
from rest_framework.response import Response

from events_app.common.web.api import ApiView, documented, parse_body
from sessions_app.erasure import services
from sessions_app.erasure.replies import ErasureReply
from sessions_app.erasure.services import EraseRequest


class Erasing(ApiView):
    @documented(replies={200: ErasureReply}, errors=[404, 409])
    def get(self, request: Request, id: UUID) -> Response:
        """Show what erasing would remove and leave. Needs the admin role, and a token that can approve."""
        return Response(services.preview(self.principal, [id]))

    @documented(body=EraseRequest, replies={200: ErasureReply}, errors=[404, 409])
    def post(self, request: Request, id: UUID) -> Response:
        """Erase the content of an ended root session and its descendants, or of a settled outside request.

        It cannot be undone. Needs the admin role, and a token that can approve. It is safe to send again.
        """
        services.require_eraser(self.principal)
        return Response(services.erase(self.principal, [id], parse_body(request, EraseRequest)))
