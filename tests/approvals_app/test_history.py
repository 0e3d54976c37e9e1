"""Rules that read what has already run: `over` and `after`."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from approvals_app import gate
from approvals_app.bodies import OutsideRequest
from approvals_app.brake import services as brake
from approvals_app.history import ledger
from approvals_app.history.replay import replay
from approvals_app.models import Approval
from approvals_app.policy import loader
from approvals_app.requests import outside
from correx_site.accounts import services as accounts
from events_app import store
from events_app.common.actors import SYSTEM, local_principal
from events_app.payloads.outlines import outlines
from events_app.store import erasing
from sessions_app.hosted.advance import advance
from tests.approvals_app.calls import policy
from tests.approvals_app.sessions import at_once, refusal, send, shown
from tests.support import sessions
from tests.support.accounts import api, principal
from tests.support.services import wait_until
from tests.support.workers import Worker

PAY = """
[stages.pay]
kind = "tool"
tool = "write_file"
args = { path = "paid", content = "{{ inputs.amount }}" }
"""
AMOUNT = "double(arguments.content)"


def install(home, *rules):
    home.write("policy.toml", policy('tool = ["write_file", "refund"], action = "allow"', *rules).text)
    sessions.save_workflow(home, PAY, top='[inputs.amount]\ntype = "string"')


def pay(amount):
    return sessions.start(amount=str(amount)).run()


def refund(amount, by="operator", **more):
    body = OutsideRequest(message="Refund?", tool="refund", arguments={"amount": amount, **more})
    return Approval.objects.get(id=outside.ask(principal(by, "operator"), body)[0])


def refunds(over, action="ask"):
    return f'tool = "refund", over = {{ {over} }}, action = "{action}"'


def restart():
    ledger._shared.cache_clear()
    ledger._of_family.cache_clear()


def test_a_total_is_of_started_calls_and_outlives_a_restart_and_an_edit_of_the_policy(any_home):
    install(any_home)
    pay(600)
    rule = f'path = "paid", over = {{ sum = "{AMOUNT}", limit = %d, within = "24h" }}, action = "ask"'
    install(any_home, rule % 1000)
    waiting = pay(500)
    assert "is 600 so far. This call would make it 1100" in shown(waiting).reason
    assert pay(400).row.status == "completed"

    waiting.decide().run()
    restart()
    install(any_home, rule % 1501)
    assert [pay(amount).row.status for amount in (1, 1)] == ["completed", "waiting"]


def test_amounts_add_up_exactly_and_only_approved_requests_count(any_home):
    install(any_home, refunds('sum = "arguments.amount", limit = 0.3'))
    amounts = [0.1, -50, 5, "0.1", None, 0.2, 0.01]
    statuses = ["approved", "approved", "pending", "pending", "pending", "approved", "pending"]
    assert [refund(amount).status for amount in amounts] == statuses


def test_calls_are_counted_for_each_starter_and_leave_the_window(home):
    install(home, refunds('limit = 1, per = "starter", within = "1h"', "deny"))
    found = [refund(1, by) for by in ("operator", "operator", "operator-2")]
    assert [each.status for each in found] == ["approved", "rejected", "approved"]

    install(home, refunds('limit = 1, within = "0.2s"'))
    for _ in range(2):
        since = datetime.now(UTC)
        wait_until(lambda: datetime.now(UTC) > since + timedelta(seconds=0.2))  # noqa: B023
        assert refund(1).status == "approved"


def test_a_total_holds_only_the_calls_that_met_the_condition_when_they_ran(home):
    install(home, refunds("limit = 1") + """, when = "!('finance' in starter.groups)" """)
    principal("operator", "operator")
    accounts.set_groups(local_principal(), "operator", ["finance"])
    assert [refund(1).status for _ in range(2)] == ["approved"] * 2
    accounts.set_groups(local_principal(), "operator", [])
    assert [refund(1).status for _ in range(2)] == ["approved", "pending"]


def test_an_edit_is_judged_again_by_its_condition_and_its_total(home):
    install(
        home,
        f'when = "{AMOUNT} > 10", action = "ask"',
        f'when = "{AMOUNT} > 100 && starter.name == \'operator\'", action = "ask", approvals = 2',
        f'over = {{ sum = "{AMOUNT}", limit = 1000 }}, action = "deny"',
    )
    session, client = pay(20), api("approver-1", "approver")
    too_much = send(client, shown(session), arguments={"path": "paid", "content": "1001"})
    assert refusal(too_much) == (403, "edit_denied")
    assert send(client, shown(session), arguments={"path": "paid", "content": "500"}).json()["required"] == 2


def test_no_grant_covers_a_call_that_a_total_stops(home):
    install(home, 'tool = "write_file", action = "ask"', 'over = { limit = 2 }, action = "ask"')
    grant = {"scope": "workflow", "duration": "1h"}
    pay(1).decide(grant=grant).run()
    assert pay(1).row.status == "completed"
    request = shown(pay(1))
    assert not request.grantable
    assert refusal(send(api("approver-1", "approver"), request, grant=grant)) == (400, "invalid_decision")


@pytest.mark.parametrize("demand", ['"deny"', '"ask", approvals = 2'])
def test_pending_outside_requests_cannot_pass_a_limit_together(home, demand):
    install(home, 'action = "ask"', f'over = {{ sum = "arguments.amount", limit = 100 }}, action = {demand}')
    client, waiting = api("approver-1", "approver"), [refund(60), refund(60)]
    first, second = (send(client, row) for row in waiting)
    assert (first.json()["status"], refusal(second)) == ("approved", (409, "approval_settled"))
    settled = client.get(f"/approvals/{waiting[1].id}").json()
    assert (settled["status"], "is 60 so far" in settled["comment"]) == ("rejected", True)


def erase(stream_id):
    with store.writing():
        summary = list(outlines((event.sequence, event.payload) for event in store.load(stream_id)))
        erasing.erase(stream_id, summary, reason="Asked for", actor=SYSTEM, after=None)


def test_erasing_calls_does_not_reset_their_total(any_home):
    rule = f'tool = %s, over = {{ sum = "{AMOUNT}", limit = 1000, within = "1h" }}, action = "ask"'
    install(any_home, rule % '["write_file", "refund"]')
    erase(pay(600).id)
    erase(refund(0, content="300").stream_id)
    restart()
    assert "is 900 so far" in shown(pay(101)).reason
    found = replay(loader.current())
    assert (found.calls, found.changed, found.skipped) == (1, 0, 2)

    install(any_home, rule % '"write_*"')
    assert "is 600 so far" in shown(pay(401)).reason


def stages(*steps):
    """A workflow's stages in a row. Each step is a child workflow's id, or a tool with its arguments."""
    bodies = [
        f'kind = "workflow"\nworkflow = "{step}"'
        if isinstance(step, str)
        else f'kind = "tool"\ntool = "{step[0]}"\nargs = {step[1]}'
        for step in steps
    ]
    nexts = [f'next = "s{at}"' for at in range(1, len(steps))] + [""]
    return "\n".join(f"[stages.s{at}]\n{body}\n{nexts[at]}" for at, body in enumerate(bodies))


PRIVATE = ("write_file", '{ path = "customers/a", content = "" }')
SEARCH = ("search", '{ pattern = "card" }')
SEND = ("write_file", '{ path = "out", content = "" }')


@pytest.mark.parametrize(
    ("steps", "asks"),
    [
        ((SEND, PRIVATE), False),
        ((PRIVATE, SEND), True),
        ((SEARCH, SEND), True),
        (("private", SEND), True),
        ((PRIVATE, "send"), True),
    ],
)
def test_after_holds_for_a_whole_family_and_no_other_session(home, steps, asks):
    install(home, 'path = "out", after = { path = "customers/**" }, action = "ask"')
    for name, its_steps in {"private": [PRIVATE], "send": [SEND], "job": steps}.items():
        sessions.save_workflow(home, stages(*its_steps), id=name)
    assert sessions.start().run().row.status == ("waiting" if asks else "completed")
    assert sessions.start("send").run().row.status == "completed"


def test_a_session_total_includes_its_children(any_home):
    install(any_home, 'over = { limit = 2, per = "session" }, action = "ask"')
    sessions.save_workflow(any_home, stages(SEND), id="send")
    sessions.save_workflow(any_home, stages(SEND, "send", SEND))
    for _ in range(2):
        assert "in this session is 2 so far" in shown(sessions.start().run()).reason


def test_a_path_is_guarded_from_commands_only_once_its_rule_could_hold(home):
    install(
        home,
        'path = "deploy/**", after = { path = "paid" }, action = "deny"',
        """path = "other/**", when = "workflow == 'other'", action = "deny" """,
        """path = "large/**", when = "size(arguments.content) > 9", action = "deny" """,
    )
    session = sessions.start(amount="1")
    assert gate.protected_paths("job", session.id) == ["large/**"]
    assert gate.hidden_paths("job", session.run().id) == ["deploy/**", "large/**"]


@pytest.mark.parametrize("seed", [1, 2])
def test_concurrent_sessions_and_requests_never_pass_a_limit_unasked(any_home, seed):
    chance = random.Random(seed)
    amounts, limit = [chance.randint(20, 60) for _ in range(12)], chance.randint(70, 200)
    install(any_home, f'over = {{ sum = "{AMOUNT}", limit = {limit}, within = "1h" }}, action = "ask"')
    started = [(sessions.start(amount=str(amount)), amount) for amount in amounts[:8]]

    outcomes = at_once(
        *(lambda session=session: advance(session.id) for session, _ in started),
        *(lambda amount=amount: refund(0, content=str(amount)).status for amount in amounts[8:]),
    )

    statuses = [session.row.status for session, _ in started] + outcomes[8:]
    judged = list(zip(amounts, statuses, strict=True))
    passed = sum(amount for amount, status in judged if status in ("completed", "approved"))
    asked = [amount for amount, status in judged if status in ("waiting", "pending")]
    assert set(statuses) <= {"completed", "approved", "waiting", "pending"}
    # Nothing was asked about that would have fitted.
    assert passed <= limit < passed + min(asked)
    found = replay(loader.current())
    assert (found.calls, found.changed) == (12, 0)


def test_several_workers_obey_a_pause_and_then_share_one_total(postgres_home):
    install(postgres_home, f'over = {{ sum = "{AMOUNT}", limit = 100, within = "1h" }}, action = "deny"')
    brake.pause(local_principal(), "So that all start together")
    with Worker(postgres_home), Worker(postgres_home):
        started = [sessions.start(amount="30") for _ in range(12)]
        wait_until(lambda: all(session.row.waiting_for == "pause" for session in started), timeout=90)
        brake.unpause(local_principal())
        wait_until(lambda: all(session.row.finished_at for session in started), timeout=90)
    assert sum((session.workspace / "paid").exists() for session in started) == 3
