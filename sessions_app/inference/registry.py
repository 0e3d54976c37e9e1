"""The providers that the config names. No other is ever called."""

from events_app.common.config.faults import FaultyFile, suggest
from sessions_app import stand_ins
from sessions_app.inference.base import Provider, ProviderError
from sessions_app.inference.config import PROVIDERS, ProviderConfig, Providers
from sessions_app.inference.health import ProviderHealth, check


def names() -> tuple[str, ...]:
    """List the providers in the config's order. The first is the default."""
    return tuple(PROVIDERS.current())


def route(name: str | None) -> tuple[Provider, ...]:
    """The provider of that name, or the first one, and then its chain of fallbacks."""
    world = stand_ins.world
    if world and not PROVIDERS.current():
        return (world.provider(name or "scripted", None),)
    configured = _configured()
    if name is None:
        name = next(iter(configured))
    if name not in configured:
        raise ProviderError(
            "provider_not_configured", f"config.toml has no provider {name!r} ({suggest(name, configured)})."
        )
    chain: dict[str, ProviderConfig] = {}
    while name is not None and name not in chain:
        chain[name] = configured[name]
        name = configured[name].fallback
    return tuple((world.provider if world else provider_for)(*entry) for entry in chain.items())


def health() -> list[ProviderHealth]:
    """Each provider's health, at most `health.FRESH_SECONDS` old. It waits `health.WAIT_SECONDS` at most."""
    return check(PROVIDERS.current())


def _configured() -> Providers:
    try:
        configured = PROVIDERS.current()
    except FaultyFile as error:
        raise ProviderError("provider_not_configured", error.message) from error
    if not configured:
        raise ProviderError(
            "provider_not_configured",
            "No model is configured. Add [providers.NAME] with kind, base_url and model to config.toml.",
        )
    return configured


def provider_for(name: str, config: ProviderConfig) -> Provider:
    # Each SDK takes a second or two and tens of megabytes to import.
    if config.kind == "anthropic":
        from sessions_app.inference.anthropic_api import AnthropicProvider

        return AnthropicProvider(name, config)
    if config.address.api == "responses":
        from sessions_app.inference.responses_api import ResponsesProvider

        return ResponsesProvider(name, config)
    from sessions_app.inference.openai_api import OpenAIProvider

    return OpenAIProvider(name, config)
