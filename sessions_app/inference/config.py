"""The `[providers]` tables of `config.toml`."""

import json
import os
from datetime import timedelta
from typing import Annotated, Literal, Self, cast
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, JsonValue, StringConstraints, field_validator, model_validator

from events_app.common.config.faults import suggest
from events_app.common.config.sections import ConfigSection
from events_app.common.config.toml import Table
from events_app.common.durations import Duration
from sessions_app.inference.base import ProviderError

LONGEST_DEFAULT_REPLY = 8192

# Correx writes these itself, and `parameters` may not replace them.
_RESERVED = {"model", "messages", "system", "tools", "stream", "n", "max_tokens", "max_completion_tokens"}


def _http_url(text: str) -> str:
    parts = urlsplit(text)
    is_plain = text.isprintable() and " " not in text
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or not is_plain:
        raise ValueError('expected an http or https address, such as "http://127.0.0.1:11434/v1"')
    if parts.username is not None or parts.query or parts.fragment:
        raise ValueError(
            "an address cannot hold a password, a query or a fragment; a key goes in api_key_env"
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
    output: Price
    cache_read: Price | None = None
    cache_write: Price | None = None


class ProviderConfig(Table):
    kind: Literal["openai", "anthropic"]
    base_url: Url
    model: Word
    api_key_env: Annotated[Word, AfterValidator(_variable_name)] | None = None
    context_tokens: Tokens = 32_000
    max_output_tokens: Tokens | None = None
    fallback: Word | None = None
    timeout: Duration = timedelta(minutes=5)
    max_duration: Duration = timedelta(minutes=30)
    prices: Prices | None = None
    proxy: Url | None = None
    parameters: dict[str, JsonValue] = {}
    output_limit_field: Literal["max_tokens", "max_completion_tokens"] | None = None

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

    @property
    def output_limit(self) -> int:
        return self.max_output_tokens or max(1, min(LONGEST_DEFAULT_REPLY, self.context_tokens // 4))

    @property
    def api_root(self) -> str:
        """What a route such as `/models` is added to. People write Anthropic's with and without `/v1`."""
        return self.base_url if self.kind == "openai" else f"{self.base_url.removesuffix('/v1')}/v1"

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
