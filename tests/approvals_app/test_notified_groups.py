"""Which target is told of what."""

import time_machine

from approvals_app import doctor, services
from sessions_app.teams import check_teams
from tests.approvals_app.requests.test_approvers import ESCALATING, FINANCE, after, member
from tests.approvals_app.sessions import send, shown, waiting_to_count
from tests.approvals_app.test_notifications import ask, channel, deliver, pytestmark, receiver, webhook
from tests.sessions_app.governed.asking import Agent
from tests.support import sessions

__all__ = ["pytestmark", "receiver"]


def for_group(receiver, name, more=""):
    return f'{channel(receiver.address, name)}groups = ["{name}"]\n{more}'


def titles(receiver, name):
    return [message["title"] for message in receiver.taken(f"/{name}")]


def test_a_group_hears_of_what_it_can_decide_and_of_an_escalation_once_it_can(home, receiver):
    config = "".join(for_group(receiver, name) for name in ("finance", "legal", "leads"))
    hook = webhook(receiver.address) + 'groups = ["leads"]'
    session = waiting_to_count(home, rule=ESCALATING, config=config + hook)
    request = shown(session)
    deliver()
    assert [post.path for post in receiver.posts] == ["/finance"]
    assert "Approvals: 0 of 1 (1 of finance)" in receiver.taken("/finance")[0]["message"]

    with after(minutes=16):
        services.expire_due()
        deliver()
    assert titles(receiver, "leads") == ["Escalated: shell in job"]
    [message] = receiver.taken("/hook")
    assert (message["type"], message["data"]["escalated_to"]) == ("approval.escalated", ["leads"])
    assert message["data"]["approvers"] == ["finance", "leads"]

    with time_machine.travel(request.expires_at.timestamp() - 60):
        deliver()
    assert titles(receiver, "leads")[1:] == ["About to expire: shell in job"]
    assert titles(receiver, "legal") == []


def test_every_group_can_decide_a_request_that_names_none(home, receiver):
    home.write("config.toml", for_group(receiver, "legal"))
    ask(approvers=["finance"])
    ask()
    deliver()
    assert titles(receiver, "legal") == ["Approval needed: an outside request"]


def test_an_edit_tells_the_group_that_it_brings_in_and_no_other_again(home, receiver):
    large = (
        'approvers = ["support"]\n[[rules]]\nwhen = "arguments.command == \'echo 9000\'"\naction = "ask"\n'
    )
    config = for_group(receiver, "support") + for_group(receiver, "finance")
    session = waiting_to_count(home, rule=large + FINANCE, config=config)
    deliver()
    send(member("helper", "support"), shown(session), arguments={"command": "echo 9000"})
    deliver()
    assert titles(receiver, "support") == titles(receiver, "finance") == ["Approval needed: shell in job"]


def test_a_failed_session_reaches_chat_once_and_without_its_words(home, receiver):
    wanted = 'events = ["session.failed"]\n'
    home.write("config.toml", channel(receiver.address) + for_group(receiver, "night", wanted))
    sessions.save_workflow(home, '[stages.stop]\nkind = "fail"\nmessage = "A private remark."', id="step")
    sessions.save_workflow(home, '[stages.run]\nkind = "workflow"\nworkflow = "step"', id="nightly")
    session = sessions.start("nightly").run()
    ask()
    deliver()

    [message] = receiver.taken("/night")
    assert message["title"] == "Session failed: nightly"
    assert message["message"].endswith(f"/ui/sessions/{session.id}")
    assert "private remark" not in message["message"]
    assert titles(receiver, "team") == ["Approval needed: an outside request"]


def test_a_teams_requests_and_failures_reach_no_target_outside_it(home, receiver):
    wanted = 'events = ["approval.requested", "session.failed"]\n'
    config = for_group(receiver, "finance", wanted) + for_group(receiver, "legal", wanted)
    home.write("config.toml", config + channel(receiver.address) + wanted + webhook(receiver.address))
    sessions.save_workflow(home, '[stages.ask]\nkind = "approval"\nmessage = "Pay?"', top='team = "finance"')
    member("operator", "finance", role="operator")
    session = sessions.start().run()
    deliver()
    send(member("controller", "finance"), shown(session), "reject")
    session.run()
    deliver()

    assert titles(receiver, "finance") == ["Approval needed: a workflow stage in job", "Session failed: job"]
    assert {post.path for post in receiver.posts} == {"/finance"}


def test_a_target_with_no_groups_hears_of_a_named_request_that_is_no_teams(home, receiver):
    home.write("config.toml", channel(receiver.address))
    ask(approvers=["finance"])
    deliver()
    assert titles(receiver, "team") == ["Approval needed: an outside request"]


def test_of_a_persons_own_session_targets_hear_only_the_requests(home, receiver):
    wanted = 'events = ["approval.requested", "session.completed"]\n'
    home.write("config.toml", channel(receiver.address) + wanted + webhook(receiver.address))
    agent = Agent()
    agent.bash("make deploy")
    deliver()
    agent.end()
    deliver()

    assert titles(receiver, "team") == ["Approval needed: shell in agent:claude-code"]
    assert [sent["type"] for sent in receiver.taken("/hook")] == ["approval.requested", "approval.resolved"]


def test_doctor_warns_of_a_team_or_a_group_that_no_target_hears(home, receiver):
    def warnings():
        found = (*check_teams(), *doctor.check_approvers())
        return [f"{each.name}: {each.detail}" for each in found if each.is_warning]

    sessions.save_workflow(home, '[stages.ask]\nkind = "approval"\nmessage = "Pay?"', top='team = "finance"')
    home.write("policy.toml", '[[rules]]\ntool = "shell"\naction = "ask"\napprovers = ["leads"]')
    member("controller", "finance", "leads")
    assert warnings() == []

    home.write("config.toml", channel(receiver.address))
    [team] = warnings()
    assert team.startswith("team finance: no notification target hears")

    home.write("config.toml", for_group(receiver, "finance"))
    [group] = warnings()
    assert "no notification target hears leads" in group

    home.write("config.toml", for_group(receiver, "finance") + for_group(receiver, "leads"))
    assert warnings() == []
