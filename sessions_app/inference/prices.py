"""What a call cost: from the config's prices, or else from the list that genai-prices ships with."""

from contextlib import suppress

from events_app.payloads.inference import Usage
from sessions_app.inference.config import Prices, ProviderConfig


def cost_of(usage: Usage, config: ProviderConfig) -> float | None:
    return _configured(usage, config.prices) if config.prices else _listed(usage, config)


def _configured(usage: Usage, prices: Prices) -> float:
    fresh = usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens
    return (
        fresh * prices.input
        + usage.cache_read_tokens * (prices.input if prices.cache_read is None else prices.cache_read)
        + usage.cache_write_tokens * (prices.input if prices.cache_write is None else prices.cache_write)
        + usage.output_tokens * prices.output
    ) / 1e6


def _listed(usage: Usage, config: ProviderConfig) -> float | None:
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    # A model's name alone says nothing of its price: anyone can serve a model under any name.
    seller = config.prices_of or ("openai" if config.address.host.endswith(".api.openai.com") else None)
    with suppress(LookupError):
        if seller:
            return float(genai_prices.calc_price(counts, config.model, provider_id=seller).total_price)
        listed = genai_prices.calc_price(counts, config.model, provider_api_url=config.base_url)
        return float(listed.total_price)
    return None
