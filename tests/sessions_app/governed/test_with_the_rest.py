"""What holds for hosted calls holds for governed ones: groups, totals, visibility, masking and erasure."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from sessions_app.actions.models import Action
from tests.sessions_app.governed.asking import ROOT, Agent, decide, rule
from tests.support import accounts
from tests.support.server import run_correx

MARKER = "Zanzibar-7431"


def test_only_a_rules_group_decides(home):
    home.write("policy.toml", rule("ask", tool="refund", approvers=["finance"]))
    intern, treasurer = accounts.api("intern", "approver"), accounts.api("treasurer", "approver")
    accounts.join("treasurer", "finance")
    call = Agent(name="billing").ask("refund", {"amount": 20})

    assert decide(intern, call.approval_id).status_code == 403
    assert decide(treasurer, call.approval_id).status_code == 200
    assert call.again().status == "allowed"


def test_parallel_agents_cannot_slip_under_a_total(any_home):
    over = {"sum": "arguments.amount", "limit": 100, "within": "24h"}
    any_home.write(
        "policy.toml", rule("allow", agent="*", tool="refund") + rule("ask", tool="refund", over=over)
    )
    agents = [Agent(name="billing") for _ in range(8)]

    def refund(agent):
        try:
            return agent.ask("refund", {"amount": 30}).status
        finally:
            connection.close()

    with ThreadPoolExecutor(8) as threads:
        assert sorted(threads.map(refund, agents)) == ["allowed"] * 3 + ["pending"] * 5


def test_a_session_is_its_starters_and_its_requests_the_approvers(home):
    agent = Agent()
    call = agent.bash("make")
    session, request = f"/sessions/{call.session_id}", f"/approvals/{call.approval_id}"
    for client, expected in [
        (accounts.api("dev", "operator"), [200, 200, 200]),
        (accounts.api("auditor", "auditor"), [200, 200, 200]),
        (accounts.api("lead", "approver"), [404, 404, 200]),
        (accounts.api("other", "operator"), [404, 404, 404]),
        (agent.client, [403, 403, 403]),
    ]:
        assert [client.get(path).status_code for path in (session, f"{session}/events", request)] == expected
    assert accounts.api("auditor").post("/calls", json=agent.body("Bash", {})).status_code == 403


def test_a_secret_is_masked_in_the_log_but_not_in_what_runs(home, monkeypatch):
    monkeypatch.setenv("DEPLOY_KEY", MARKER)
    home.write("config.toml", '[secrets]\nenv = ["DEPLOY_KEY"]')
    call = Agent().bash(f"deploy {MARKER}", reason=MARKER)
    decide(accounts.api("lead", "approver"), call.approval_id)

    assert call.again().arguments == {"command": f"deploy {MARKER}"}
    assert call.report(result=MARKER, arguments=call.arguments).json()["deviated"] is False
    log = accounts.api("dev").get(f"/sessions/{call.session_id}/events").content.decode()
    assert ("[secret:DEPLOY_KEY]" in log, MARKER in log) == (True, False)


@pytest.fixture
def day(any_home):
    """An ended session with every kind of event, and the marker wherever an agent's text can go."""
    any_home.write("policy.toml", rule("allow", agent="*", path="src/**") + rule("deny", prefix=["rm"]))
    agent, lead = Agent(session=MARKER), accounts.api("lead", "approver")
    edit = {"file_path": f"{ROOT}/src/{MARKER}", "old_string": MARKER, "new_string": "x"}
    agent.ask("Edit", edit, reason=MARKER).report(result=[MARKER], arguments={"other": MARKER})
    agent.ask("write_file", {"path": "src/a"}).report(result={"stdout": 7})
    agent.ask("Read", {"file_path": MARKER}, cwd=f"{ROOT}/{MARKER}")
    agent.bash(f"rm {MARKER}")
    held = agent.bash(f"make {MARKER}")
    decide(lead, held.approval_id, arguments={"command": f"make -n {MARKER}"})
    held.again().report(result={"stdout": {"odd": MARKER}})
    agent.bash("make other")
    agent.end()
    return held


def read_everywhere(held):
    admin = accounts.signed_in("root", "admin")
    pages = [
        *(f"/ui/sessions/{held.session_id}{query}" for query in ("", "?all=1")),
        *("/ui/", "/ui/sessions", f"/ui/inbox/{held.approval_id}", f"/sessions/{held.session_id}/events"),
        *("/admin/sessions_app/action/", f"/admin/sessions_app/session/{held.session_id}/change/"),
        *(f"/admin/sessions_app/action/{action.pk}/change/" for action in Action.objects.all()),
    ]
    responses = {page: admin.get(page) for page in pages}
    assert [page for page, response in responses.items() if response.status_code != 200] == []
    return {page: response.content.decode() for page, response in responses.items()}


def test_a_session_reads_replays_verifies_and_is_erased(any_home, day):
    timeline = read_everywhere(day)[f"/ui/sessions/{day.session_id}"]
    assert all(text in timeline for text in (f"rm {MARKER}", "other arguments", "never reported"))
    replayed = json.loads(run_correx(any_home, "replay", day.session_id).stdout)
    outcomes = ["succeeded", "succeeded", "unknown", "refused", "succeeded", "refused"]
    assert [call["outcome"] for call in replayed["calls"]] == outcomes
    policy = any_home.config_dir / "policy.toml"
    changes = json.loads(run_correx(any_home, "policy", "replay", "--policy", policy, "--json").stdout)
    assert (changes["calls"], changes["changed"]) == (6, 0)

    erased = run_correx(any_home, "erase", day.session_id, "--reason", "Asked", "--yes")

    assert erased.returncode == 0, erased.stderr
    assert [page for page, text in read_everywhere(day).items() if MARKER in text] == []
    assert MARKER not in run_correx(any_home, "export").stdout
    assert run_correx(any_home, "verify").returncode == 0
    assert day.client.post("/calls", json=day.body).json()["code"] == "erased"
    record = day.client.get(f"/calls/{day.body['id']}").json()
    assert (record["erased"], record["arguments"]) == (True, {})
    assert Agent(session=MARKER).ask("Read", {"file_path": "a"}).status == "allowed"
