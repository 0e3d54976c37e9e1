"""One pool of connections for all of a process's calls to providers, used on the background loop."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from functools import lru_cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import cast

import httpx2

from events_app.common.network import NetworkMisconfigured, Route, async_client
from sessions_app.inference.base import ProviderError
from sessions_app.inference.config import ProviderConfig
from sessions_app.inference.pacing import paced

# A reply of 128,000 tokens, sent one token to an event, is about 40 MB.
MAX_RESPONSE_BYTES = 64 * 2**20
CONNECT_SECONDS = 10
ANTHROPIC_VERSION = "2023-06-01"


def client(config: ProviderConfig) -> httpx2.AsyncClient:
    """Give the client for a provider. Only the background loop's tasks may use it."""
    with _as_provider_error():
        return _client(config.route())


@lru_cache(maxsize=32)
def _client(route: Route) -> httpx2.AsyncClient:
    return async_client(
        route,
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=32),
        event_hooks={"response": [_limit_size]},
    )


def headers_for(config: ProviderConfig) -> dict[str, str]:
    """Every header that a provider is sent."""
    headers = {
        "Accept": "application/json",
        "Accept-Encoding": "identity",
        "Content-Type": "application/json",
        "User-Agent": "Correx",
        # Both SDKs insist on a key, and a server that needs none ignores it.
        "Authorization": f"Bearer {config.api_key() or 'none'}",
    }
    if config.kind == "anthropic":
        headers["anthropic-version"] = ANTHROPIC_VERSION
    elif config.address.is_azure and (key := config.api_key()):
        # At Azure's dated API versions, `Authorization` is only for Entra ID tokens.
        headers["api-key"] = key
    with _as_provider_error():
        return config.request_headers(headers)


@contextmanager
def _as_provider_error() -> Iterator[None]:
    try:
        yield
    except NetworkMisconfigured as error:
        raise ProviderError("provider_not_configured", error.message) from error


def timeout_for(config: ProviderConfig) -> httpx2.Timeout:
    silence = config.timeout.total_seconds()
    return httpx2.Timeout(silence, connect=min(silence, CONNECT_SECONDS))


async def _limit_size(response: httpx2.Response) -> None:
    # The SDKs buffer a line, or an error's body, of any length.
    response.stream = _Limited(cast(httpx2.AsyncByteStream, response.stream))


class _Limited(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for piece in paced(self._stream):
            size += len(piece)
            if size > MAX_RESPONSE_BYTES:
                raise ProviderError("reply_invalid", f"The reply is over {MAX_RESPONSE_BYTES >> 20} MiB.")
            yield piece

    async def aclose(self) -> None:
        await self._stream.aclose()
