"""Scripted models that stream as a vendor does, and refuse what that vendor refuses.

Each rule names its source: a vendor's page, an installed package's file, or a report that quotes the
vendor's error. Every reply comes with reasoning, which these servers recognise when it is sent back.
"""

import hashlib
import json
import re
from itertools import pairwise

from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from tests.support.model import ScriptedModel, chunk, say
from tests.support.model_dialects import DIALECTS

# The tokens that a model thinks for before it writes anything.
THINKS_FOR = 3000
OUTPUT_TOKENS = 200
SUMMARY = "I have read sums.py, and add subtracts."


class Vendor(ScriptedModel):
    kind, route, limit_field = "openai", "/v1/chat/completions", "max_tokens"

    def __init__(self):
        super().__init__()
        self.dialects = {self.route: (self._problem, self._events)}
        self.issued = []
        # For each accepted request that offered tools, the reasoning that it gave back.
        self.returned = []

    def table(self, name="local", **keys):
        return self.config(name, self.kind, model=self.model, **keys)

    def _reply_to(self, request, headers, problem):
        if problem or request.get("tools"):
            return super()._reply_to(request, headers, problem)
        return say(SUMMARY)

    def _problem(self, request):
        self._request = request
        problem = DIALECTS[self.route][0](request) or next(self.broken_rules(request), None)
        if request.get("tools") and not problem:
            self.returned.append([each for each in self.issued if each in json.dumps(request)])
        return problem

    def _events(self, answer, ids):
        self.issued.append(f"{self.model}/{len(self.issued)}/{self.seal(self._request)}.")
        usage = (len(json.dumps(self._request)) // 4, OUTPUT_TOKENS)
        answer = answer.but(thinking="Let me see.", signature=self.issued[-1], usage=usage)
        if self._request[self.limit_field] <= THINKS_FOR:
            answer = answer.but(pieces=(), calls=(), ending="length")
        return self.stream(answer, ids)

    def seal(self, request):
        return ""

    def stream(self, answer, ids):
        return DIALECTS[self.route][1](answer, ids)


def _schemas_in(value):
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _schemas_in(item)


class OpenAI(Vendor):
    kind, route, limit_field, model = "responses", "/v1/responses", "max_output_tokens", "gpt-6.2-sol"

    def broken_rules(self, request):
        # Source: openai/types/responses/response_create_params.py.
        for name in request.keys() - ResponseCreateParamsStreaming.__annotations__.keys():
            yield f"Unknown parameter: {name}."
        # The server acts as it does for an organisation with zero data retention. Source: `include`, there.
        if request.get("store") is not False:
            yield "Nothing can be stored for this organisation."
        for before, item in pairwise([{}, *request["input"]]):
            # Source: the error quoted in github.com/openai/openai-agents-python/issues/919.
            if item.get("type") == "reasoning" and not item.get("encrypted_content"):
                yield "Items are not persisted when `store` is set to false."
            # Source: openai/types/responses/response_reasoning_item_param.py.
            elif item.get("type") == "reasoning" and item["encrypted_content"] not in self.issued:
                yield "The encrypted content could not be verified."
            # An id with no reasoning before it could only be looked up in storage. Source: the same report.
            elif item.get("id") and item["type"] != "reasoning" and not before.get("id"):
                yield f"Item with id {item['id']} not found."
        for schema in _schemas_in([tool["parameters"] for tool in request.get("tools", ())]):
            # Source: github.com/openai/openai-agents-python/pull/454.
            if schema.get("type") == "object" and "properties" not in schema:
                yield "Invalid schema for function: object schema missing properties."
            # Source: the error reported in github.com/bnb-chain/bnbchain-mcp/issues/68.
            if schema.get("type") == "array" and "items" not in schema:
                yield "Invalid schema for function: array schema missing items."

    def stream(self, answer, ids):
        for event in super().stream(answer, ids):
            # Only the finished item's content is whole. Source: response_reasoning_item_param.py.
            if event["type"] == "response.output_item.added" and event["item"]["type"] == "reasoning":
                event = event | {"item": event["item"] | {"encrypted_content": answer.signature[:5]}}
            yield event


def _without_cache_marks(value):
    if isinstance(value, dict):
        return {key: _without_cache_marks(item) for key, item in value.items() if key != "cache_control"}
    return [_without_cache_marks(item) for item in value] if isinstance(value, list) else value


class Anthropic(Vendor):
    kind, route, model = "anthropic", "/v1/messages", "claude-sonnet-5-6"

    def seal(self, request):
        before = _without_cache_marks([request.get(key) for key in ("system", "tools", "messages")])
        return hashlib.sha256(json.dumps(before, sort_keys=True).encode()).hexdigest()[:16]

    def broken_rules(self, request):
        # Source: anthropic/types/beta/message_create_params.py.
        for name in request.keys() - MessageCreateParamsStreaming.__annotations__.keys():
            yield f"{name}: Extra inputs are not permitted"
        # Source: `anthropic_disallows_sampling_settings` in pydantic_ai/profiles/anthropic.py.
        for name in request.keys() & {"temperature", "top_p", "top_k"}:
            yield f"{name} is not supported for this model."
        # Source: `_limit_cache_points` in pydantic_ai/models/anthropic.
        if json.dumps(request).count('"cache_control"') > 4:
            yield "A maximum of 4 blocks with cache_control may be provided."
        for tool in request.get("tools", ()):
            # Source: the API's own error, which many public repositories quote in these words.
            if tool["input_schema"].keys() & {"oneOf", "allOf", "anyOf"}:
                yield "input_schema does not support oneOf, allOf, or anyOf at the top level"
        for place, message in enumerate(request["messages"]):
            for block in (block for block in message["content"] if block["type"] == "thinking"):
                # Source: anthropic/types/thinking_block_param.py.
                if block["signature"] not in self.issued or block["thinking"] != "Let me see.":
                    yield "Invalid `signature` in `thinking` block"
                # Source: `anthropic_binds_thinking_blocks` in pydantic_ai/profiles/anthropic.py.
                if self.seal(request | {"messages": request["messages"][:place]}) not in block["signature"]:
                    yield "The block is bound to a different conversation."


def _whole_calls(answer, call_id):
    return [
        {"id": call_id(), "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}
        for tool, arguments in answer.calls
    ]


def _last_chunk(answer, delta, *, hidden_tokens=0):
    read, written = answer.usage
    usage = {"prompt_tokens": read, "completion_tokens": written}
    reason = "length" if answer.ending == "length" else "tool_calls" if answer.calls else "stop"
    return chunk(delta, reason) | {"usage": usage | {"total_tokens": read + written + hidden_tokens}}


class Gemini(Vendor):
    model = "gemini-3.1-pro-preview"

    def broken_rules(self, request):
        # Source: ai.google.dev/gemini-api/docs/thought-signatures. A turn starts at the last user message.
        messages = request["messages"]
        start = max(place for place, message in enumerate(messages) if message["role"] == "user")
        for message in (message for message in messages[start:] if message.get("tool_calls")):
            signature = message["tool_calls"][0].get("extra_content", {}).get("google", {})
            if not signature:
                yield "Function call is missing a thought_signature in functionCall parts."
            elif signature["thought_signature"] not in [*self.issued, "skip_thought_signature_validator"]:
                yield "Corrupted thought signature."

    def stream(self, answer, ids):
        calls = _whole_calls(answer, lambda: f"function-call-{next(ids)}")
        # Of several calls, only the first is signed. Source: the same page.
        for first in calls[:1]:
            first["extra_content"] = {"google": {"thought_signature": answer.signature}}
        yield chunk({"role": "assistant", "content": "".join(answer.pieces)})
        yield _last_chunk(answer, {"tool_calls": calls}, hidden_tokens=THINKS_FOR)
        yield "[DONE]"


class DeepSeek(Vendor):
    model = "deepseek-v4-pro"

    def broken_rules(self, request):
        # Source: api-docs.deepseek.com/guides/thinking_mode.
        for message in request["messages"]:
            if message["role"] == "assistant" and "reasoning_content" not in message:
                yield "The reasoning_content in the thinking mode must be passed back to the API."

    def stream(self, answer, ids):
        return super().stream(answer.but(thinking=answer.signature), ids)


class Mistral(Vendor):
    model = "magistral-medium-latest"

    def broken_rules(self, request):
        # Source: mistral_common/base.py, and the error quoted in github.com/dnakov/anon-kode/issues/53.
        for name in request.keys() - {"model", "messages", "tools", "stream", "max_tokens"}:
            yield f"{name}: Extra inputs are not permitted"
        for before, message in pairwise(request["messages"]):
            # Source: the error quoted in github.com/charmbracelet/crush/issues/1590.
            for name in message.keys() - {"role", "content", "tool_calls", "tool_call_id"}:
                yield f"{name}: Extra inputs are not permitted"
            # Source of the rest: mistral_common/protocol/instruct/validator.py.
            if before["role"] == "tool" and message["role"] not in ("assistant", "tool"):
                yield f"Unexpected role '{message['role']}' after role 'tool'"
            for made in message.get("tool_calls", ()):
                if not re.fullmatch("[a-zA-Z0-9]{9}", made["id"]):
                    yield f"Tool call id was {made['id']} but must be a-z, A-Z, 0-9, with a length of 9."
        if request["messages"][-1]["role"] not in ("user", "tool"):
            yield "Expected last role User or Tool."

    def stream(self, answer, ids):
        thought = {"type": "thinking", "thinking": [{"type": "text", "text": answer.signature}]}
        yield chunk({"role": "assistant", "content": [thought]})
        yield chunk({"content": "".join(answer.pieces)})
        yield _last_chunk(answer, {"tool_calls": _whole_calls(answer, lambda: f"M{next(ids):08}")})
        yield "[DONE]"


VENDORS = (OpenAI, Anthropic, Gemini, DeepSeek, Mistral)
