"""Calls made through pydantic-ai's model layer, whose makers keep up with each vendor's rules."""

from abc import abstractmethod
from collections.abc import AsyncIterator, Callable
from typing import Any, Self

from pydantic_ai.direct import model_request_stream
from pydantic_ai.exceptions import ModelEmptyResponseError, ModelRequestRejectedError, UserError
from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ThinkingPart,
    ToolCallPart,
)
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from events_app.payloads.inference import Reasoning, Usage
from sessions_app.inference import model_messages, schemas
from sessions_app.inference.base import ModelRequest, ProviderError
from sessions_app.inference.partial_reply import Draft, DraftCall, counted
from sessions_app.inference.streaming import Attempt, StreamingProvider


class ModelLayerProvider(StreamingProvider):
    @abstractmethod
    def prepare(self, request: ModelRequest, attempt: Attempt) -> tuple[Model[Any], ModelSettings]:
        """Give the library's model, on a client of our own, and the settings for this request."""

    def messages(self, request: ModelRequest) -> list[ModelMessage]:
        return model_messages.history(request, self.config.address.api)

    async def read(self, request: ModelRequest, attempt: Attempt) -> None:
        model, settings = self.prepare(request, attempt)
        tools = [
            # In strict mode a vendor would make every optional argument required.
            ToolDefinition(
                name=tool["name"],
                description=tool["description"],
                parameters_json_schema=tool["parameters"],
                strict=False,
            )
            for tool in map(schemas.offered, request.tools)
        ]
        asking = model_request_stream(
            model,
            self.messages(request),
            model_settings=settings,
            model_request_parameters=ModelRequestParameters(function_tools=tools),
            instrument=False,
        )
        try:
            async with asking as stream:
                try:
                    async for event in stream:
                        if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                            attempt.emit(event.part.content)
                        elif isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                            attempt.emit(event.delta.content_delta)
                finally:
                    # A connection that drops after the model has finished loses nothing.
                    attempt.emit(stream.get())
        except ModelEmptyResponseError:
            # With no finish reason, the draft is refused as cut short.
            return
        except (ModelRequestRejectedError, UserError) as error:
            if error.__cause__ or attempt.has_begun:
                raise
            # The library knows that the model would refuse the request, and has not sent it.
            raise ProviderError("provider_rejected", str(error)) from None

    def new_draft(self, request: ModelRequest) -> Draft:
        return _Draft(request, self.config.address.api)


class WatchedStream:
    """An SDK's stream, whose events pass by `watch` on their way to the library."""

    def __init__(self, stream: Any, watch: Callable[[Any], None]) -> None:
        self._stream, self._watch = stream, watch

    @classmethod
    async def begin(cls, stream: Any, attempt: Attempt, watch: Callable[[Any], None]) -> Self:
        if await attempt.begin(stream.response):
            raise ProviderError("provider_rejected", "The server sent its reply whole, and not as a stream.")
        return cls(stream, watch)

    def __aiter__(self) -> AsyncIterator[Any]:
        return self

    async def __anext__(self) -> Any:
        event = await anext(self._stream)
        self._watch(event)
        return event

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._stream.close()


class _Draft(Draft):
    """Its events are pieces of text, perhaps the exact usage, and last the library's whole response."""

    def __init__(self, request: ModelRequest, api: str) -> None:
        super().__init__(request)
        self._api = api

    def take(self, event: object) -> str:
        if isinstance(event, Usage):
            self.usage = event
        elif isinstance(event, ModelResponse):
            self._take_response(event)
        return event if isinstance(event, str) else ""

    def _take_response(self, response: ModelResponse) -> None:
        details, usage = response.provider_details or {}, response.usage
        # The library's own `finish_reason` merges endings that mean different things to a session.
        self.finish_reason = str(details.get("finish_reason") or "")
        self.refusal = str(details.get("refusal") or "")
        self.usage = self.usage or counted(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            read=usage.cache_read_tokens,
            written=usage.cache_write_tokens,
        )
        is_at_limit = self.usage is not None and self.usage.output_tokens >= self.request.max_output_tokens
        if self._api == "responses" and is_at_limit and self.finish_reason == "completed":
            # llama.cpp calls a reply completed even when the limit cut it.
            self.finish_reason = "max_output_tokens"
        for part in response.parts:
            if isinstance(part, ToolCallPart):
                arguments = part.args if isinstance(part.args, str) else part.args_as_json_str()
                self.open_call(DraftCall(part.tool_call_id, part.tool_name or "", [arguments]))
        thoughts = [part for part in response.parts if isinstance(part, ThinkingPart)]
        self.reasoning = Reasoning(
            text="\n\n".join(filter(None, map(model_messages.readable, thoughts))),
            blocks=tuple(model_messages.blocks_of(response, self._api)),
        )
