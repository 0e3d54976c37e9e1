"""Whether each provider answers and accepts its key. A probe lists models, so it spends no tokens."""

import asyncio
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from events_app.common.values import Value
from sessions_app import background
from sessions_app.inference import errors
from sessions_app.inference.base import ProviderError
from sessions_app.inference.config import ProviderConfig, Providers
from sessions_app.inference.last_calls import last_call

FRESH_SECONDS = 30
WAIT_SECONDS = 3


class ProviderHealth(Value):
    """A configured provider, how it answered when asked for its models, and how its last real call went."""

    name: str
    kind: Literal["openai", "anthropic"]
    model: str
    base_url: str
    context_tokens: int
    fallback: str | None
    healthy: bool
    detail: str
    latency_ms: int
    checked_at: datetime
    last_call: Literal["worked", "failed"] | None = None


@dataclass(frozen=True)
class _Probe:
    config: ProviderConfig
    started: float
    outcome: Future[ProviderHealth]


_probes: dict[str, _Probe] = {}
_lock = threading.Lock()


def check(providers: Providers) -> list[ProviderHealth]:
    """Probes run side by side, and callers that arrive during one share it."""
    with _lock:
        current = {name: _fresh_probe(name, config) for name, config in providers.items()}
        _probes.clear()
        _probes.update(current)
    return [_with_its_last_call(probe.outcome.result()) for probe in current.values()]


def _with_its_last_call(probed: ProviderHealth) -> ProviderHealth:
    if (call := last_call(probed.name)) is None:
        return probed
    known: dict[str, object] = {"last_call": call.outcome}
    if probed.healthy:
        known |= {"healthy": call.outcome == "worked", "detail": call.detail}
    return probed.model_copy(update=known)


def _fresh_probe(name: str, config: ProviderConfig) -> _Probe:
    now, last = time.monotonic(), _probes.get(name)
    if last and last.config == config and now - last.started < FRESH_SECONDS:
        return last
    return _Probe(config, now, background.submit(_probe(name, config)))


async def _probe(name: str, config: ProviderConfig) -> ProviderHealth:
    started = time.monotonic()
    try:
        healthy, detail = True, await _list_models(config)
    except ProviderError as error:
        healthy, detail = False, str(error)
    return ProviderHealth(
        name=name,
        **config.model_dump(include={"kind", "model", "base_url", "context_tokens", "fallback"}),
        healthy=healthy,
        detail=detail,
        latency_ms=round((time.monotonic() - started) * 1000),
        checked_at=datetime.now(UTC),
    )


async def _list_models(config: ProviderConfig) -> str:
    # Not through an SDK: a server that has only been asked for its health should stay small.
    import httpx2

    from sessions_app.inference import network

    client, headers = network.client(config), network.headers_for(config)
    try:
        async with asyncio.timeout(WAIT_SECONDS):
            response = await client.get(
                f"{config.api_root}/models", params=config.address.query, headers=headers
            )
    except TimeoutError:
        raise ProviderError("provider_unreachable", f"No answer within {WAIT_SECONDS}s.") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, UnicodeError) as error:
        raise errors.unreachable(config.base_url, error) from error
    if response.status_code in (404, 405, 501):
        return "It answers, but lists no models. `correx doctor` tries a real call."
    if not response.is_success:
        raise errors.from_response(response.status_code, response.text, {}, key=config.api_key())
    return "It answers."
