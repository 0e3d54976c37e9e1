"""The `[providers]` tables of `config.toml`."""

import json
import os
from datetime import timedelta
from typing import Annotated, Literal, Self, cast
from urllib.parse import parse_qsl, urlsplit

from pydantic import AfterValidator, Field, JsonValue, StringConstraints, field_validator, model_validator

from events_app.common.config.faults import suggest
from events_app.common.config.sections import ConfigSection
from events_app.common.config.toml import Table
from events_app.common.durations import Duration
from events_app.common.network import NetworkSettings
from sessions_app.inference.addresses import Address, address_of
from sessions_app.inference.base import ProviderError

LONGEST_DEFAULT_REPLY = 8192

# Correx writes these itself, and `parameters` may not replace them.
_RESERVED = {"model", "messages", "system", "tools", "stream", "n", "max_tokens", "max_completion_tokens"}
_RESERVED_IN_RESPONSES = {
    *("input", "instructions", "max_output_tokens", "include"),
    *("store", "previous_response_id", "conversation", "background"),
}
# Fields of chat completions that the Responses API refuses, and what it has in their place.
_CHAT_ONLY = {
    "reasoning_effort": "write reasoning = { effort = ... }",
    "verbosity": "write text = { verbosity = ... }",
    "response_format": "write text = { format = ... }",
} | dict.fromkeys(
    ("frequency_penalty", "presence_penalty", "logit_bias", "logprobs", "seed", "stop"), "remove it"
)


def _http_url(text: str) -> str:
    parts = urlsplit(text)
    is_plain = text.isprintable() and " " not in text
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or not is_plain:
        raise ValueError('expected an http or https address, such as "http://127.0.0.1:11434/v1"')
    asked = [name for name, _ in parse_qsl(parts.query)]
    if parts.username is not None or (parts.query and asked != ["api-version"]) or parts.fragment:
        raise ValueError(
            "an address cannot hold a password, a fragment, or a query other than api-version; "
            "a key goes in api_key_env"
        )
    # Raises for an empty or overlong label, as the resolver otherwise would at each call.
    parts.hostname.encode("idna")
    return text.rstrip("/")


def _variable_name(text: str) -> str:
    if not (text.isascii() and text.isidentifier()):
        raise ValueError("expected the name of the environment variable that holds the key, not the key")
    return text


Word = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]
Url = Annotated[Word, AfterValidator(_http_url)]
Price = Annotated[float, Field(ge=0, le=1e6, strict=True)]
Tokens = Annotated[int, Field(gt=0, le=100_000_000, strict=True)]


class Prices(Table):
    """US dollars for a million tokens. Cached input costs what other input does unless it has a price."""

    input: Price
    """For a million input tokens."""
    output: Price
    """For a million output tokens."""
    cache_read: Price | None = None
    """For a million tokens read from the cache."""
    cache_write: Price | None = None
    """For a million tokens written to the cache."""


class ProviderConfig(NetworkSettings):
    """A model. Agent stages use the first provider unless they name another."""

    kind: Literal["openai", "anthropic"]
    """Whose API it speaks."""
    base_url: Url
    """The API's address, which usually ends in `/v1`. An Azure address may keep its route and its
    `?api-version=`."""
    model: Word
    """The model's name at that provider."""
    api: Literal["responses", "chat"] | None = None
    """Which of OpenAI's APIs to use. By default it is `responses` at OpenAI and Azure OpenAI, and `chat`
    elsewhere, including Azure's `/deployments/` and `/models` paths."""
    api_key_env: Annotated[Word, AfterValidator(_variable_name)] | None = None
    """The environment variable that holds the key."""
    context_tokens: Tokens = 32_000
    """The model's context, input and output together."""
    max_output_tokens: Tokens | None = None
    """The longest reply, which must hold the model's reasoning and any file that it writes. By default it is
    a quarter of the context, and at most 8192."""
    fallback: Word | None = None
    """The provider to try when this one fails."""
    concurrency: Annotated[int, Field(ge=1, le=100_000, strict=True)] | None = None
    """The most calls that one process makes at once."""
    timeout: Duration = timedelta(minutes=5)
    """The longest silence before or during a reply."""
    max_duration: Duration = timedelta(minutes=30)
    """The longest whole reply."""
    prices: Prices | None = None
    """By default they are those that genai-prices lists for this model at this address, if any."""
    prices_of: Word | None = None
    """For a gateway, the provider in that list whose prices apply, such as `anthropic`."""
    parameters: dict[str, JsonValue] = {}
    """More fields for each request's body, as its API spells them."""
    output_limit_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    """The field that limits a chat completion. By default it is `max_completion_tokens` at OpenAI and Azure
    OpenAI, and `max_tokens` elsewhere, so set it behind a gateway."""

    @field_validator("parameters")
    @classmethod
    def _leave_the_conversation_alone(cls, parameters: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if taken := sorted(_RESERVED & parameters.keys()):
            raise ValueError(f"Correx sets {', '.join(taken)} itself")
        json.dumps(parameters, allow_nan=False)
        return parameters

    @model_validator(mode="after")
    def _leave_room_for_input(self) -> Self:
        if self.output_limit >= self.context_tokens:
            raise ValueError(f"max_output_tokens must be below context_tokens ({self.context_tokens})")
        return self

    @model_validator(mode="after")
    def _keep_to_one_api(self) -> Self:
        if self.api and self.kind != "openai":
            raise ValueError('api is only for kind = "openai"')
        if self.address.api != "responses":
            return self
        if taken := sorted(_RESERVED_IN_RESPONSES & self.parameters.keys()):
            problem = f"Correx sets {', '.join(taken)} itself in the Responses API"
        elif unknown := [name for name in self.parameters if name in _CHAT_ONLY]:
            problem = "; ".join(f"the Responses API has no {name}, so {_CHAT_ONLY[name]}" for name in unknown)
        else:
            return self
        raise ValueError(f'in parameters, {problem}. To stay with chat completions, set api = "chat"')

    @property
    def address(self) -> Address:
        return address_of(self.base_url, "messages" if self.kind == "anthropic" else self.api)

    @property
    def output_limit(self) -> int:
        return self.max_output_tokens or max(1, min(LONGEST_DEFAULT_REPLY, self.context_tokens // 4))

    @property
    def api_root(self) -> str:
        """What a route such as `/models` is added to."""
        return self.address.root

    def api_key(self) -> str | None:
        if self.api_key_env is None:
            return None
        key = os.environ.get(self.api_key_env, "").strip()
        if not key:
            problem = "is not set"
        elif not (key.isascii() and key.isprintable()):
            problem = "holds characters that no key has"
        else:
            return key
        raise ProviderError(
            "provider_not_configured", f"The variable {self.api_key_env}, which api_key_env names, {problem}."
        )


Providers = dict[str, ProviderConfig]


def _fallbacks_exist(providers: Providers) -> Providers:
    for name, provider in providers.items():
        others = providers.keys() - {name}
        if provider.fallback is not None and provider.fallback not in others:
            hint = suggest(provider.fallback, others) or "there is no other"
            raise ValueError(
                f"{name}.fallback must name another provider, not {provider.fallback!r} ({hint})"
            )
    return providers


PROVIDERS = ConfigSection(
    "providers", cast(type[Providers], Annotated[Providers, AfterValidator(_fallbacks_exist)])
)
