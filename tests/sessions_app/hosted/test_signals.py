"""Signals and failure routes, through the real services and loop."""

import pytest

from events_app.common.errors import CorrexError
from sessions_app.bodies import SignalRequest
from sessions_app.signals import MOST_KEPT, send_signal
from tests.support import accounts
from tests.support.model import call
from tests.support.sessions import operator, save_workflow, start

GATED = """
    [stages.ask]
    kind = "approval"
    message = "Go on?"
    next = "hold"

    [stages.hold]
    kind = "wait"
    signal = "go"
    next = "again"

    [stages.again]
    kind = "wait"
    signal = "go"
"""


def send(session, name="go", by=None, **body):
    return send_signal(by or operator(), session.id, name, SignalRequest(**body))


def refusal(*args, **kwargs):
    with pytest.raises(CorrexError) as refused:
        send(*args, **kwargs)
    return refused.value.code


def test_an_early_signal_is_kept_decides_nothing_and_counts_once(any_home):
    save_workflow(any_home, GATED)
    session = start().run()

    assert [send(session, data={"n": n}, id='é"1').repeated for n in (1, 2)] == [False, True]
    assert session.run().row.waiting_for == "approval"
    row = session.decide().run().row
    assert (row.stage, row.waiting_for) == ("again", "signal")

    send(session, data="x" * 5000, id="2")
    assert session.run().state.status == "completed"
    assert [session.state.outputs[name]["data"] for name in ("hold", "again")] == [{"n": 1}, "x" * 5000]
    assert send(session, id="2").repeated
    assert refusal(session, id="3") == "wrong_status"


def test_a_signal_that_nothing_could_take_is_refused(home):
    save_workflow(home, GATED)
    session = start().run()
    for _ in range(MOST_KEPT):
        send(session)

    assert refusal(session) == "too_many_signals"
    assert refusal(session, "og") == "unknown_signal"
    assert refusal(session, by=accounts.principal("approver-1", "approver")) == "forbidden"


def test_a_run_that_rolled_back_is_failed_and_cannot_be_resumed(home):
    save_workflow(
        home,
        """
        [stages.think]
        kind = "agent"
        prompt = "Go."
        on_error = "read"

        [stages.read]
        kind = "tool"
        tool = "read_file"
        args = { path = "missing.txt" }
        on_error = "stop"

        [stages.stop]
        kind = "fail"
        message = "{{ stages.think.error.reason }}, then {{ stages.read.error.reason }}"
        """,
    )

    session = start().run()

    row = session.row
    assert (row.status, row.stage) == ("failed", "stop")
    assert row.failure_message == "provider_not_configured, then tool_failed"
    assert [ticket.stage for ticket in session.payloads("failure.ticket_opened")] == ["think", "read"]
    with pytest.raises(CorrexError, match="could only fail"):
        session.resume()


def test_a_session_is_listed_at_the_stage_whose_template_failed(home):
    stages = (
        '[stages.a]\nkind = "set"\nnext = "b"\n[stages.b]\nkind = "approval"\nmessage = "{{ stages.a.x }}"'
    )
    save_workflow(home, stages)

    session = start().run()

    assert (session.row.stage, session.state.stage) == ("b", "b")


@pytest.mark.parametrize(("owner", "status"), [("child", "completed"), ("job", "failed")])
def test_a_fan_out_outlives_a_childs_own_budget_but_not_the_one_that_it_shares(home, model, owner, status):
    home.write("config.toml", model.config())
    model.respond_with(lambda request: call("read_file", path="notes"))
    budgets = {"child": "", "job": ""} | {owner: "budget = { turns = 1 }"}
    agent = '[stages.work]\nkind = "agent"\nprompt = "Go."\ntools = ["read_file"]'
    each = (
        '[stages.each]\nkind = "workflow"\nworkflow = "child"\nfor_each = "[1]"\non_child_error = "continue"'
    )
    save_workflow(home, agent, id="child", top=budgets["child"])
    save_workflow(home, each, top=budgets["job"])

    session = start().run()

    assert (session.children[0].row.failure_reason, session.row.status) == ("budget_exhausted", status)
