"""Reasoning in a reply's text or fields, the API that an address means, and a server's real context."""

import json

import pytest

from sessions_app.inference.addresses import address_of
from sessions_app.inference.base import Message
from sessions_app.inference.think_tags import Split
from tests.sessions_app.inference.asking import HELLO, KINDS, ask, provider_on
from tests.sessions_app.inference.sessions import run_agent
from tests.support import model as scripted
from tests.support.model import Raw, chunk, say, stream
from tests.support.sessions import save_workflow, start

DRAFT = 'Perhaps:\n```json\n{"ship": true}\n```\nNo, the tests fail.'
ANSWER = '{"ship": false}'


@pytest.mark.parametrize(
    ("text", "reasoning", "answer"),
    [
        (f"<think>{DRAFT}</think>\n{ANSWER}", DRAFT, ANSWER),
        (f"{DRAFT}\n</think>\n\n{ANSWER}", DRAFT, ANSWER),
        (f"[THINK]{DRAFT}[/THINK]{ANSWER}", DRAFT, ANSWER),
        (f"<think>One</think><think>Two</think>{ANSWER}", "One\n\nTwo", ANSWER),
        (f"<think>{DRAFT}", DRAFT, ""),
        (f"Ship it? No </think> {ANSWER}", "Ship it? No", ANSWER),
        (f'A 5" disk.</think>{ANSWER}', 'A 5" disk.', ANSWER),
    ],
)
def test_text_between_think_tags_is_reasoning(text, reasoning, answer):
    split = Split(text)

    assert (split.reasoning, split.answer) == (reasoning, answer)


@pytest.mark.parametrize(
    "text",
    [
        "Strip the `</think>` tag.",
        '{"tag": "</think>"}',
        "Use <think> and </think>.",
        "```\n</think>\n```",
        "The parser now strips '<think>' and '</think>' from a reply.",
        "It drops **<think>** blocks, and the tests pass.",
        "Reasoning (<think>...</think>) is hidden.",
        "It splits at '</think>' and keeps the rest.",
        "All that comes before </think> is dropped.",
        "The stream may end without </think>. That is handled.",
    ],
)
def test_a_tag_that_is_talked_about_stays_in_the_answer(text):
    assert Split(text).answer == text


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("opening", ["<think>", ""])
def test_a_draft_in_the_reasoning_is_never_the_output(home, model, kind, opening):
    home.write("config.toml", model.config(kind=kind))
    model.script(say(opening, DRAFT, "</th", "ink>", ANSWER))
    save_workflow(home, '[stages.work]\nkind = "agent"\nprompt = "Ship?"\noutput = { type = "object" }')

    assert start().run().state.outputs["work"]["data"] == {"ship": False}


def test_reasoning_details_go_back_whole(model):
    signed = {"type": "reasoning.text", "index": 0}
    encrypted = {"type": "reasoning.encrypted", "index": 1, "data": "opaque"}
    pieces = [signed | {"text": "Let me "}, signed | {"text": "see.", "signature": "s"}, encrypted]
    thoughts = [chunk({"reasoning_details": [piece]}) for piece in pieces]
    model.script(stream(*thoughts, chunk({"content": "Hi"}, "stop"), "[DONE]"), say("Bye"))
    provider = provider_on(model)

    first = ask(provider)
    ask(provider, [*HELLO, Message("assistant", first.text, reasoning=first.reasoning), *HELLO])

    returned = model.requests[1]["messages"][-2]["reasoning_details"]
    assert returned == [signed | {"text": "Let me see.", "signature": "s"}, encrypted]


def test_tokens_that_only_the_total_reports_are_counted(model):
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 4110}
    model.script(stream(chunk({"content": "Hi"}, "stop") | {"usage": usage}, "[DONE]"))

    counted = ask(provider_on(model)).usage

    assert (counted.input_tokens, counted.output_tokens) == (100, 4010)


@pytest.mark.parametrize(
    ("url", "api", "path"),
    [
        ("https://api.openai.com/v1", "responses", "/v1"),
        ("https://a.openai.azure.com", "responses", "/openai/v1"),
        ("https://a.cognitiveservices.azure.com/openai/responses?api-version=1", "responses", "/openai"),
        ("https://a.services.ai.azure.com/openai/v1", "responses", "/openai/v1"),
        ("https://a.services.ai.azure.com/models?api-version=1", "chat", "/models"),
        ("https://a.openai.azure.com/openai/deployments/d?api-version=1", "chat", "/openai/deployments/d"),
        ("https://api.deepseek.com/v1", "chat", "/v1"),
        ("https://api.openai.com.example.com/v1", "chat", "/v1"),
    ],
)
def test_an_address_decides_the_api(url, api, path):
    address = address_of(url, None)

    assert (address.api, address.root) == (api, f"https://{address.host}{path}")
    assert address.query == ({"api-version": "1"} if "?" in url else {})


@pytest.mark.parametrize(
    ("route", "told"),
    [
        ("/api/ps", {"models": [{"name": f"{scripted.MODEL_NAME}:latest", "context_length": 4096}]}),
        ("/props", {"default_generation_settings": {"n_ctx": 4096}}),
    ],
)
def test_a_prompt_that_the_server_says_it_cannot_hold_is_never_sent(home, model, route, told):
    model.pages[route] = Raw(200, json.dumps(told), {"Content-Type": "application/json"})

    session = run_agent(home, model.config(context_tokens=32_000), prompt="Audit the notes. " * 1500)

    assert (session.row.failure_reason, model.requests) == ("context_too_small", [])
    assert "4096" in session.row.failure_message.replace(",", "")
