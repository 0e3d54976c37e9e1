"""OpenAI's Responses API. Nothing is stored at the vendor, so requests carry the encrypted reasoning."""

from typing import Any

from pydantic_ai.models.openai import OpenAIResponsesModel, OpenAIResponsesModelSettings
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.openai import OpenAIProvider as Vendor

from events_app.common.values import Value
from sessions_app.inference.base import ModelRequest, ProviderError
from sessions_app.inference.config import ProviderConfig
from sessions_app.inference.model_layer import ModelLayerProvider, WatchedStream
from sessions_app.inference.openai_api import OpenAIClient, openai_refusal
from sessions_app.inference.openai_stream import CachedTokens
from sessions_app.inference.partial_reply import Count, counted
from sessions_app.inference.streaming import Attempt


class _Usage(Value):
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    total_tokens: Count | None = None
    input_tokens_details: CachedTokens | None = None


class _Client(OpenAIClient):
    def __init__(self, config: ProviderConfig, attempt: Attempt) -> None:
        super().__init__(config)
        self._attempt = attempt

    async def post(self, *route: Any, **options: Any) -> Any:
        return await WatchedStream.begin(await super().post(*route, **options), self._attempt, self._watch)

    def _watch(self, event: Any) -> None:
        """Read the two things that the library does not pass on whole: an error, and the total of tokens."""
        item, response = getattr(event, "item", None), getattr(event, "response", None)
        if item and item.type == "function_call" and not item.id:
            # llama.cpp sends a call's arguments under its `call_id`, and the library would drop them.
            item.id = item.call_id
        if error := (event if event.type == "error" else response and response.error):
            body = error.to_dict(warnings=False)
            raise self._attempt.refusal(200, body, {})
        if response and response.usage:
            usage = _Usage.model_validate(response.usage.to_dict(warnings=False))
            cached = usage.input_tokens_details or CachedTokens()
            self._attempt.emit(
                counted(
                    input_tokens=usage.input_tokens or 0,
                    output_tokens=usage.output_tokens or 0,
                    total=usage.total_tokens or 0,
                    read=cached.cached_tokens or 0,
                    written=cached.cache_write_tokens or 0,
                )
            )


class ResponsesProvider(ModelLayerProvider):
    def prepare(
        self, request: ModelRequest, attempt: Attempt
    ) -> tuple[OpenAIResponsesModel, OpenAIResponsesModelSettings]:
        blocks = [block for each in request.messages if each.reasoning for block in each.reasoning.blocks]
        # The library goes by the model's name, but an Azure deployment or a gateway's alias can have any.
        profile = OpenAIModelProfile()
        if any("signature" in block for block in blocks):
            profile["openai_supports_encrypted_reasoning_content"] = True
        if any("phase" in block.get("details", ()) for block in blocks):
            profile["openai_supports_phase"] = True
        vendor = Vendor(openai_client=_Client(self.config, attempt))
        return OpenAIResponsesModel(
            self.model, provider=vendor, profile=profile
        ), OpenAIResponsesModelSettings(
            max_tokens=request.max_output_tokens, openai_store=False, extra_body=dict(self.config.parameters)
        )

    def refusal_in(self, error: BaseException) -> ProviderError | None:
        return openai_refusal(error, self)
