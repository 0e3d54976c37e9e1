"""Any server that speaks OpenAI's chat-completions API."""

import json

import openai

from sessions_app.inference import network
from sessions_app.inference.base import ModelRequest, ProviderError
from sessions_app.inference.chat_request import request_body
from sessions_app.inference.config import ProviderConfig
from sessions_app.inference.openai_stream import OpenAIDraft
from sessions_app.inference.partial_reply import Draft
from sessions_app.inference.streaming import Attempt, StreamingProvider


class OpenAIClient(openai.AsyncOpenAI):
    """OpenAI's SDK, with nothing taken from the environment and no retries."""

    def __init__(self, config: ProviderConfig) -> None:
        self._only_headers = network.headers_for(config)
        super().__init__(
            api_key=config.api_key() or "none",
            base_url=config.address.root,
            default_query=config.address.query,
            max_retries=0,
            timeout=network.timeout_for(config),
            http_client=network.client(config),
        )

    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        # The SDK's own would add an organisation, a project and any headers that the environment names.
        return dict(self._only_headers)


_as_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode
# Each provider's client, with all that it was made from. Making one costs a tenth of a quick model's turn.
_clients: dict[str, tuple[object, OpenAIClient]] = {}


class OpenAIProvider(StreamingProvider):
    async def read(self, request: ModelRequest, attempt: Attempt) -> None:
        # Not `chat.completions.create`, nor a `body`. Both walk the whole history on every call.
        stream = await self._client().post(
            "/chat/completions",
            content=_as_json(request_body(request, self.config)).encode(),
            cast_to=object,
            stream=True,
            stream_cls=openai.AsyncStream[object],
        )
        async with stream:
            if whole := await attempt.begin(stream.response):
                attempt.emit(whole)
                return
            async for event in stream:
                attempt.emit(event)

    def _client(self) -> OpenAIClient:
        makings = self.config, network.headers_for(self.config), network.client(self.config)
        if self.name not in _clients or _clients[self.name][0] != makings:
            _clients[self.name] = makings, OpenAIClient(self.config)
        return _clients[self.name][1]

    def new_draft(self, request: ModelRequest) -> Draft:
        return OpenAIDraft(request)

    def refusal_in(self, error: BaseException) -> ProviderError | None:
        return openai_refusal(error, self)


def openai_refusal(error: BaseException, provider: StreamingProvider) -> ProviderError | None:
    if isinstance(error, openai.APIStatusError):
        return provider.refusal(error.status_code, error.body, error.response.headers)
    if isinstance(error, openai.APIError):
        return provider.refusal(200, error.body or error.message, {})
    return None
