"""The body of a chat-completions request, kept to the rules of the vendor that it goes to.

A vendor is known by the model's name as well as by the address, because its rules hold behind a gateway too.
"""

import json
import re
from collections.abc import Iterable

from events_app.common.values import JsonObject
from sessions_app.inference import chat_reasoning, schemas
from sessions_app.inference.base import Message, ModelRequest
from sessions_app.inference.call_ids import portable
from sessions_app.inference.config import ProviderConfig

_CALL_ID = re.compile(r".{1,40}")
_MISTRAL_CALL_ID = re.compile(r"[a-zA-Z0-9]{9}")

# Each is searched for in "host model", in lower case.
_MISTRAL = re.compile(r"(mi[sx]|code?s|devs|magis|minis|pix|vox)tral")
# Mistral's own service, or the name that it gives a model. Other servers of its models need `stream_options`.
_MISTRAL_SERVICE = re.compile(r"mistral\.ai | [a-z]+tral[a-z0-9-]*-(latest|[0-9]{4})$")
_GEMINI = re.compile(r"gemini|generativelanguage\.googleapis\.com")
_DEEPSEEK = re.compile(r"deepseek(?!.*distill)|moonshot\.(ai|cn) ")

# Google documents this value for a call that Gemini did not make itself.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def request_body(request: ModelRequest, config: ProviderConfig) -> JsonObject:
    address = config.address
    vendor = f"{address.host} {config.model}".lower()
    is_mistral = bool(_MISTRAL.search(vendor))
    messages = _messages(portable(request, _MISTRAL_CALL_ID if is_mistral else _CALL_ID), is_mistral)
    replies = [message for message in messages if message["role"] == "assistant"]
    # Replies from another provider, or from before a compaction, have no reasoning to give back.
    if _GEMINI.search(vendor):
        for reply in replies:
            if "tool_calls" in reply and "reasoning_details" not in reply:
                reply["tool_calls"][0].setdefault("extra_content", _UNSIGNED)
    if _DEEPSEEK.search(vendor) or any("reasoning_content" in reply for reply in replies):
        for reply in replies:
            if not reply.keys() & {"reasoning", "reasoning_details"}:
                reply.setdefault("reasoning_content", "")
    # OpenAI's own newer models refuse `max_tokens`, which is the only name that many other servers know.
    usual_field = "max_completion_tokens" if address.is_openai and not is_mistral else "max_tokens"
    body: JsonObject = {
        **({} if _MISTRAL_SERVICE.search(vendor) else {"stream_options": {"include_usage": True}}),
        **config.parameters,
        "model": config.model,
        "messages": ([{"role": "system", "content": request.system}] if request.system else []) + messages,
        "stream": True,
        config.output_limit_field or usual_field: request.max_output_tokens,
    }
    if request.tools:
        body["tools"] = [{"type": "function", "function": schemas.offered(tool)} for tool in request.tools]
    return body


def _messages(history: Iterable[Message], is_mistral: bool) -> list[JsonObject]:
    sent: list[JsonObject] = []
    for message in history:
        roles = (sent[-1]["role"] if sent else None, message.role)
        if message.role == "assistant" and not (message.text.strip() or message.calls):
            # Mistral and Gemini refuse an empty reply.
            continue
        if roles == ("user", "user"):
            sent[-1]["content"] += f"\n\n{message.text}"
            continue
        if roles == ("tool", "user") and is_mistral:
            sent.append({"role": "assistant", "content": "I have the results."})
        sent.append(_message(message))
    return sent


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
    if message.reasoning:
        chat_reasoning.put_back(message.reasoning.blocks, sent)
    return sent
