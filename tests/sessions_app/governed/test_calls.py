"""The life of a governed call, over REST."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import time_machine
from django.db import connection

from sessions_app.actions.models import Action
from sessions_app.governed import upkeep
from tests.sessions_app.governed.asking import ROOT, Agent, decide, rule
from tests.support import accounts

POLICY = rule("allow", agent="*", prefix=["ls"]) + rule("deny", prefix=["rm"], reason="Move it instead.")


@pytest.fixture
def agent(home):
    home.write("policy.toml", POLICY)
    return Agent()


@pytest.fixture
def lead(home):
    return accounts.api("lead", "approver")


@pytest.fixture
def admin(home):
    return accounts.api("root", "admin")


def later(**delta):
    return time_machine.travel(datetime.now(UTC) + timedelta(**delta))


def test_an_allowed_call_is_started_once_and_never_allowed_after_its_result(any_home):
    any_home.write("policy.toml", POLICY)
    call = Agent().bash("ls")
    first = dict(call.reply)

    assert set(first) == {"id", "session_id", "status", "arguments", "reason", "approval_id"}
    assert (call.status, call.arguments, call.approval_id) == ("allowed", {"command": "ls"}, None)
    assert call.again().reply == first
    assert [call.report(result={"stdout": "a"}).status_code for _ in range(2)] == [200, 200]
    assert call.report(result="another").json()["code"] == "result_reported"
    assert (call.again().status, call.outcome) == ("denied", "succeeded")
    assert call.types[1:] == ["governed.call_received", "tool.assessed", "tool.started", "tool.completed"]


def test_one_body_sent_many_times_at_once_starts_one_call_in_one_session(any_home):
    any_home.write("policy.toml", POLICY)
    agent = Agent()
    body = agent.body("Bash", {"command": "ls"})

    def send(_):
        try:
            return agent.client.post("/calls", json=body).json()
        finally:
            connection.close()

    with ThreadPoolExecutor(6) as threads:
        replies = list(threads.map(send, range(6)))

    assert all(reply == replies[0] and reply["status"] == "allowed" for reply in replies)
    assert Action.objects.count() == 1


def test_a_denial_gives_the_rules_reason(agent):
    call = agent.bash("ls; rm -r src")
    assert (call.status, "Move it instead." in call.reason) == ("denied", True)
    assert "tool.started" not in call.again().types


def test_a_held_call_runs_as_it_was_edited(agent, lead):
    call = agent.ask("Write", {"file_path": "a.txt", "content": "1"}, cwd=f"{ROOT}/web", reason="To try it.")
    shown = lead.get(f"/approvals/{call.approval_id}").json()
    assert (call.status, shown["tool"], shown["agent_reason"]) == ("pending", "write_file", "To try it.")
    assert decide(lead, call.approval_id, arguments={"file_path": 7}).json()["code"] == "invalid_decision"

    edited = {"file_path": "b.txt", "content": "2"}
    assert decide(lead, call.approval_id, arguments=edited).json()["intent"]["writes"] == ["web/b.txt"]

    assert (call.again().status, call.arguments) == ("allowed", edited)
    assert call.reason == "Edited and approved by lead."
    assert call.report(result=None, arguments=edited).json()["deviated"] is False
    assert lead.get(f"/approvals/{call.approval_id}").json()["outcome"]["status"] == "succeeded"


def test_an_approval_is_judged_again_before_it_is_used(home, agent, lead):
    denied, stricter, rejected = agent.bash("make"), agent.bash("npm ci"), agent.bash("pip install x")
    assert decide(lead, denied.approval_id, arguments={"command": "rm a"}).json()["code"] == "edit_denied"
    decide(lead, denied.approval_id), decide(lead, first := stricter.approval_id)
    decide(lead, rejected.approval_id, "reject", comment="Use uv")
    home.write("policy.toml", rule("deny", prefix=["make"]) + rule("ask", prefix=["npm"], approvals=2))

    assert denied.again().status == "denied"
    assert (rejected.again().status, rejected.reason) == ("denied", "Rejected by lead: Use uv")
    assert (stricter.again().status, stricter.approval_id != first) == ("pending", True)
    decide(lead, stricter.approval_id)
    assert stricter.again().status == "pending"
    decide(accounts.api("second", "approver"), stricter.approval_id)
    assert stricter.again().status == "allowed"


def test_a_grant_is_for_one_call_in_one_folder_of_one_session(agent, lead):
    call = agent.ask("Bash", {"command": "make", "description": "Build"})
    assert decide(lead, call.approval_id, grant={"scope": "workflow", "duration": "1h"}).status_code == 400
    assert decide(lead, call.approval_id, grant={"scope": "session", "duration": "1h"}).status_code == 200

    assert agent.ask("Bash", {"command": "make", "description": "Build again"}).status == "allowed"
    assert agent.bash("make", cwd=f"{ROOT}/deploy").status == "pending"
    assert Agent().bash("make").status == "pending"


def test_an_id_belongs_to_one_call_of_one_person(agent):
    call, other = agent.bash("ls"), Agent(person="other")
    changes = [{"arguments": {"command": "rm a"}}, {"session": "another"}, {"cwd": "/"}]
    assert {agent.client.post("/calls", json=call.body | change).status_code for change in changes} == {409}
    assert other.client.post("/calls", json=call.body).status_code == 409
    assert other.client.get(f"/calls/{call.id}").status_code == 404
    assert other.client.post(f"/calls/{call.id}/result", json={"result": 1}).status_code == 404


@pytest.mark.parametrize(
    "change",
    [
        {"agent": "mcp-gateway"},
        {"agent": "a b"},
        {"id": "7"},
        {"arguments": []},
        {"root": "shop"},
        {"tool": ""},
    ],
)
def test_a_bad_body_is_refused_with_its_key_named(agent, change):
    response = agent.client.post("/calls", json=agent.body("Bash", {}) | change)
    assert (response.status_code, response.json()["message"].split(":")[0]) == (400, *change)


def test_what_ran_unallowed_is_flagged_to_auditors(agent):
    changed, denied, honest = agent.bash("ls"), agent.bash("rm a"), agent.bash("ls -l")
    assert changed.report(result="", arguments={"command": "rm b"}).json()["deviated"] is True
    assert denied.report().json()["code"] == "call_not_allowed"
    assert honest.report(error="No such file", arguments={"command": "ls -l"}).json()["outcome"] == "failed"

    auditor = accounts.signed_in("auditor", "auditor")
    flagged = auditor.get("/admin/sessions_app/action/?show=deviated").context["cl"].result_list
    assert [action.call_id for action in flagged] == [changed.id]
    assert b"rm b" in auditor.get(f"/admin/sessions_app/action/{flagged[0].pk}/change/").content
    assert denied.types.count("governed.call_deviated") == 2


def test_a_request_is_withdrawn_once_its_caller_stops_asking(agent, lead):
    left, approved, kept = agent.bash("make a"), agent.bash("make b"), agent.bash("make c")
    decide(lead, approved.approval_id)
    with later(seconds=100):
        upkeep.close_abandoned_calls()
        kept.again()
        assert left.outcome == "waiting"
    with later(seconds=125):
        upkeep.close_abandoned_calls()

    assert [call.again().status for call in (left, approved, kept)] == ["denied", "denied", "pending"]
    assert lead.get(f"/approvals/{left.approval_id}").json()["status"] == "withdrawn"
    assert lead.get(f"/approvals/{approved.approval_id}").json()["outcome"]["status"] == "not_run"


def test_a_call_that_never_reports_is_unknown_until_it_does(agent):
    call = agent.bash("ls")
    with later(minutes=61):
        upkeep.close_abandoned_calls()
    assert (call.outcome, Action.objects.get().outcome, call.again().status) == (
        "unknown",
        "unknown",
        "denied",
    )
    call.report()
    assert (call.outcome, Action.objects.get().outcome) == ("succeeded", "succeeded")


@pytest.mark.parametrize("how", ["told", "silence"])
def test_a_name_outlasts_its_session_and_keeps_its_history(home, agent, admin, how):
    home.write("policy.toml", POLICY + rule("ask", prefix=["ls"], after={"path": "customers/**"}))
    read, held = agent.ask("Read", {"file_path": f"{ROOT}/customers/a.csv"}), agent.bash("make")
    if how == "told":
        agent.end(), agent.end()
    else:
        for hours in (2, 23, 25, 27):
            with later(hours=hours):
                upkeep.close_abandoned_calls(), upkeep.end_silent_sessions()
            status = admin.get(f"/sessions/{read.session_id}").json()["status"]
            assert (status == "completed") == (hours == 27)

    assert (read.outcome, held.again().status) == ("unknown", "denied")
    assert admin.get(f"/approvals/{held.approval_id}").json()["status"] == "withdrawn"
    agent.bash("make"), agent.end()
    third = agent.bash("ls")
    assert (third.status, third.session_id != read.session_id) == ("pending", True)
    assert Agent().bash("ls").status == "allowed"


def test_a_cancelled_session_refuses_every_call_but_takes_a_result(agent, admin):
    running, held = agent.bash("ls"), agent.bash("make")
    assert admin.delete(f"/sessions/{running.session_id}").status_code in (200, 202)
    agent.end()

    assert {call.status for call in (running.again(), held.again(), agent.bash("ls"))} == {"denied"}
    assert "cancelled" in running.reason
    assert running.report().json()["outcome"] == Action.objects.get().outcome == "succeeded"


@pytest.mark.parametrize("scope", [{}, {"workflow_id": "agent:claude-code"}])
def test_the_brake_refuses_for_good_whatever_it_caught(agent, admin, lead, scope):
    running, approved, held = agent.bash("ls"), agent.bash("make a"), agent.bash("make b")
    decide(lead, approved.approval_id)
    assert admin.post("/pause", json={"reason": "Incident", **scope}).status_code == 200
    during = agent.bash("ls")
    assert (held.again().status, "Incident" in during.reason) == ("denied", True)
    assert Agent(name="codex").bash("ls").status == ("allowed" if scope else "denied")
    admin.post("/unpause", json=scope)

    assert {call.again().status for call in (running, approved, held, during)} == {"denied"}
    assert agent.bash("ls").status == "allowed"
