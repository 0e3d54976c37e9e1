import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from sessions_app.hosted.advance import advance
from sessions_app.hosted.rules import chat
from tests.support.model import ScriptedModel, call, calls, fail, hang, say
from tests.support.services import wait_until
from tests.support.sessions import save_workflow, start

AGENT = """
    [stages.work]
    kind = "agent"
    prompt = "Tidy the notes."
    tools = ["read_file", "write_file", "list_dir", "update_tasks", "ask_human"]
    retry = { attempts = 3, backoff = "0.02s" }
"""
SCORE = """
    output = { type = "object", required = ["score"], properties = { score = { type = "integer" } } }
    checks = [{ that = "data.score <= 10", message = "The score is out of ten." }]
"""


@pytest.fixture
def agent(home, model):
    """Starts a session of one agent stage, with any further keys of the stage."""
    home.write("config.toml", model.config())

    def started(keys="", top=""):
        save_workflow(home, AGENT + keys, top=top)
        return start()

    return started


def told(request):
    return [message["content"] for message in request["messages"] if message["role"] in ("user", "tool")]


def in_background(session):
    def run():
        try:
            advance(session.id)
        finally:
            connection.close()

    pool = ThreadPoolExecutor(1)
    future = pool.submit(run)
    pool.shutdown(wait=False)
    return future


def test_an_agent_reads_results_until_it_answers(agent, model):
    model.script(call("read_file", path="notes.txt"), say("All ", "tidy."))
    session = agent()
    (session.workspace / "notes.txt").write_text('one "quoted"\ntwo\n')

    session.run()

    assert session.state.outputs == {"work": {"text": "All tidy."}}
    assert 'one "quoted"\ntwo' in told(model.requests[1])[-1]
    assert (session.row.turns, session.row.input_tokens, session.row.output_tokens) == (2, 20, 10)


def test_a_tool_that_the_stage_does_not_list_never_runs(agent, model):
    model.script(call("shell", command="touch x"), say("Sorry."))

    session = agent().run()

    assert not session.events("tool.assessed", "tool.started")
    assert "There is no tool 'shell' here" in told(model.requests[1])[-1]
    assert [ticket.reason for ticket in session.state.tickets] == ["call_invalid"]


def test_a_rejection_is_told_to_the_agent_which_goes_on(agent, model):
    model.script(calls(call("write_file", path="a.txt", content="x"), text="I need this."), say("Fine."))
    session = agent().run()
    assert session.payloads("approval.requested")[0].agent_reason == "I need this."

    session.decide("reject", comment="Use b.txt").run()

    assert told(model.requests[1])[-1] == "Rejected by approver-1: Use b.txt"
    assert session.state.status == "completed"


def test_an_answer_that_breaks_the_schema_or_a_check_goes_back_with_the_reasons(agent, model):
    model.script(say("Seven."), say('{"score": 70}'), say('Here:\n```JSON\n{"score": 7}\n```'))

    session = agent(SCORE).run()

    assert session.state.outputs["work"]["data"] == {"score": 7}
    assert "It is not JSON" in told(model.requests[1])[-1]
    assert "The score is out of ten." in told(model.requests[2])[-1]
    assert [event.type for event in session.events("output.refused", "output.accepted")] == [
        "output.refused",
        "output.refused",
        "output.accepted",
    ]


@pytest.mark.parametrize(
    ("keys", "reply", "reason", "requests"),
    [
        (SCORE, say("{}"), "output_invalid", 3),
        ('output = { type = "number" }', say("1e999"), "output_invalid", 3),
        (
            'output = { items = { "$ref" = "#" }, type = "array" }',
            say("[" * 190 + "1" + "]" * 190),
            "output_invalid",
            3,
        ),
        ("max_turns = 5", call("list_dir", path="."), "max_turns", 5),
        ("", call("read_file", path="missing.txt"), "repeated_failure", 4),
    ],
)
def test_an_agent_that_gets_nowhere_is_stopped_and_blamed(agent, model, keys, reply, reason, requests):
    model.respond_with(lambda request: reply)

    failure = agent(keys).run().state.failure

    assert (failure.reason, failure.attribution, len(model.requests)) == (reason, "agent", requests)


def test_a_rate_limit_is_a_deadline_in_the_log_and_holds_no_thread(agent, model):
    model.script(fail(429, retry_after=600))
    session = agent()

    advance(session.id)
    advance(session.id)

    [failed] = session.events("inference.failed")
    assert 595 < (failed.payload.retry_at - failed.at).total_seconds() <= 600
    assert (session.row.waiting_for, session.row.wake_at) == ("retry", failed.payload.retry_at)
    assert len(model.requests) == 1


@pytest.mark.parametrize(("status", "attempts"), [(500, 3), (401, 1)])
def test_retries_are_bounded_and_a_bad_key_gets_none(agent, model, status, attempts):
    model.respond_with(lambda request: fail(status))

    session = agent().run()

    assert [started.attempt for started in session.payloads("inference.started")] == [1, 2, 3][:attempts]
    assert (session.state.failure.attribution, len(session.state.tickets)) == ("provider", attempts - 1)
    assert session.row.turns == 1


def test_a_fallback_serves_for_as_long_as_the_first_provider_asked_to_be_left_alone(home, model):
    with ScriptedModel() as other:
        home.write("config.toml", model.config(fallback="other") + other.config("other", "anthropic"))
        model.script(fail(429, retry_after=600))
        other.script(call("list_dir", path="."), say("Done."))
        save_workflow(home, AGENT)

        session = start().run()

    assert [started.provider for started in session.payloads("inference.started")] == [
        "local",
        "other",
        "other",
    ]
    assert session.state.status == "completed"


def test_a_resumed_agent_keeps_its_journal_and_repeats_no_call(agent, model):
    model.script(call("write_file", path="a.txt", content="x"), fail(401), say("Done."))
    session = agent().run().decide().run()
    assert session.row.status == "failed"

    session.resume().run()

    assert (session.row.status, len(session.events("tool.started"))) == ("completed", 1)
    assert model.requests[2]["messages"] == model.requests[1]["messages"]


def test_with_no_provider_the_failure_says_so(home):
    save_workflow(home, AGENT)

    failure = start().run().state.failure

    assert (failure.reason, failure.attribution) == ("provider_not_configured", "operator")


def test_cancelling_abandons_a_model_call_and_records_its_end_as_late(agent, model):
    model.script(hang())
    session = agent()
    running = in_background(session)
    wait_until(lambda: model.requests)

    session.cancel()
    running.result(timeout=60)

    assert [event.type for event in session.events()][-2:] == ["session.cancelled", "inference.failed"]
    assert (session.payloads("inference.failed")[0].late, session.row.status) == (True, "cancelled")


def test_a_message_during_a_model_call_loses_no_reply_and_steers_the_next_turn(agent, model):
    release = threading.Event()
    model.script(say("Done.").but(after=release), say("Done, in French."))
    session = agent()
    running = in_background(session)
    wait_until(lambda: model.requests)

    session.say("Write it in French")
    release.set()
    running.result(timeout=60)

    assert told(model.requests[1])[-1] == "operator says: Write it in French"
    assert (len(model.requests), session.state.outputs["work"]["text"]) == (2, "Done, in French.")


def test_a_question_is_answered_from_the_state_and_changes_nothing(agent, model):
    model.script(call("write_file", path="a.txt", content="x"), calls(call("list_dir"), text="For approval."))
    session = agent().run()
    before = session.state

    session.say("What are you waiting for?").run()

    assert session.payloads("message.answered")[0].text == "For approval."
    assert not model.requests[1].get("tools")
    assert "a.txt" in told(model.requests[1])[0]
    assert (session.state.run, session.state.as_json()) == (before.run, before.as_json())
    assert (session.row.status, session.row.wake_at, session.row.turns) == ("waiting", None, 1)


def test_a_question_that_no_model_can_answer_does_not_fail_the_session(agent, model):
    model.script(call("write_file", path="a.txt", content="x"), fail(500))

    session = agent().run().say("Why?").run()

    assert (session.payloads("message.answered")[0].answered, session.row.status) == (False, "waiting")


@pytest.mark.parametrize(
    ("text", "route"),
    [
        ("What is left? ", "question"),
        ("Could you tell me why it failed?", "question"),
        ("Could you use tabs?", "steer"),
        ("Use tabs.", "steer"),
    ],
)
def test_a_message_is_routed_by_its_form_unless_the_sender_chooses(text, route):
    assert chat.route(text, None)[0] == route
    assert chat.route(text, "steer") == ("steer", "the sender chose it")


def test_the_task_list_is_kept_as_events_and_leaves_the_first_message_as_it_was(agent, model):
    model.script(call("update_tasks", tasks=[{"title": "Read them", "status": "in_progress"}]), say("Done."))

    session = agent().run()

    assert [task.title for task in session.state.tasks] == ["Read them"]
    assert told(model.requests[1])[0] == told(model.requests[0])[0]


def test_odd_characters_in_a_models_reply_lose_no_event(any_home, model):
    any_home.write("config.toml", model.config())
    save_workflow(any_home, AGENT)
    odd = json.dumps({"path": "a.txt", "content": "nul \0 surrogate \ud800"})
    model.script(
        say("").but(calls=(("write_file", odd), ("read_file", '{"path": NaN}'), ("no\0tool", "{}"))),
        say("nul \0 surrogate \ud800"),
    )

    session = start().run().decide(comment="nul \0").run()

    assert session.state.outputs["work"]["text"] == "nul \0 surrogate \N{REPLACEMENT CHARACTER}"
    assert (session.workspace / "a.txt").read_text() == "nul \0 surrogate \N{REPLACEMENT CHARACTER}"
    assert not model.refusals


def test_usage_that_a_provider_leaves_out_is_estimated_and_flagged(agent, model):
    model.respond_with(lambda request: call("list_dir", path=".").but(usage=None))

    session = agent(top="budget = { tokens = 2000 }").run()

    assert session.state.failure.reason == "budget_exhausted"
    assert session.row.estimated_calls == len(model.requests)


def test_a_budget_in_money_holds_and_needs_a_price(agent, model, home):
    model.respond_with(lambda request: call("list_dir", path=".").but(usage=(1_000_000, 0)))
    session = agent(top="budget = { cost = 2.5 }").run()
    assert (session.state.failure.reason, model.requests) == ("price_unknown", [])
    home.write("config.toml", model.config(prices={"input": 1, "output": 2}))

    session.resume().run()

    assert (session.state.failure.reason, session.row.cost) == ("budget_exhausted", 3)


def test_a_check_that_cannot_be_evaluated_fails_the_workflow_and_a_resume_gets_a_new_answer(agent, model):
    model.script(say("{}"), say('{"score": 7}'))
    session = agent(SCORE.replace('required = ["score"], ', "")).run()
    assert session.state.failure.reason == "expression_failed"

    session.resume().run()

    assert session.state.outputs["work"]["data"] == {"score": 7}


def test_a_models_bad_call_is_a_ticket_against_the_agent_even_on_its_last_turn(agent, model):
    model.script(call("read_file", file="notes.txt"))

    state = agent("max_turns = 1").run().state

    assert state.failure.reason == "max_turns"
    assert [(ticket.reason, ticket.attribution) for ticket in state.tickets] == [("call_invalid", "agent")]
