"""`on_error`, `fail` and `wait`, as pure rules."""

from datetime import timedelta
from uuid import UUID

import pytest

from events_app.payloads.sessions import Budget, ChildFinished, ChildStarted, Failure
from events_app.payloads.signals import SignalReceived
from events_app.payloads.tools import ToolInterrupted, ToolRefused
from sessions_app.hosted.rules.steps import End, Wait
from tests.sessions_app.hosted.rules.given import (
    NOON,
    SECOND,
    SHELL,
    asked,
    call,
    failed,
    resolved,
    running,
    session,
    turn,
)

HOUR = timedelta(hours=1)
UNDO = {"undo": {"kind": "set"}}
WAIT = {"kind": "wait", "signal": "go", "timeout": "1h"}
FAN = {"kind": "workflow", "workflow": "child", "for_each": "[1, 2]"}


def catching(stage, **started):
    return session({"work": stage | {"on_error": "undo"}} | UNDO, **started)


def caught(given, now=NOON):
    state = given.recorded(now).state
    assert (state.run, state.next_stage) == (None, "undo")
    return state.outputs["work"]["error"]


def signal(data=None, at=NOON, name="go"):
    return SignalReceived(name=name, data=data, received_at=at)


def with_children(given, *endings):
    started = [ChildStarted(child_id=UUID(int=index), index=index) for index in range(len(endings))]
    finished = [ChildFinished(child_id=UUID(int=index), **ending) for index, ending in enumerate(endings)]
    return given.recorded().after(*started, *finished)


def failing(reason, **fields):
    return {"status": "failed", "failure": Failure.of(reason, "It broke."), **fields}


def test_a_failure_takes_its_route_only_after_its_retries():
    given = catching(SHELL | {"retry": {"attempts": 2}}).recorded().after(*running(), failed()).recorded()
    assert given.step() == Wait("retry", NOON + SECOND)

    error = caught(given.after(*running("call_2"), failed("tool_timeout", "call_2")))

    assert error == {"reason": "tool_timeout", "message": "It broke.", "attribution": "environment"}


@pytest.mark.parametrize("reason", ["rejected", "denied", "expired"])
def test_a_refused_call_takes_the_route_and_is_not_retried(reason):
    refused = ToolRefused(call_id="call_1", tool="shell", reason=reason, message="No.")

    assert caught(catching(SHELL | {"retry": {"attempts": 3}}).recorded().after(refused))["reason"] == reason


@pytest.mark.parametrize(("status", "to"), [("rejected", "own"), ("expired", "undo")])
def test_an_approvals_own_route_comes_before_on_error(status, to):
    stage = {"kind": "approval", "message": "Go?", "on_reject": "own", "on_error": "undo"}
    given = session({"work": stage, "own": {"kind": "set"}} | UNDO).recorded()

    assert given.after(asked("stage", None), resolved(status)).recorded().state.next_stage == to


def test_a_template_that_fails_is_its_own_stages_failure():
    broken = {"kind": "approval", "message": "{{ stages.first.missing }}"}
    stages = {"first": {"kind": "set", "next": "work"}, "work": broken}
    assert session(stages).recorded().recorded().step().stage == "work"

    given = session(stages | {"work": broken | {"on_error": "undo"}} | UNDO).recorded().recorded()
    assert caught(given)["reason"] == "template_failed"


def test_a_stage_with_no_matching_route_keeps_its_output_beside_the_error():
    stage = {"kind": "set", "values": {"n": "1"}, "next": [{"when": "false", "to": "undo"}]}

    output = catching(stage).recorded().recorded().state.outputs["work"]

    assert (output["n"], output["error"]["reason"]) == (1, "no_transition")


def test_stages_that_hand_a_failure_round_come_to_an_end():
    broken = {"kind": "approval", "message": "{{ stages.a.missing }}", "max_visits": 2}
    given = session({"a": broken | {"on_error": "b"}, "b": broken | {"on_error": "a"}})
    for _ in range(4):
        given = given.recorded()

    assert given.step().failure.reason == "max_visits"


def test_a_loop_that_is_used_up_takes_the_route():
    given = catching({"kind": "set", "next": "work", "max_visits": 1}).recorded().recorded()

    assert caught(given)["reason"] == "max_visits"


def test_a_spent_budget_and_a_cancelled_child_are_not_caught():
    timed = catching(SHELL, budgets=(Budget(owner=UUID(int=9), deadline=NOON + SECOND),)).recorded()
    cancelled = with_children(catching(FAN), {"status": "cancelled"}, {"status": "completed"})
    spent = with_children(
        catching(FAN), failing("tool_failed"), failing("budget_exhausted", spent_shared_budget=True)
    )

    assert timed.step(NOON + HOUR).failure.reason == "budget_exhausted"
    assert cancelled.step().failure.reason == "child_cancelled"
    assert spent.step().failure.reason == "budget_exhausted"


def test_an_unknown_outcome_takes_the_route_only_on_a_persons_word():
    given = catching(SHELL).recorded().after(*running(), ToolInterrupted(call_id="call_1", tool="shell"))
    assert given.step().terms.options[-1].label == "Treat it as failed"
    given = given.after(asked("unknown_outcome"))

    assert isinstance(given.after(resolved("expired")).step(), End)
    assert caught(given.after(resolved("approved", option="fail")))["reason"] == "outcome_unknown"


def test_no_request_outlives_the_agents_stage_that_made_it():
    given = catching({"kind": "agent", "prompt": "Go."}).recorded()
    given = given.after(
        *turn("", call(1), call(2)),
        *running(),
        asked(call_id="call_2", approval_id=UUID(int=2)),
        ToolInterrupted(call_id="call_1", tool="shell"),
        asked("unknown_outcome"),
        resolved("approved", option="fail"),
    )

    assert resolved("withdrawn", UUID(int=2)) in given.step().payloads
    assert caught(given)["reason"] == "outcome_unknown"


def test_a_fan_out_can_finish_with_an_error_in_a_childs_place():
    given = session({"work": FAN | {"on_child_error": "continue"}})
    done = {"status": "completed", "outputs": {"look": {"n": 2}}}

    [completed] = with_children(given, failing("budget_exhausted"), done).step().first
    shared = with_children(given, failing("budget_exhausted", spent_shared_budget=True), done).step()

    error = {"reason": "budget_exhausted", "message": "It broke.", "attribution": "agent"}
    assert completed.output == {"children": [{"error": error}, {"look": {"n": 2}}]}
    assert shared.failure.reason == "budget_exhausted"


def test_a_fail_stage_ends_the_session_with_its_message():
    step = session({"stop": {"kind": "fail", "message": "Rolled back {{ 1 + 1 }}."}}).recorded().step()

    assert step.failure == Failure(reason="workflow_failed", message="Rolled back 2.", attribution="workflow")
    assert step.stage == "stop"


def test_a_duration_counts_from_the_stages_start():
    given = session({"nap": {"kind": "wait", "duration": "1h"}}).recorded()

    assert given.step(NOON + HOUR - SECOND) == Wait("timer", NOON + HOUR)
    assert given.step(NOON + HOUR).failure is None


def test_each_signal_releases_one_wait_in_the_order_that_they_came():
    given = session({"work": WAIT | {"next": "work"}}).after(signal(1), signal(0, name="other"), signal(2))
    for expected in (1, 2):
        given = given.recorded().recorded()
        assert given.state.outputs["work"] == {"data": expected}

    assert given.recorded().step() == Wait("signal", NOON + HOUR)


def test_when_a_signal_came_counts_and_not_when_a_worker_looks():
    given = catching(WAIT).recorded()
    much_later = NOON + 9 * HOUR

    assert given.after(signal(at=NOON + HOUR - SECOND)).step(much_later).failure is None
    assert caught(given.after(signal(at=NOON + HOUR)), much_later)["reason"] == "expired"
