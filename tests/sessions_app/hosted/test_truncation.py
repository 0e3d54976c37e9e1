"""Servers that are configured as larger than they are, and cut a request without a word."""

import json

import pytest

from tests.support.model import call, say
from tests.support.sessions import save_workflow, start

REAL_CONTEXT = 4096
NOTES = "A line of the notes, plain as it is, that goes on.\n" * 60


def size_of(request, messages=None):
    return len(json.dumps([messages or request["messages"], request.get("tools")])) // 4


def as_ollama_reads(request):
    """It drops the oldest messages until the rest fit, and then cuts what is left."""
    messages = request["messages"]
    while len(messages) > 1 and size_of(request, messages) > REAL_CONTEXT:
        messages = messages[1:]
    return min(size_of(request, messages), REAL_CONTEXT)


def run(home, model, prompt, reads, turns=10):
    home.write("config.toml", model.config(context_tokens=32_000))
    save_workflow(home, f'[stages.work]\nkind = "agent"\nprompt = "{prompt}"\ntools = ["read_file"]')
    session = start()
    (session.workspace / "notes.txt").write_text(NOTES)

    def respond(request):
        goes_on = request.get("tools") and len(model.requests) < turns
        reply = call("read_file", path="notes.txt") if goes_on else say("Done.")
        return reply.but(usage=(reads(request), 5))

    model.respond_with(respond)
    return session.run()


def test_a_cut_history_is_compacted_and_no_reply_to_a_cut_request_is_used(home, model):
    session = run(home, model, "Audit the notes.", as_ollama_reads, turns=20)

    outcomes = session.payloads("inference.completed", "inference.failed")
    was_cut = [size_of(request) > REAL_CONTEXT for request in model.requests]
    assert session.row.status == "completed"
    assert [outcome.type_name == "inference.failed" for outcome in outcomes] == was_cut
    assert sum(was_cut) == 1


def test_a_prompt_that_is_cut_fails_with_the_cause(home, model):
    session = run(home, model, "Audit the notes. " * 1500, as_ollama_reads)

    assert (session.row.status, session.payloads("tool.started")) == ("failed", [])
    assert "read only 4096 tokens" in session.state.failure.message
    assert "OLLAMA_CONTEXT_LENGTH" in session.state.failure.message


@pytest.mark.parametrize("reads", [size_of, lambda request: size_of(request) * 4 // 5, lambda request: 0])
def test_a_server_that_reads_it_all_is_not_suspected(home, model, reads):
    session = run(home, model, "Audit the notes.", reads)

    assert (session.row.status, session.payloads("inference.failed", "context.compacted")) == (
        "completed",
        [],
    )
