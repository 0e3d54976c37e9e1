"""Against a real server. The model is tiny, so these check the shape of what happens, not its judgement."""

import pytest

from sessions_app.inference import registry
from sessions_app.inference.base import Message, ModelRequest, ProviderError
from tests.sessions_app.inference.asking import KINDS
from tests.sessions_app.inference.sessions import run_agent

pytestmark = pytest.mark.parametrize("kind", KINDS)


# The model needs every core, so it slows far more than other tests do on a busy machine.
@pytest.mark.timeout(600)
def test_a_real_model_calls_a_tool_and_is_given_its_result(home, real_model, kind):
    files = {"notes.txt": "The meeting is at noon."}

    session = run_agent(
        home, real_model.config(kind=kind), tools=["read_file"], prompt="Read the file notes.txt", files=files
    )

    replies = session.payloads("inference.completed")
    # Whether it then stops, rambles or calls again is its own judgement.
    assert session.row.status == "completed" or session.row.failure_reason in ("max_turns", "reply_truncated")
    assert replies[0].calls[0].tool == "read_file"
    assert session.payloads("tool.completed")[0].call_id == replies[0].calls[0].call_id
    assert {failed.reason for failed in session.payloads("inference.failed")} <= {"reply_truncated"}
    assert all(reply.usage.output_tokens and not reply.usage.estimated for reply in replies)
    second = session.payloads("inference.completed", "inference.failed")[1]
    assert second.usage.input_tokens > replies[0].usage.input_tokens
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
