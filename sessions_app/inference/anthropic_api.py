"""Anthropic's Messages API, with prompt caching."""

from typing import Any

import anthropic
from anthropic.types.beta import BetaMessageDeltaUsage, BetaUsage
from pydantic_ai import messages as theirs
from pydantic_ai.models.anthropic import AnthropicModel, AnthropicModelSettings
from pydantic_ai.providers.anthropic import AnthropicProvider as Vendor

from sessions_app.inference import network
from sessions_app.inference.base import ModelRequest, ProviderError
from sessions_app.inference.config import ProviderConfig
from sessions_app.inference.model_layer import ModelLayerProvider, WatchedStream
from sessions_app.inference.streaming import Attempt


class _Client(anthropic.AsyncAnthropic):
    """Anthropic's SDK, with nothing taken from the environment and no retries."""

    def __init__(self, config: ProviderConfig, attempt: Attempt) -> None:
        self._only_headers, self._attempt = network.headers_for(config), attempt
        super().__init__(
            api_key=config.api_key() or "none",
            base_url=config.address.root.removesuffix("/v1"),
            default_query=config.address.query,
            max_retries=0,
            timeout=network.timeout_for(config),
            http_client=network.client(config),
            open_telemetry=False,
        )
        # The SDK fills this from ANTHROPIC_CUSTOM_HEADERS, and has no switch for that.
        self._custom_headers = {}

    @property
    def default_headers(self) -> dict[str, str | anthropic.Omit]:
        return dict(self._only_headers)

    async def post(self, *route: Any, **options: Any) -> Any:
        try:
            stream = await super().post(*route, **options)
        except anthropic.APIStatusError as error:
            # The library would answer some refusals with a second request, which the log would not show.
            raise self._attempt.refusal(error.status_code, error.body, error.response.headers) from None
        return await WatchedStream.begin(stream, self._attempt, _supply_usage)


def _supply_usage(event: Any) -> None:
    """Compatible servers may report no usage, and the library takes it for granted."""
    if event.type == "message_start" and event.message.usage is None:
        event.message.usage = BetaUsage(input_tokens=0, output_tokens=0)
    elif event.type == "message_delta" and event.usage is None:
        event.usage = BetaMessageDeltaUsage(output_tokens=0)


class AnthropicProvider(ModelLayerProvider):
    def prepare(
        self, request: ModelRequest, attempt: Attempt
    ) -> tuple[AnthropicModel, AnthropicModelSettings]:
        model = AnthropicModel(self.model, provider=Vendor(anthropic_client=_Client(self.config, attempt)))
        return model, AnthropicModelSettings(
            max_tokens=request.max_output_tokens,
            # Newer models leave the readable part of their thinking out unless they are asked for it.
            thinking_summary=True,
            anthropic_cache_tool_definitions=True,
            anthropic_cache_instructions=True,
            anthropic_cache_messages=True,
            extra_body=dict(self.config.parameters),
        )

    def messages(self, request: ModelRequest) -> list[theirs.ModelMessage]:
        turns = super().messages(request)
        # The fourth cache mark goes where the last request ended. The API looks only 20 blocks back for that.
        for turn in [turn for turn in turns if isinstance(turn, theirs.ModelRequest)][-2:-1]:
            turn.parts = [*turn.parts, theirs.UserPromptPart([theirs.CachePoint()])]
        return turns

    def refusal_in(self, error: BaseException) -> ProviderError | None:
        if isinstance(error, anthropic.APIStatusError):
            return self.refusal(error.status_code, error.body, error.response.headers)
        if isinstance(error, anthropic.APIError):
            return ProviderError("provider_error", error.message)
        return None
