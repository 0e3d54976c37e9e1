"""The context that a self-hosted server really gives its model, which can be less than the config says."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from events_app.common.network import NetworkMisconfigured
from sessions_app import pauses, stand_ins
from sessions_app.inference.base import ProviderError
from sessions_app.inference.config import PROVIDERS, ProviderConfig

WAIT_SECONDS = 2
# How long it is remembered which route a server has, or that it has none.
REMEMBER_SECONDS = 600


def _of_ollama(answer: Any, model: str) -> Any:
    """Ollama lists only the models that it has loaded."""
    names = (model.lower(), f"{model.lower()}:latest")
    loaded = (each for each in answer["models"] if each["name"].lower() in names)
    return next((each["context_length"] for each in loaded), None)


def _of_llama_cpp(answer: Any, model: str) -> Any:
    return answer["default_generation_settings"]["n_ctx"]


_READERS: dict[str, Callable[[Any, str], Any]] = {"/api/ps": _of_ollama, "/props": _of_llama_cpp}
_routes: dict[str, tuple[float, tuple[str, ...]]] = {}


async def served_context(provider: str) -> int | None:
    """The size in tokens, if the server tells it. It is asked each time, since a reload can change it."""
    config = None if stand_ins.world else PROVIDERS.current().get(provider)
    # A vendor's service, which needs both TLS and a key, refuses what is too long and has no such route.
    if config is None or (config.base_url.lower().startswith("https:") and config.api_key_env):
        return None
    known_until, routes = _routes.get(config.base_url, (0, ()))
    if time.monotonic() >= known_until:
        routes = tuple(_READERS)
    return await pauses.on_loop(_ask(config, routes)) if routes else None


async def _ask(config: ProviderConfig, routes: tuple[str, ...]) -> int | None:
    import httpx2

    from sessions_app.inference import network

    # Whatever is wrong with the server or its settings, the model call itself will report.
    with suppress(httpx2.HTTPError, httpx2.InvalidURL, OSError, NetworkMisconfigured, ProviderError):
        client, headers = network.client(config), network.headers_for(config)
        async with asyncio.timeout(WAIT_SECONDS):
            is_settled = True
            for route in routes:
                response = await client.get(config.api_root.removesuffix("/v1") + route, headers=headers)
                is_settled &= response.status_code != httpx2.codes.SERVICE_UNAVAILABLE
                with suppress(ValueError, LookupError, TypeError, AttributeError):
                    size = _READERS[route](response.json(), config.model)
                    _remember(config, route)
                    return size if isinstance(size, int) and size > 0 else None
            if is_settled:
                _remember(config)
    return None


def _remember(config: ProviderConfig, *routes: str) -> None:
    _routes[config.base_url] = time.monotonic() + REMEMBER_SECONDS, routes
