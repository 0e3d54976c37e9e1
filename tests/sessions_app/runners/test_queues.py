"""The `concurrency` of a provider, and of the tools."""

import threading

import pytest

from sessions_app import runners
from tests.support.accounts import api, signed_in
from tests.support.model import hang, say
from tests.support.pages import text_of
from tests.support.services import wait_until
from tests.support.sessions import save_workflow, start

AGENT = '[stages.work]\nkind = "agent"\nprompt = "Go"'
SLEEPS = """
[stages.work]
kind = "tool"
tool = "shell"
args.command = "sleep 600"
"""


@pytest.fixture
def runner(home):
    runner = runners.start()
    yield runner
    runner.stop()


def queued(workflow_id="job"):
    session = start(workflow_id)
    wait_until(lambda: session.row.waiting_for)
    return session


def test_sessions_take_a_providers_turns_in_order_and_delay_no_other(home, model, runner):
    home.write("config.toml", model.config(concurrency=1))
    save_workflow(home, AGENT)
    save_workflow(home, '[stages.work]\nkind = "set"', id="quick")
    model.script(hang(), *[say("Done.")] * 3)
    first = start()
    wait_until(lambda: model.requests)
    second, leaves, third, fourth = (queued() for _ in range(4))

    start("quick").wait_for("completed")
    leaves.cancel()
    assert (second.row.status, second.row.waiting_for) == ("queued", "provider:local")
    assert 'correx_queued_calls{queue="provider:local"} 3.0' in api("o", "operator").get("/metrics").text
    page = text_of(signed_in("o", "operator").get(f"/ui/sessions/{second.id}"))
    assert "Waiting its turn to call the provider local" in page
    assert len(model.requests) == 1
    first.cancel()
    fourth.wait_for("completed")

    calls = [each.events("inference.started", "inference.completed") for each in (second, third, fourth)]
    ids = [event.id for pair in calls for event in pair]
    assert (len(ids), ids) == (6, sorted(ids))
    assert leaves.events("inference.started") == []


def test_time_that_runs_out_in_a_queue_is_not_blamed_on_the_agent(home, model, runner):
    home.write("config.toml", model.config(concurrency=1))
    save_workflow(home, AGENT)
    save_workflow(home, AGENT, id="hurried", top='budget = { time = "2s" }')
    model.script(hang())
    first = start()
    wait_until(lambda: model.requests)

    failure = start("hurried").wait_for("failed").state.failure
    first.cancel()

    assert (failure.reason, failure.attribution) == ("budget_exhausted", "environment")
    assert "queued" in failure.message


def test_a_queued_call_has_no_intent_and_is_judged_again_at_its_turn(home, runner):
    home.write("config.toml", '[tools]\nconcurrency = 2\nsandbox = "off"')
    home.write("policy.toml", '[[rules]]\ntool = "shell"\naction = "allow"')
    save_workflow(home, SLEEPS)
    running = [start(), start()]
    wait_until(lambda: all(each.events("tool.started") for each in running))
    third = queued()
    assert "Waits its turn to run a tool" in text_of(signed_in("o", "operator").get("/ui/sessions"))

    home.write("policy.toml", '[[rules]]\ntool = "shell"\naction = "deny"')
    for each in running:
        each.cancel()

    assert third.wait_for("failed").state.failure.reason == "denied"
    assert third.events("tool.started") == []


def test_running_commands_hold_no_thread_each(home, runner):
    home.write("config.toml", '[tools]\nsandbox = "off"')
    home.write("policy.toml", '[[rules]]\ntool = "shell"\naction = "allow"')
    save_workflow(home, SLEEPS)
    before = threading.active_count()

    running = [start() for _ in range(40)]
    wait_until(lambda: all(each.events("tool.started") for each in running))
    wait_until(lambda: threading.active_count() < before + 25)

    for each in running:
        each.cancel()
    wait_until(lambda: all(each.events("tool.failed") for each in running))
