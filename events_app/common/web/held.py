"""A reply that a view is ready to send, but would rather improve on by waiting."""

from collections.abc import Awaitable, Callable
from typing import Any

from rest_framework.response import Response

from events_app.common.web.errors import error_response, explain


class Held(Response):
    """The server awaits `later` once the view's thread is free, and sends what that gives instead.

    An async view could wait as well, but it makes every request slower, and most of these never wait.
    """

    def __init__(self, data: Any, later: Callable[[], Awaitable[Any]]) -> None:
        super().__init__(data)
        self._later = later

    async def finish(self) -> None:
        try:
            self.data = await self._later()
            self.content = self.rendered_content
        except Exception as error:
            if (known := explain(error)) is None:
                raise
            self.status_code, self.content = known.status, error_response(known).content
        self["Content-Length"] = len(self.content)
