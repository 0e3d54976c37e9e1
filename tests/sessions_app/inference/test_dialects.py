import json
from datetime import UTC, datetime

import pytest

from events_app.payloads.inference import Usage
from sessions_app.inference import chat_request, errors
from sessions_app.inference.base import Message, ModelRequest, ProviderError
from sessions_app.inference.config import ProviderConfig
from sessions_app.inference.prices import cost_of
from tests.sessions_app.inference.asking import HELLO, ask, provider_on
from tests.support.model import chunk, say, stream

CACHED = Usage(input_tokens=1000, output_tokens=50, cache_read_tokens=700, cache_write_tokens=200)


def config(**keys):
    return ProviderConfig(**{"kind": "openai", "base_url": "http://127.0.0.1:1/v1", "model": "mine"} | keys)


def test_anthropic_is_asked_to_cache_tools_system_prompt_and_history(model):
    model.script(say("Hi"))
    history = [Message(role, text) for text in "123" for role in ("user", "assistant")][:-1]

    ask(provider_on(model, "anthropic"), history)

    [sent] = model.requests
    assert "cache_control" in sent["tools"][-1]
    assert "cache_control" in sent["system"][-1]
    assert ["cache_control" in turn["content"][-1] for turn in sent["messages"]] == [0, 0, 1, 0, 1]
    assert json.dumps(sent).count("cache_control") == 4


def test_anthropic_is_reached_with_or_without_v1_in_its_address(model):
    model.script(say("Hi"))

    assert ask(provider_on(model, "anthropic", base_url=f"{model.url}/v1/")).text == "Hi"


def test_cached_tokens_are_counted_the_same_way_in_both_dialects(model):
    details = {"cached_tokens": 700, "cache_write_tokens": 200}
    counts = {"input_tokens": 100, "cache_read_input_tokens": 700, "cache_creation_input_tokens": 200}
    model.script(
        stream(
            chunk({"content": "Hi"}, "stop"),
            {"usage": {"prompt_tokens": 1000, "completion_tokens": 50, "prompt_tokens_details": details}},
        ),
        stream(
            {"type": "message_start", "message": {"usage": counts | {"output_tokens": 1}}},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 50}},
        ),
    )

    assert [ask(provider_on(model, kind)).usage for kind in ("openai", "anthropic")] == [CACHED, CACHED]


def test_a_reply_that_fills_the_context_is_an_overflow(model):
    ending = {"type": "message_delta", "delta": {"stop_reason": "model_context_window_exceeded"}}
    model.script(stream({"type": "message_start", "message": {}}, ending))

    with pytest.raises(ProviderError) as caught:
        ask(provider_on(model, "anthropic"))

    assert caught.value.reason == "context_overflow"


@pytest.mark.parametrize(
    ("keys", "field"),
    [
        ({}, "max_tokens"),
        ({"base_url": "https://api.openai.com/v1", "api": "chat"}, "max_completion_tokens"),
        ({"base_url": "https://a.cognitiveservices.azure.com/openai/v1"}, "max_completion_tokens"),
        ({"base_url": "https://a.services.ai.azure.com/openai/v1"}, "max_completion_tokens"),
        ({"base_url": "https://a.services.ai.azure.com/models"}, "max_tokens"),
        ({"output_limit_field": "max_completion_tokens"}, "max_completion_tokens"),
    ],
)
def test_the_output_limit_goes_under_the_name_that_the_server_knows(keys, field):
    body = chat_request.request_body(ModelRequest("", HELLO, (), 100), config(**keys))

    assert body.keys() == {"model", "messages", "stream", "stream_options", field}


@pytest.mark.parametrize(
    "said",
    [
        "This model's maximum context length is 8192 tokens. However, your messages resulted in 9000 tokens.",
        "Your input exceeds the context window of this model.",
        "prompt is too long: 210000 tokens > 200000 maximum",
        "input length and `max_tokens` exceed context limit: 199000 + 8192 > 200000",
        "request (5000 tokens) exceeds the available context size (4096 tokens), try increasing it",
        "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
        "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
        "Input is too long for requested model.",
        "`inputs` tokens + `max_new_tokens` must be <= 4096.",
        "Please reduce the length of the messages or completion.",
    ],
)
def test_an_overflow_is_recognised_however_it_is_worded(said):
    for body in (said, {"error": {"message": said}}, [{"error": {"message": said}}], {"detail": said}):
        error = errors.from_response(400, body, {}, key=None)

        assert (error.reason, str(error)) == ("context_overflow", f"HTTP 400: {said}")


@pytest.mark.parametrize(
    ("status", "error", "reason"),
    [
        (400, {"code": "context_length_exceeded", "message": "Too much."}, "context_overflow"),
        (429, {"message": "Too many tokens. Reduce the length of the messages."}, "provider_rate_limited"),
        (429, {"code": "insufficient_quota", "message": "Check your plan."}, "provider_rejected"),
        (500, {"message": "context deadline exceeded"}, "provider_error"),
        (400, {"message": "max_tokens is too large"}, "provider_rejected"),
    ],
)
def test_errors_that_look_alike_are_told_apart(status, error, reason):
    assert errors.from_response(status, {"error": error}, {}, key=None).reason == reason


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "0"}, 0),
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after": "2", "retry-after-ms": "1200"}, 1.2),
        ({"retry-after": "Thu, 01 Jan 2026 00:01:00 GMT"}, 60),
        ({"retry-after": "Thu Jan  1 00:01:00 2026"}, 60),
        ({"retry-after": "Wed, 01 Jan 2025 00:00:00 GMT"}, 0),
        ({"retry-after": "9" * 400}, 86400),
        *[
            ({"retry-after": text}, None)
            for text in ("", "soon", "nan", "-1", "Thu, 99 Jan 2026 00:00:00 GMT")
        ],
    ],
)
def test_retry_after_is_bounded_and_nonsense_is_ignored(headers, seconds):
    assert errors.retry_after(headers, datetime(2026, 1, 1, tzinfo=UTC)) == seconds


@pytest.mark.parametrize(
    ("keys", "dollars"),
    [
        ({"prices": {"input": 2, "output": 10}}, 0.0025),
        ({"prices": {"input": 2, "output": 10, "cache_read": 0, "cache_write": 4}}, 0.0015),
        ({"model": "claude-sonnet-4-5", "prices": {"input": 0, "output": 0}}, 0),
        # $3 for input, $15 for output, $0.30 for a cache read and $3.75 for a write.
        ({"model": "claude-sonnet-4-5", "base_url": "https://api.anthropic.com"}, 0.00201),
        ({"model": "claude-sonnet-4-5", "prices_of": "anthropic"}, 0.00201),
        ({"model": "gpt-4o", "base_url": "https://eu.api.openai.com/v1"}, 0.002125),
    ],
)
def test_the_price_comes_from_the_config_or_else_from_the_list(keys, dollars):
    assert cost_of(CACHED, config(**keys)) == pytest.approx(dollars)


def test_an_unknown_model_has_no_price_rather_than_a_price_of_nothing():
    assert cost_of(CACHED, config()) is None


@pytest.mark.parametrize("address", ["http://127.0.0.1:11434/v1", "https://llm.example.com/v1"])
@pytest.mark.parametrize("name", ["deepseek-chat", "gpt-4o", "mistral-small-latest"])
def test_a_model_of_ones_own_is_not_charged_the_price_of_a_hosted_namesake(address, name):
    assert cost_of(CACHED, config(base_url=address, model=name)) is None


@pytest.mark.parametrize(
    ("kind", "address", "vendor"),
    [
        ("openai", "https://api.openai.com/v1", "openai"),
        ("openai", "https://shop.openai.azure.com", "azure.ai.openai"),
        ("openai", "https://shop.services.ai.azure.com/models", "azure.ai.inference"),
        ("openai", "https://generativelanguage.googleapis.com/v1beta/openai", "gcp.gemini"),
        ("openai", "https://europe-west4-aiplatform.googleapis.com/v1", "gcp.vertex_ai"),
        ("openai", "https://bedrock-runtime.eu-west-1.amazonaws.com/openai/v1", "aws.bedrock"),
        ("openai", "https://api.mistral.ai/v1", "mistral_ai"),
        ("anthropic", "https://api.deepseek.com/anthropic", "deepseek"),
        ("anthropic", "https://gateway.example.com", "anthropic"),
        ("openai", "https://api.inbox.ai/v1", "openai"),
    ],
)
def test_the_vendor_has_the_name_that_opentelemetry_gives_it(kind, address, vendor):
    assert config(kind=kind, base_url=address).address.vendor == vendor
