"""What holds for all three APIs, through their SDKs and a real socket."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from threading import Barrier

import pytest

from events_app.payloads.inference import Usage
from sessions_app.inference import network
from sessions_app.inference.base import Message, ModelCall, ProviderError
from tests.sessions_app.inference.asking import KINDS, ask, provider_on
from tests.support.model import Answer, Raw, ScriptedModel, call, calls, fail, hang, say, stream
from tests.support.services import free_port, wait_until

pytestmark = pytest.mark.parametrize("kind", KINDS)


def failure(provider, **options):
    with pytest.raises(ProviderError) as caught:
        ask(provider, **options)
    return caught.value


def test_text_streams_in_pieces_and_comes_back_whole_with_its_usage(model, kind):
    model.script(say("Good ", "morning").but(usage=(12, 3)))
    heard = []

    reply = ask(provider_on(model, kind), on_text=heard.append)

    assert heard == ["Good ", "morning"]
    assert (reply.text, reply.calls) == ("Good morning", ())
    assert reply.usage == Usage(input_tokens=12, output_tokens=3)


def test_several_calls_come_back_in_order_and_their_results_are_paired(model, kind):
    model.script(calls(call("read_file", path="é.txt"), call("list_dir"), text="Looking."), say("Done."))
    provider = provider_on(model, kind)

    reply = ask(provider)
    results = [Message("tool", "", call_id=made.id) for made in reply.calls]
    history = [Message("user", "Hi"), Message("assistant", reply.text, reply.calls), *results]

    assert [(made.tool, made.arguments) for made in reply.calls] == [
        ("read_file", {"path": "é.txt"}),
        ("list_dir", {}),
    ]
    assert ask(provider, [*history, Message("user", "And hurry.")]).text == "Done."


def test_a_history_with_odd_call_ids_and_tool_names_is_accepted(model, kind):
    model.script(say("Done."))
    history = [Message("user", "Hi")]
    for call_id in ("call_0", "call_0", "functions.list_dir:0", "c00000001", "x" * 200):
        history.append(Message("assistant", "", (ModelCall(call_id, "list dir?", {}, unparsed="{oops"),)))
        history.append(Message("tool", "ok", call_id=call_id))

    assert ask(provider_on(model, kind), history).text == "Done."
    assert "oops" not in json.dumps(model.requests)
    assert json.dumps(model.requests).count("list_dir_") == 5


def test_blank_messages_are_accepted(model, kind):
    model.script(say("Done."))
    history = [
        Message("user", " "),
        Message("assistant", "Hm"),
        Message("user", "Go"),
        Message("assistant", ""),
    ]

    assert ask(provider_on(model, kind), [*history, Message("user", "Again")]).text == "Done."


@pytest.mark.parametrize("usage", [None, (0, 0)])
def test_missing_usage_is_not_reported_as_free(model, kind, usage):
    model.script(say("Hi").but(usage=usage))

    assert ask(provider_on(model, kind)).usage is None


@pytest.mark.parametrize("text", ['{"path": ', "[1]", '"text"', '{"a":' * 40 + "1" + "}" * 40, "[" * 5000])
def test_arguments_that_are_not_a_json_object_are_kept_unparsed(model, kind, text):
    model.script(Answer(calls=(("read_file", text),)))

    [made] = ask(provider_on(model, kind)).calls

    assert (made.arguments, made.unparsed) == ({}, text.strip())


def test_a_split_emoji_is_joined_and_a_lone_surrogate_is_replaced(model, kind):
    model.script(say("\ud83d", "\ude00", " \0 \ud800"))

    assert ask(provider_on(model, kind)).text == "😀 \0 \N{REPLACEMENT CHARACTER}"


@pytest.mark.parametrize("ending", ["length", "end", "drop"])
@pytest.mark.parametrize(
    "reply", [call("read_file", path="a"), Answer(calls=(("read_file", '{"pa'),)), say("Half a")]
)
def test_a_reply_that_is_cut_short_gives_nothing(model, kind, ending, reply):
    model.script(reply.but(ending=ending))

    error = failure(provider_on(model, kind))

    assert error.reason == "reply_truncated"
    assert error.usage == (Usage(input_tokens=10, output_tokens=5) if ending == "length" else None)
    assert len(model.requests) == 1


def test_a_broken_call_at_the_token_limit_is_cut_whatever_the_server_says(model, kind):
    model.script(Answer(calls=(("read_file", '{"pa'),), usage=(10, 100)))

    assert failure(provider_on(model, kind)).reason == "reply_truncated"


def test_a_refusal_is_not_an_answer(model, kind):
    model.script(say("I will").but(ending="refusal"))

    assert failure(provider_on(model, kind)).reason == "provider_rejected"


@pytest.mark.parametrize(
    ("status", "reason"),
    [
        (400, "provider_rejected"),
        (401, "provider_unauthorized"),
        (403, "provider_unauthorized"),
        (404, "provider_rejected"),
        (408, "provider_error"),
        (413, "context_overflow"),
        (429, "provider_rate_limited"),
        (500, "provider_error"),
        (529, "provider_error"),
    ],
)
def test_an_error_status_is_classified_and_the_sdk_does_not_retry(model, kind, status, reason):
    model.respond_with(lambda request: fail(status, message="Not today."))

    error = failure(provider_on(model, kind))

    assert (error.reason, str(error)) == (reason, f"HTTP {status}: Not today.")
    assert len(model.requests) == 1


def test_retry_after_is_read_as_seconds_or_as_a_date(model, kind):
    date = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    model.script(fail(429, retry_after=7), fail(503, retry_after=date), fail(429))
    provider = provider_on(model, kind)

    waits = [failure(provider).retry_after for _ in range(3)]

    assert waits == [7, pytest.approx(3600, abs=120), None]


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        ({"type": "overloaded_error", "message": "Overloaded"}, "provider_error"),
        ({"type": "rate_limit_error", "message": "Slow down"}, "provider_rate_limited"),
        ({"code": 500, "message": "Context size has been exceeded."}, "context_overflow"),
    ],
)
def test_an_error_in_the_middle_of_a_stream_is_classified(model, kind, error, reason):
    model.script(stream({"type": "error", "error": error}))

    raised = failure(provider_on(model, kind))

    assert raised.reason == reason
    assert error["message"] in str(raised)


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (Raw(200, "event: message_start\ndata: {oops\n\n"), "reply_invalid"),
        (Raw(200, "event: message_start\ndata: [1]\n\n"), "reply_invalid"),
        (
            stream(
                {"type": "response.completed", "response": {"usage": "many"}, "usage": "many"},
                {"type": "message_delta"},
            ),
            "reply_invalid",
        ),
        (Raw(200, "{", {"Content-Type": "application/json"}), "reply_invalid"),
        (Raw(200, '{"error": "No such model"}', {"Content-Type": "application/json"}), "provider_error"),
        (Raw(200, "<h1>Welcome</h1>", {"Content-Type": "text/html"}), "provider_rejected"),
        (Raw(502, "<h1>Bad gateway</h1>" * 1000), "provider_error"),
        (Raw(200, ""), "reply_truncated"),
    ],
)
def test_nonsense_from_a_server_is_a_short_provider_error(model, kind, reply, reason):
    model.script(reply)

    error = failure(provider_on(model, kind))

    assert error.reason == reason
    assert len(str(error)) < 700


def test_a_response_over_the_size_limit_is_refused(model, kind):
    model.script(Raw(500, "x" * (network.MAX_RESPONSE_BYTES + 1)))

    assert str(failure(provider_on(model, kind))) == "The reply is over 64 MiB."


def test_a_closed_port_is_unreachable(model, kind):
    address = f"http://127.0.0.1:{free_port()}"

    error = failure(provider_on(model, kind, base_url=address))

    assert error.reason == "provider_unreachable"
    assert address in str(error)


@pytest.mark.parametrize("silence", [hang(), say("Well").but(ending="hang")])
@pytest.mark.parametrize("limit", ["timeout", "max_duration"])
def test_a_silent_server_times_out(model, kind, silence, limit):
    model.script(silence)

    error = failure(provider_on(model, kind, **{limit: "0.2s"}))

    assert error.reason == "provider_unreachable"
    assert f"0.2s ({limit})" in str(error)


@pytest.mark.parametrize("silence", [hang(), say("Well").but(ending="hang")])
def test_cancelling_hangs_up_on_a_silent_server(model, kind, silence):
    model.script(silence)

    error = failure(provider_on(model, kind), is_cancelled=lambda: bool(model.requests))

    assert error.reason == "cancelled"
    wait_until(lambda: model.abandoned == 1)


def test_calls_run_side_by_side_and_each_gets_its_own_reply(model, kind):
    all_arrived = Barrier(12, timeout=60)

    def echo(request):
        all_arrived.wait()
        return say(json.dumps(request.get("messages") or request["input"]))

    model.respond_with(echo)
    provider = provider_on(model, kind)

    with ThreadPoolExecutor(12) as pool:
        replies = list(pool.map(lambda n: ask(provider, [Message("user", f"<{n}>")]), range(12)))

    assert all(f"<{n}>" in reply.text for n, reply in enumerate(replies))


@pytest.mark.parametrize("key", [None, "configured-key"])
def test_nothing_is_taken_from_the_environment_but_the_named_key(model, kind, key, monkeypatch, tmp_path):
    with ScriptedModel() as elsewhere:
        for vendor in ("OPENAI", "ANTHROPIC"):
            for name in ("API_KEY", "ADMIN_KEY", "AUTH_TOKEN", "ORG_ID", "PROJECT_ID", "PROFILE"):
                monkeypatch.setenv(f"{vendor}_{name}", "ambient")
            monkeypatch.setenv(f"{vendor}_CUSTOM_HEADERS", "X-Extra: ambient\nauthorization: Bearer ambient")
            monkeypatch.setenv(f"{vendor}_BASE_URL", elsewhere.url)
        monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", str(tmp_path))
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, elsewhere.url)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("TEST_KEY", " configured-key\n")
        # The client is made on first use, which must be under these variables.
        network._client.cache_clear()
        model.script(say("Hi"))

        ask(provider_on(model, kind, **({"api_key_env": "TEST_KEY"} if key else {})))

        assert elsewhere.requests == []
    assert "ambient" not in json.dumps(model.headers)
    assert model.headers[0]["authorization"] == f"Bearer {key or 'none'}"


def test_a_redirect_is_not_followed(model, kind):
    with ScriptedModel() as elsewhere:
        model.script(Raw(307, "", {"Location": f"{elsewhere.url}/v1/messages"}))

        error = failure(provider_on(model, kind))

        assert (error.reason, elsewhere.requests) == ("provider_rejected", [])


def test_a_configured_proxy_is_used(model, kind):
    with ScriptedModel() as proxy:
        proxy.script(say("By proxy."))

        assert ask(provider_on(model, kind, proxy=proxy.url)).text == "By proxy."
    assert model.requests == []


@pytest.mark.parametrize("value", ["", "clé", "two\nlines"])
def test_an_unusable_key_is_named_and_nothing_is_sent(model, kind, value, monkeypatch):
    monkeypatch.setenv("TEST_KEY", value)

    error = failure(provider_on(model, kind, api_key_env="TEST_KEY"))

    assert (error.reason, model.requests) == ("provider_not_configured", [])
    assert "TEST_KEY" in str(error)


def test_a_key_that_the_server_quotes_is_masked(model, kind, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "configured-key")
    model.script(fail(401, message="Incorrect API key provided: configured-key"))

    assert "configured-key" not in str(failure(provider_on(model, kind, api_key_env="TEST_KEY")))


def test_parameters_from_the_config_are_sent(model, kind):
    model.script(say("Hi"))

    ask(provider_on(model, kind, parameters={"temperature": 0.2}))

    [sent] = model.requests
    assert (sent["temperature"], sent["max_output_tokens" if kind == "responses" else "max_tokens"]) == (
        0.2,
        100,
    )
