"""An approver's own arguments for a call."""

from tests.approvals_app.sessions import (
    agent,
    approver,
    refusal,
    send,
    shown,
    tool_results,
    waiting_to_count,
)
from tests.support.accounts import api
from tests.support.model import call, say

EDIT_RULES = """
    [[rules]]
    prefix = ["rm"]
    action = "deny"

    [[rules]]
    prefix = ["git", "push"]
    action = "ask"
    approvals = 2
    timeout = "5m"

    [[rules]]
    prefix = ["make"]
    action = "ask"
    self_approval = false
"""


def test_an_edit_is_rated_again_voids_earlier_votes_and_is_what_runs(any_home, model):
    any_home.write("policy.toml", '[[rules]]\ntool = "shell"\naction = "ask"\napprovals = 2')
    session = agent(any_home, model, call("shell", command="touch proposed"), say("Done.")).run()
    proposed = shown(session)
    send(approver(1), proposed)
    new = {"command": "rm -rf old; touch edited"}

    assert send(approver(2), proposed, arguments=new).json()["status"] == "pending"
    edited = shown(session.run())
    assert (edited.arguments, edited.original_arguments) == (new, proposed.arguments)
    assert "removes files recursively" in edited.risk.reasons
    assert [vote.actor.name for vote in edited.votes] == ["approver-2"]
    assert [vote.actor.name for vote in edited.voided_votes] == ["approver-1"]
    assert edited.expires_at == proposed.expires_at
    assert refusal(send(approver(1), proposed)) == (409, "stale_digest")

    assert send(approver(1), edited).json()["status"] == "approved"
    assert [path.name for path in session.run().workspace.iterdir()] == ["edited"]
    versions = session.payloads("approval.requested", "approval.edited")
    assert [version.terms.call.arguments for version in versions] == [proposed.arguments, new]
    assert new["command"] in tool_results(model)[0]


def test_an_edit_cannot_get_round_the_tool_or_the_policy(home, monkeypatch):
    monkeypatch.setenv("DEPLOY_KEY", "a-secret-for-tests")
    home.write("policy.toml", EDIT_RULES)
    session = waiting_to_count(home, config='[secrets]\nenv = ["DEPLOY_KEY"]')
    request, starter = shown(session), api("operator", "operator", "approver")

    assert refusal(send(starter, request, arguments={"comand": "ls"})) == (400, "invalid_arguments")
    assert refusal(send(starter, request, arguments={"command": "a-secret-for-tests"}))[0] == 400
    assert refusal(send(starter, request, "reject", arguments={"command": "ls"})) == (400, "invalid_decision")
    assert refusal(send(starter, request, arguments={"command": "rm x"})) == (403, "edit_denied")
    assert refusal(send(starter, request, arguments={"command": "make"})) == (403, "self_approval_refused")
    assert shown(session) == request
    refused = session.payloads("approval.decision_refused")
    assert [event.code for event in refused] == ["edit_denied", "self_approval_refused"]

    assert send(starter, request, arguments={"command": "git push"}).json()["status"] == "pending"
    stricter = shown(session.run())
    assert (stricter.required, stricter.approved_votes) == (2, 1)
    assert stricter.expires_at < request.expires_at
    assert session.events("tool.started") == []


def test_sending_the_same_arguments_back_is_not_an_edit(home):
    session = waiting_to_count(home, rule="approvals = 2")
    request = shown(session)
    send(approver(1), request)
    assert send(approver(2), request, arguments=request.arguments).json()["status"] == "approved"
