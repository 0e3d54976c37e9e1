"""Django's ASGI handler, with threads that outlast a request, and long polls that hold none.

The stock one starts a thread, and so a database connection, for every request, and crosses between it and
the event loop twice for each middleware.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.core.handlers.asgi import ASGIHandler, ASGIRequest
from django.core.handlers.base import BaseHandler
from django.http import HttpRequest, HttpResponseBase

from events_app.long_poll import LongPoll

IDLE_THREADS = 16


class Handler:
    def __init__(self) -> None:
        self._django = _InOneCrossing()
        self._idle: list[ThreadPoolExecutor] = []

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        thread = self._idle.pop() if self._idle else _thread()
        is_kept, held = False, list[LongPoll]()
        try:
            async with ThreadSensitiveContext(executor=thread):
                await self._django(scope | {"held": held}, receive, send)
            # Not after an error, when it may still be at work.
            is_kept = len(self._idle) < IDLE_THREADS
        finally:
            if is_kept:
                self._idle.append(thread)
            else:
                thread.shutdown(wait=False)
        if held:
            await self._send_later(held[0], receive, send)

    async def _send_later(self, held: LongPoll, receive: Any, send: Any) -> None:
        finishing, leaving = asyncio.create_task(held.finish()), asyncio.create_task(receive())
        try:
            await asyncio.wait([finishing, leaving], return_when=asyncio.FIRST_COMPLETED)
            if finishing.done():
                finishing.result()
                await ASGIHandler.send_response(self._django, held, send)
        finally:
            finishing.cancel()
            leaving.cancel()


class _InOneCrossing(ASGIHandler):
    def __init__(self) -> None:
        super().__init__()
        self._synchronous = BaseHandler()
        self._synchronous.load_middleware()

    async def get_response_async(self, request: HttpRequest) -> HttpResponseBase:
        response = await sync_to_async(self._synchronous.get_response)(request)
        if _is_waiting(response):
            cast(ASGIRequest, request).scope["held"].append(response)
        return response

    async def send_response(self, response: HttpResponseBase, send: Any) -> None:
        if not _is_waiting(response):
            await super().send_response(response, send)


def _thread() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, thread_name_prefix="request")


def _is_waiting(response: HttpResponseBase) -> bool:
    return isinstance(response, LongPoll) and response.is_waiting
