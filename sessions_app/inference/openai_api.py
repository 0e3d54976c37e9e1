"""Any server that speaks OpenAI's chat-completions API."""

import json
import re
from urllib.parse import urlsplit

import httpx2
import openai

from events_app.common.values import JsonObject
from sessions_app.inference import network
from sessions_app.inference.base import Message, ModelRequest, ProviderError
from sessions_app.inference.call_ids import portable
from sessions_app.inference.config import ProviderConfig
from sessions_app.inference.openai_stream import OpenAIDraft
from sessions_app.inference.partial_reply import Draft
from sessions_app.inference.streaming import EventStream, StreamingProvider

_CALL_ID = re.compile(r".{1,64}")
# OpenAI's own newer models refuse `max_tokens`, which is the only name that many other servers know.
_OPENAI_HOSTS = (".openai.com", ".openai.azure.com")


class _Client(openai.AsyncOpenAI):
    def __init__(self, config: ProviderConfig) -> None:
        self._only_headers = network.headers_for(config)
        super().__init__(
            api_key=config.api_key() or "none",
            base_url=config.api_root,
            max_retries=0,
            timeout=network.timeout_for(config),
            http_client=network.client(config.proxy),
        )

    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        # The SDK's own would add an organisation, a project and any headers that the environment names.
        return dict(self._only_headers)


class OpenAIProvider(StreamingProvider):
    async def open_stream(self, request: ModelRequest) -> EventStream:
        # Not `chat.completions.create`, which walks the whole history against its types on every call.
        return await _Client(self.config).post(
            "/chat/completions",
            body=request_body(request, self.config),
            cast_to=object,
            stream=True,
            stream_cls=openai.AsyncStream[object],
        )

    def new_draft(self, request: ModelRequest) -> Draft:
        return OpenAIDraft(request)

    def refusal_in(self, error: Exception) -> ProviderError | None:
        if isinstance(error, openai.APIStatusError):
            return self.refusal(error.status_code, error.body, error.response.headers)
        if isinstance(error, openai.APIError):
            return self.refusal(200, error.body or error.message, httpx2.Headers())
        return None


def request_body(request: ModelRequest, config: ProviderConfig) -> JsonObject:
    is_openai = (urlsplit(config.base_url).hostname or "").endswith(_OPENAI_HOSTS)
    limit_field = config.output_limit_field or ("max_completion_tokens" if is_openai else "max_tokens")
    system = [{"role": "system", "content": request.system}] if request.system else []
    body: JsonObject = {
        "stream_options": {"include_usage": True},
        **config.parameters,
        "model": config.model,
        "messages": system + [_message(each) for each in portable(request, _CALL_ID)],
        "stream": True,
        limit_field: request.max_output_tokens,
    }
    if request.tools:
        body["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
    return body


def _message(message: Message) -> JsonObject:
    sent: JsonObject = {"role": message.role, "content": message.text}
    if message.role == "tool":
        sent["tool_call_id"] = message.call_id
    if message.calls:
        # Never the unparsed text: servers parse past arguments, and would refuse every later request.
        sent["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.tool, "arguments": json.dumps(call.arguments, ensure_ascii=False)},
            }
            for call in message.calls
        ]
    return sent
