"""Against a real server. The model is tiny, so these check the shape of what happens, not its judgement."""

import pytest

from sessions_app.inference import registry
from sessions_app.inference.base import Message, ModelRequest, ProviderError
from tests.sessions_app.inference.sessions import run_agent

pytestmark = pytest.mark.parametrize("kind", ["openai", "anthropic"])


def test_a_real_model_calls_a_tool_and_is_given_its_result(home, real_model, kind):
    files = {"notes.txt": "The meeting is at noon."}

    session = run_agent(
        home, real_model.config(kind=kind), tools=["read_file"], prompt="Read the file notes.txt", files=files
    )

    replies = session.payloads("inference.completed")
    assert session.row.status == "completed", session.row.failure_message
    assert replies[0].calls[0].tool == "read_file"
    assert session.payloads("tool.completed")[0].call_id == replies[0].calls[0].call_id
    assert session.state.outputs["work"]["text"] == replies[-1].text
    assert all(reply.usage.output_tokens and not reply.usage.estimated for reply in replies)
    assert replies[1].usage.input_tokens > replies[0].usage.input_tokens
    assert registry.health()[0].healthy


@pytest.mark.parametrize(
    ("text", "reason"),
    [("Count to fifty.", "reply_truncated"), ("word " * 50_000, "context_overflow")],
    ids=["output", "input"],
)
def test_a_real_servers_limits_are_recognised(home, real_model, kind, text, reason):
    home.write("config.toml", real_model.config(kind=kind))
    request = ModelRequest("", (Message("user", text),), (), max_output_tokens=2)

    with pytest.raises(ProviderError) as caught:
        registry.route(None)[0].complete(request, on_text=lambda text: None, is_cancelled=lambda: False)

    assert caught.value.reason == reason
