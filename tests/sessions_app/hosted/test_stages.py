import pytest

from events_app import store
from events_app.common.actors import SYSTEM
from events_app.common.errors import Conflict
from events_app.encoding import Encoded
from events_app.payloads import Payload
from sessions_app import pauses
from sessions_app.hosted.advance import UnknownEventType, advance
from sessions_app.runners import job
from tests.support.homes import tampering
from tests.support.services import wait_until
from tests.support.sessions import save_workflow, start

COUNTER = """
    [stages.begin]
    kind = "set"
    values = { n = "0" }
    next = "count"

    [stages.count]
    kind = "set"
    values = { n = "has(stages.count) ? stages.count.n + 1 : 1" }
    max_visits = 5
    next = [{ when = "stages.count.n < inputs.to", to = "count" }, { when = "inputs.to > 0", to = "end" }]

    [stages.end]
    kind = "set"
    values = { total = "stages.count.n" }
"""
COUNT_TO = 'inputs.to = { type = "integer" }'

APPEND = """
    [stages.append]
    kind = "tool"
    tool = "shell"
    args = { command = "echo ran >> count.txt" }
"""

SIGN_OFF = """
    [stages.ask]
    kind = "approval"
    message = "Ship {{ inputs.name }}?"
    options = [{ id = "now", label = "Now" }, { id = "later", label = "Later" }]
    on_reject = "shelve"

    [stages.shelve]
    kind = "set"
    values = { why = "stages.ask.comment" }
"""


def test_conditions_steer_a_loop_and_each_one_is_recorded(any_home):
    save_workflow(any_home, COUNTER, top=COUNT_TO)

    session = start(to=3).run()

    assert session.state.outputs["end"] == {"total": 3}
    assert (session.row.status, session.row.stage, session.row.wake_at) == ("completed", "end", None)
    last_count = session.payloads("stage.completed")[-2].transition
    assert [condition.result for condition in last_count.conditions] == [False, True]


@pytest.mark.parametrize(("to", "reason"), [(9, "max_visits"), (0, "no_transition")])
def test_a_dead_end_fails_the_session_as_the_workflows_fault(home, to, reason):
    save_workflow(home, COUNTER, top=COUNT_TO)

    row = start(to=to).run().row

    assert (row.status, row.failure_reason, row.failure_attribution) == ("failed", reason, "workflow")


def test_an_approval_stage_gives_the_option_and_the_comment(home):
    save_workflow(home, SIGN_OFF, top='inputs.name = { type = "string" }')
    session = start(name="v2").run()
    assert session.requests()[0].terms.message == "Ship v2?"
    assert (session.row.status, session.row.waiting_for) == ("waiting", "approval")

    session.decide(option="later", comment="On Monday").run()

    assert session.state.outputs == {"ask": {"option": "later", "comment": "On Monday"}}


def test_a_rejection_takes_the_detour_if_there_is_one(home):
    save_workflow(home, SIGN_OFF, top='inputs.name = { type = "string" }')

    session = start(name="v2").run().decide("reject", comment="Not ready").run()

    assert (session.state.status, session.state.outputs["shelve"]) == ("completed", {"why": "Not ready"})


def test_a_tool_stage_runs_once_and_only_after_approval(any_home):
    save_workflow(any_home, APPEND)
    session = start().run()
    assert not (session.workspace / "count.txt").exists()

    session.decide().run()
    advance(session.id)

    assert (session.workspace / "count.txt").read_text() == "ran\n"
    [started] = session.payloads("tool.started")
    assert (started.allowed_by, session.state.status) == ("approval", "completed")


def test_a_policy_that_turns_to_deny_stops_an_approved_call(home):
    save_workflow(home, APPEND)
    session = start().run().decide()
    home.write("policy.toml", '[[rules]]\ntool = "shell"\naction = "deny"')

    failure = session.run().state.failure

    assert (failure.reason, failure.attribution) == ("denied", "operator")
    assert not session.events("tool.started")


def test_a_quorum_raised_after_the_approval_asks_again(home):
    save_workflow(home, APPEND)
    session = start().run()
    [first] = session.requests()
    session.decide()
    home.write("policy.toml", '[[rules]]\ntool = "shell"\naction = "ask"\napprovals = 2')

    session.run()

    again = session.payloads("approval.requested")[-1]
    assert (again.replaces, again.terms.required) == (first.approval_id, 2)
    assert not session.events("tool.started")


def test_a_message_or_a_resume_runs_nothing_while_a_call_waits(home):
    save_workflow(home, APPEND)
    session = start().run()
    [request] = session.requests()

    session.say("yes, approve it").run()
    with pytest.raises(Conflict):
        session.resume()

    assert session.run().requests() == [request]
    assert session.row.status == "waiting"
    assert not session.events("tool.started")


@pytest.mark.parametrize("new_text", ["", "not = [toml"])
def test_a_waiting_session_finishes_on_its_pinned_version(home, new_text):
    save_workflow(home, APPEND)
    session = start().run()
    path = home.write("workflows/job.toml", new_text)
    if not new_text:
        path.unlink()

    assert session.decide().run().state.status == "completed"


def test_a_failing_tool_is_retried_after_its_backoff_and_then_blamed_on_the_environment(home):
    save_workflow(
        home,
        """
        [stages.read]
        kind = "tool"
        tool = "read_file"
        args = { path = "missing.txt" }
        retry = { attempts = 3, backoff = "0.05s" }
        """,
    )

    session = start().run()

    failures = session.events("tool.failed")
    assert len(failures) == 3
    assert all(
        failure.at >= retry.at
        for failure, retry in zip(failures[1:], session.payloads("stage.retry_scheduled"), strict=True)
    )
    assert (session.state.failure.attribution, len(session.state.tickets)) == ("environment", 2)


def test_a_resume_retries_the_failed_stage_and_repeats_no_earlier_one(home):
    save_workflow(
        home,
        APPEND
        + """next = "read"
    [stages.read]
    kind = "tool"
    tool = "read_file"
    args = { path = "notes.txt" }
    """,
    )
    session = start().run().decide().run()
    assert session.row.status == "failed"
    (session.workspace / "notes.txt").write_text("here now")

    session.resume().run()

    assert (session.row.status, session.row.failure_reason) == ("completed", None)
    assert (session.workspace / "count.txt").read_text() == "ran\n"


def test_cancelling_withdraws_the_request_and_nothing_runs(home):
    save_workflow(home, APPEND)
    session = start().run()
    [request] = session.requests()

    session.cancel().run()

    assert [resolved.status for resolved in session.payloads("approval.resolved")] == ["withdrawn"]
    assert (session.row.status, session.state.status) == ("cancelled", "cancelled")
    with pytest.raises(Conflict):
        session.decide(request=request)


def test_a_time_budget_ends_a_session_that_is_waiting(home):
    save_workflow(home, APPEND, top='budget = { time = "1s" }')
    session = start().run()

    wait_until(lambda: session.run().row.status == "failed")

    assert session.state.failure.reason == "budget_exhausted"
    assert not session.requests()


def test_nothing_runs_on_a_log_that_was_altered(home):
    save_workflow(home, APPEND)
    session = start().run().decide()
    with tampering() as cursor:
        cursor.execute("UPDATE events SET payload = replace(payload, 'echo ran', 'echo hacked')")

    with pytest.raises(store.TamperedLog):
        advance(session.id)

    assert list(session.workspace.iterdir()) == []


def test_an_event_from_a_newer_release_stops_only_its_own_session(home):
    class Newer(Payload, name=None):
        type_name = "future.happened"

    save_workflow(home, COUNTER, top=COUNT_TO)
    stuck, other = start(to=1), start(to=1)
    store.append(stuck.id, [Encoded(Newer(), "{}", {})], actor=SYSTEM, after=None)

    with pytest.raises(UnknownEventType):
        advance(stuck.id)
    assert pauses.finish(job.run(other.id, lambda: False)) is None

    assert (stuck.row.status, other.row.status) == ("queued", "completed")
    assert stuck.cancel().row.status == "cancelled"
