"""The providers under the session's loop."""

import pytest

from tests.sessions_app.inference.asking import KINDS
from tests.sessions_app.inference.sessions import run_agent
from tests.support.model import call, chunk, fail, say, stream

WRITE = call("write_file", path="a.txt", content="A")
ALLOW_WRITES = '[[rules]]\ntool = "write_file"\naction = "allow"'


def calling(*functions, **keys):
    pieces = [chunk({"tool_calls": [keys | {"function": function}]}) for function in functions]
    return stream(*pieces, chunk({}, "stop"))


@pytest.mark.parametrize("keys", [{}, {"id": "same"}, {"index": 0}])
def test_each_real_call_gets_one_request_whatever_its_id_and_index(home, model, keys):
    writes = [{"name": "write_file", "arguments": f'{{"path": "{name}", "content": ""}}'} for name in "ab"]
    model.script(calling(*writes, **keys))

    session = run_agent(home, model.config())

    asked = session.payloads("approval.requested")
    assert [request.terms.call.arguments["path"] for request in asked] == ["a", "b"]


def test_a_call_with_no_arguments_runs_and_its_id_may_repeat_across_turns_and_providers(home, model):
    listing = calling({"name": "list_dir", "arguments": ""}, id="call:0")
    model.script(listing, listing, fail(401), say("Empty."))
    config = model.config(fallback="other") + model.config("other", "anthropic")

    session = run_agent(home, config, tools=["list_dir"])

    assert (session.row.status, model.refusals) == ("completed", [])
    assert len(session.payloads("tool.completed")) == 2
    assert session.row.estimated_calls == 2


def test_a_call_written_as_prose_is_never_run(home, model):
    home.write("policy.toml", ALLOW_WRITES)
    model.script(say('{"name": "write_file", "arguments": {"path": "a.txt", "content": "A"}}'))

    session = run_agent(home, model.config())

    assert (session.row.status, session.payloads("tool.started")) == ("completed", [])
    assert not (session.workspace / "a.txt").exists()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("ending", ["length", "drop", "end"])
def test_a_call_that_is_always_cut_has_no_effect_and_fails_as_the_providers_fault(home, model, kind, ending):
    home.write("policy.toml", ALLOW_WRITES)
    model.respond_with(lambda request: WRITE.but(ending=ending))

    session = run_agent(home, model.config(kind=kind))

    assert (session.row.failure_reason, session.row.failure_attribution) == ("reply_truncated", "provider")
    assert len(model.requests) == 2
    assert not [event for event in session.events() if event.type.startswith(("tool.", "approval."))]
    assert not (session.workspace / "a.txt").exists()


@pytest.mark.parametrize("kind", KINDS)
def test_a_call_that_is_cut_once_runs_once_and_is_priced(home, model, kind):
    home.write("policy.toml", ALLOW_WRITES)
    model.script(WRITE.but(ending="length"), WRITE, say("Written."))

    session = run_agent(home, model.config(kind=kind, prices={"input": 1000, "output": 2000}))

    assert (session.row.status, len(session.payloads("tool.started"))) == ("completed", 1)
    assert (session.row.input_tokens, session.row.cost) == (30, pytest.approx(0.06))
