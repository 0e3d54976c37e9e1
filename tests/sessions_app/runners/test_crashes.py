"""Each test runs on both runners: embedded on SQLite, and Procrastinate on PostgreSQL."""

import os
import signal
from datetime import UTC, datetime

from events_app import store
from tests.sessions_app.runners.effects import NO_SANDBOX, POLICY, effects, stage
from tests.support.model import call, hang, say
from tests.support.server import Server, run_correx
from tests.support.services import wait_until
from tests.support.sessions import save_workflow, start

AGENT = """
    [stages.work]
    kind = "agent"
    prompt = "{{ inputs.task }}"
    tools = ["write_file", "list_dir"]
"""
TASK = 'inputs.task = { type = "string" }'


def asked(model, task):
    return [request for request in model.requests if request["messages"][0]["content"] == task]


def test_kill_9_loses_nothing_acknowledged_and_repeats_no_effect(any_home, model):
    """Sessions are waiting, in a model call and in a tool when the server dies."""

    def respond(request):
        task = request["messages"][0]["content"]
        count = len(asked(model, task))
        if task == "wait":
            return call("write_file", path="a.txt", content="x") if count == 1 else say("Written.")
        if task == "think":
            return hang() if count == 1 else say("Thought.")
        return hang() if count == 2 else call("list_dir", path=".")

    model.respond_with(respond)
    any_home.write("config.toml", NO_SANDBOX + model.config())
    any_home.write("policy.toml", POLICY)
    save_workflow(any_home, AGENT, id="agent", top=TASK)
    save_workflow(any_home, AGENT, id="budgeted", top=f"{TASK}\nbudget = {{ turns = 3 }}")
    save_workflow(any_home, stage("slow", then="cat gate", next="after") + stage("after"), id="slow")
    save_workflow(any_home, '[stages.ask]\nkind = "approval"\nmessage = "Go?"\ntimeout = "3s"', id="urgent")
    rerun, done, failed = in_tools = [start("slow") for _ in range(3)]
    for session in in_tools:
        os.mkfifo(session.workspace / "gate")
    waiting, thinking, spending = (
        start("agent", task="wait"),
        start("agent", task="think"),
        start("budgeted", task="spend"),
    )

    with Server(any_home) as server:
        [request] = waiting.wait_for("waiting").requests()
        wait_until(
            lambda: all(map(effects, in_tools)) and asked(model, "think") and asked(model, "spend")[1:]
        )
        urgent = start("urgent").wait_for("waiting")
        acknowledged = [event.as_json() for event in store.read_everything()]
        server.kill()
        [deadline] = (asking.terms.expires_at for asking in urgent.payloads("approval.requested"))
        wait_until(lambda: datetime.now(UTC) > deadline)
        for session in in_tools:
            (session.workspace / "gate").unlink()
            (session.workspace / "gate").touch()
        server.start()

        assert [event.as_json() for event in store.read_everything()][: len(acknowledged)] == acknowledged
        [expiry] = urgent.wait_for("failed").events("approval.resolved")
        assert (expiry.payload.status, expiry.actor.kind, expiry.payload.decided_by) == (
            "expired",
            "system",
            (),
        )

        assert (waiting.requests(), len(asked(model, "wait"))) == ([request], 1)
        assert (waiting.decide().wait_for("completed").workspace / "a.txt").read_text() == "x"

        assert [ticket.reason for ticket in thinking.wait_for("completed").state.tickets] == ["interrupted"]
        assert (spending.wait_for("failed").row.failure_reason, spending.row.turns) == ("budget_exhausted", 3)
        assert spending.row.estimated_calls == 1

        for session, option in zip(in_tools, ("rerun", "done", "fail"), strict=True):
            assert [request.kind for request in session.wait_for("waiting").requests()] == ["unknown_outcome"]
            terms = session.requests()[0].terms
            assert terms.message == "Interrupted, and may or may not have taken effect: Run a command"
            shown = terms.call
            assert ("echo slow" in str(shown.arguments), shown.workspace) == (True, str(session.workspace))
            assert effects(session) == ["slow"]
            session.decide(option=option)
        assert effects(rerun.wait_for("completed")) == ["slow", "slow", "after"]
        assert effects(done.wait_for("completed")) == ["slow", "after"]
        assert (effects(failed.wait_for("failed")), failed.row.failure_reason) == (
            ["slow"],
            "outcome_unknown",
        )

    assert run_correx(any_home, "verify").returncode == 0


def test_a_stop_finishes_the_current_step_and_a_cancel_from_another_process_ends_one(any_home):
    any_home.write("config.toml", NO_SANDBOX)
    any_home.write("policy.toml", POLICY)
    save_workflow(any_home, stage("slow", then="cat gate", next="after") + stage("after"))
    finishing, cancelled = sessions = start(), start()
    for session in sessions:
        os.mkfifo(session.workspace / "gate")

    with Server(any_home) as server:
        wait_until(lambda: all(map(effects, sessions)))
        cancelled.cancel()
        assert wait_until(lambda: cancelled.payloads("tool.failed"))[0].reason == "cancelled"

        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: "Finishing the steps under way" in server.log)
        (finishing.workspace / "gate").write_text("go on")
        assert server.process.wait(timeout=60) == 0

    assert (effects(finishing), finishing.events()[-1].type) == (["slow"], "tool.completed")
    assert effects(finishing.run()) == ["slow", "after"]
    assert not finishing.events("tool.interrupted")
