"""Django's ASGI handler, with threads that outlast a request.

The stock one starts a thread, and so a database connection, for every request, keeps it while an async
view waits, and crosses between it and the event loop twice for each middleware.
"""

from concurrent.futures import ThreadPoolExecutor
from inspect import iscoroutinefunction
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.base import BaseHandler
from django.http import HttpRequest, HttpResponseBase
from django.urls import Resolver404, resolve

IDLE_THREADS = 16


class Handler:
    def __init__(self) -> None:
        self._for_async_views, self._for_sync_views = ASGIHandler(), _InOneCrossing()
        # Only middleware runs here, and none of it blocks, so every waiting request can share it.
        self._shared = _thread()
        self._idle: list[ThreadPoolExecutor] = []

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if _has_async_view(scope["path"]):
            async with ThreadSensitiveContext(executor=self._shared):
                await self._for_async_views(scope, receive, send)
            return
        thread = self._idle.pop() if self._idle else _thread()
        is_kept = False
        try:
            async with ThreadSensitiveContext(executor=thread):
                await self._for_sync_views(scope, receive, send)
            # Not after an error, when it may still be at work.
            is_kept = len(self._idle) < IDLE_THREADS
        finally:
            if is_kept:
                self._idle.append(thread)
            else:
                thread.shutdown(wait=False)


class _InOneCrossing(ASGIHandler):
    def __init__(self) -> None:
        super().__init__()
        self._synchronous = BaseHandler()
        self._synchronous.load_middleware()

    async def get_response_async(self, request: HttpRequest) -> HttpResponseBase:
        return await sync_to_async(self._synchronous.get_response)(request)


def _thread() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, thread_name_prefix="request")


def _has_async_view(path: str) -> bool:
    try:
        return iscoroutinefunction(resolve(path).func)
    except Resolver404:
        return False
