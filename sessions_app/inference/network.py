"""One pool of connections for all of a process's calls to providers, used on the background loop."""

from collections.abc import AsyncIterator
from functools import cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import cast

import httpx2

from sessions_app.inference.base import ProviderError
from sessions_app.inference.config import ProviderConfig

# A reply of 128,000 tokens, sent one token to an event, is about 40 MB.
MAX_RESPONSE_BYTES = 64 * 2**20
CONNECT_SECONDS = 10
ANTHROPIC_VERSION = "2023-06-01"


@cache
def client(proxy: str | None) -> httpx2.AsyncClient:
    """For the loop's own tasks. It goes where the config says: no redirect, no proxy from the environment."""
    return httpx2.AsyncClient(
        proxy=proxy,
        trust_env=False,
        follow_redirects=False,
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
    return headers | ({"anthropic-version": ANTHROPIC_VERSION} if config.kind == "anthropic" else {})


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
        async for piece in self._stream:
            size += len(piece)
            if size > MAX_RESPONSE_BYTES:
                raise ProviderError("reply_invalid", f"The reply is over {MAX_RESPONSE_BYTES >> 20} MiB.")
            yield piece

    async def aclose(self) -> None:
        await self._stream.aclose()
