"""Named approvers and escalation, on real sessions and through the REST routes."""

from datetime import UTC, datetime, timedelta

import pytest
import time_machine

from approvals_app import doctor, selectors, services
from approvals_app.bodies import Decision
from approvals_app.errors import NotAnApprover
from approvals_app.policy import verdict as verdicts
from correx_site.accounts import services as accounts
from events_app import store
from events_app.audit.verify_database import verify
from events_app.common.actors import SYSTEM, local_principal
from events_app.payloads.tools import ToolStarted
from tests.approvals_app import calls as rules
from tests.approvals_app.sessions import COUNT, agent, refusal, runs, send, shown, waiting_to_count
from tests.sessions_app.erasure.marked import erase
from tests.support import sessions
from tests.support.accounts import api, join, principal, signed_in, user
from tests.support.model import call, calls
from workflows_app import registry

FINANCE = 'approvers = ["finance"]\n'
LEGAL_TOO = FINANCE + '[[rules]]\ntool = "shell"\naction = "ask"\napprovers = ["legal"]\n'
ESCALATING = FINANCE + 'escalate = { after = "15m", to = ["leads"] }\n'
GRANT = {"scope": "workflow", "duration": "1h"}
NOT_THEIRS = (403, "not_an_approver")


def member(name, *groups, role="approver"):
    client = api(name, role)
    join(name, *groups)
    return client


def after(**waited):
    return time_machine.travel(datetime.now(UTC) + timedelta(**waited))


def test_only_members_decide_and_their_vote_records_their_groups(any_home):
    session = waiting_to_count(any_home, rule=FINANCE)
    request = shown(session)
    for outsider in (member("intern"), member("lawyer", "legal"), member("root", role="admin")):
        assert refusal(send(outsider, request)) == refusal(send(outsider, request, "reject")) == NOT_THEIRS
    assert refusal(send(member("clerk", "finance", role="operator"), request)) == (403, "forbidden")
    with pytest.raises(NotAnApprover):
        services.decide(local_principal(), request.id, Decision(decision="approve", digest=request.digest))

    reply = send(member("controller", "finance", "staff"), request).json()
    assert (reply["status"], reply["approvers"]) == ("approved", ["finance"])
    assert reply["votes"][0]["groups"] == ["finance", "staff"]
    assert runs(session.run()) == 1


def test_each_rule_needs_its_own_people_and_the_tables_rebuild_the_same(any_home):
    session = waiting_to_count(any_home, rule=LEGAL_TOO, command=f"{COUNT} && true")
    request, both = shown(session), member("both", "finance", "legal")
    assert (request.required, request.grantable) == (2, False)
    for _ in range(2):
        assert send(both, request).json()["approved_votes"] == 1

    join("both", "finance")
    reply = send(member("controller", "finance"), request).json()
    assert (reply["status"], [one["approved_votes"] for one in reply["quorums"]]) == ("pending", [1, 0])
    assert send(member("lawyer", "legal"), request).json()["status"] == "approved"
    assert runs(session.run()) == 1
    assert verify().passed


LOSSES = {
    "left finance": (lambda: join("first"), lambda: join("first", "finance")),
    "no longer has the approver role": (lambda: user("first", "auditor"), lambda: user("first", "approver")),
    "no longer has access": (
        lambda: accounts.set_enabled(local_principal(), "first", enabled=False),
        lambda: accounts.set_enabled(local_principal(), "first", enabled=True),
    ),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_pending_vote_and_a_grant_end_with_what_they_rested_on_and_never_come_back(home, loss):
    first = member("first", "finance")
    granted = waiting_to_count(home, rule=FINANCE)
    assert send(first, shown(granted), grant=GRANT).status_code == 200
    assert runs(sessions.start().run()) == 1
    stage = f'[stages.ask]\nkind = "approval"\nmessage = "Pay?"\napprovals = 2\n{FINANCE}'
    sessions.save_workflow(home, stage, id="pay")
    request = shown(sessions.start("pay").run())
    send(first, request)

    for change in LOSSES[loss]:
        change()

    reply = send(member("second", "finance"), request).json()
    assert (reply["status"], reply["approved_votes"]) == ("pending", 1)
    assert reply["voided_votes"][0]["lapse"] == f"first {loss}."
    [grant] = first.get("/grants").json()["results"]
    assert (grant["status"], grant["revoked_because"]) == ("revoked", f"first {loss}.")
    assert runs(sessions.start().run()) == 0
    assert send(first, request).json()["status"] == "approved"


def test_a_vote_that_was_authenticated_just_before_leaving_does_not_count(home):
    request = shown(waiting_to_count(home, rule=FINANCE))
    member("leaver", "finance")
    earlier = principal("leaver")
    join("leaver")
    with pytest.raises(NotAnApprover):
        services.decide(earlier, request.id, Decision(decision="approve", digest=request.digest))


def test_neither_an_approval_nor_a_grant_from_before_the_policy_named_groups_is_enough(home):
    session = waiting_to_count(home, rule="")
    send(member("intern"), shown(session), grant=GRANT)
    home.write("policy.toml", f'[[rules]]\ntool = "shell"\naction = "ask"\n{FINANCE}')
    assert (runs(session.run()), shown(session).approvers) == (0, ["finance"])


def test_an_edit_can_move_a_request_out_of_its_editors_hands(home):
    large = '[[rules]]\nwhen = "arguments.command.contains(\'9000\')"\naction = "ask"\n' + FINANCE
    session = waiting_to_count(home, rule=large)
    intern, edit = member("intern"), {"command": "echo 9000 >> count"}
    assert refusal(send(intern, shown(session), arguments=edit, grant=GRANT)) == NOT_THEIRS

    reply = send(intern, shown(session), arguments=edit, comment="They asked for more.").json()
    assert (reply["status"], reply["votes"], reply["approvers"]) == ("pending", [], ["finance"])
    assert session.payloads("approval.edited")[0].comment == "They asked for more."
    assert refusal(send(intern, shown(session), arguments={"command": COUNT})) == NOT_THEIRS
    send(member("controller", "finance"), shown(session))
    assert (session.run().workspace / "count").read_text() == "9000\n"


def test_an_unknown_outcome_needs_the_groups_of_its_call(home):
    session = waiting_to_count(home, rule=FINANCE)
    [request], [asked] = session.requests(), session.payloads("approval.requested")
    send(member("controller", "finance"), shown(session))
    intent = {
        "call_id": asked.call_id,
        "attempt": 1,
        "allowed_by": "approval",
        "approval_id": asked.approval_id,
    }
    store.append(session.id, [ToolStarted(**dict(request.terms.call), **intent)], actor=SYSTEM, after=None)

    unknown = shown(session.run())
    assert (unknown.kind, unknown.approvers) == ("unknown_outcome", ["finance"])
    assert refusal(send(member("intern"), unknown, option="rerun")) == NOT_THEIRS


def test_a_rule_says_who_answers_a_question(home, model):
    home.write("policy.toml", '[[rules]]\ntool = "ask_human"\naction = "ask"\napprovers = "on-call"')
    request = shown(agent(home, model, calls(call("ask_human", question="Fail over?"))).run())
    assert refusal(send(member("intern"), request, comment="Yes.")) == NOT_THEIRS
    assert send(member("engineer", "on-call"), request, comment="No.").json()["status"] == "approved"


def test_an_outside_request_adds_its_groups_to_the_policys(home):
    policy = (
        f'[[rules]]\ntool = "refund"\naction = "ask"\n{FINANCE}[[rules]]\ntool = "ping"\naction = "allow"\n'
    )
    home.write("policy.toml", policy + '[[rules]]\ntool = "drop"\naction = "deny"')
    ci = api("ci", "operator")

    def asked(tool, *approvers):
        reply = ci.post("/approvals", json={"message": "Go?", "tool": tool, "approvers": approvers}).json()
        return reply["status"], reply["required"], reply["approvers"]

    assert asked("refund", "legal") == ("pending", 2, ["finance", "legal"])
    assert asked("refund", "finance") == ("pending", 1, ["finance"])
    assert asked("ping", "legal") == asked(None, "legal") == ("pending", 1, ["legal"])
    assert asked("drop", "legal")[0] == "rejected"
    for malformed in ([], ["finance, legal"], [""], [7]):
        assert ci.post("/approvals", json={"message": "Go?", "approvers": malformed}).status_code == 400


def test_an_escalation_is_recorded_once_and_lets_its_groups_decide_but_not_grant(any_home):
    session = waiting_to_count(any_home, rule=ESCALATING)
    request, lead = shown(session), member("lead", "leads")
    services.expire_due()
    assert refusal(send(lead, request)) == NOT_THEIRS

    with after(minutes=16):
        services.expire_due()
        services.expire_due()
        [escalated] = session.events("approval.escalated")
        assert (escalated.actor, escalated.payload.to) == (SYSTEM, ("leads",))
        assert (shown(session.run()).approvers, runs(session)) == (["finance", "leads"], 0)
        assert refusal(send(lead, request, grant=GRANT)) == NOT_THEIRS
        assert send(lead, request, arguments={"command": f"{COUNT}; {COUNT}"}).json()["status"] == "approved"
        assert runs(session.run()) == 2
    assert verify().passed


def test_an_erased_request_with_groups_still_verifies_and_opens(home):
    session = waiting_to_count(home, rule=ESCALATING + "approvals = 2")
    request = shown(session)
    send(member("leaver", "finance"), request, arguments={"command": "true"})
    join("leaver")
    with after(minutes=16):
        services.expire_due()
        erase(session.cancel().run().id)

    assert verify().passed
    assert signed_in("leaver").get(f"/ui/inbox/{request.id}").status_code == 200


def test_a_stage_escalates_at_its_deadline_even_if_no_server_was_there_to_record_it(home):
    sessions.save_workflow(home, f'[stages.ask]\nkind = "approval"\nmessage = "Pay?"\n{ESCALATING}')
    late, too_late = sessions.start().run(), sessions.start().run()
    lead, request = member("lead", "leads"), shown(too_late)
    with after(minutes=16):
        assert send(lead, shown(late)).json()["status"] == "approved"
    with after(days=2):
        services.expire_due()
    assert [len(one.events("approval.escalated")) for one in (late, too_late)] == [1, 0]
    assert selectors.describe(local_principal(), request.id).status == "expired"


def test_an_escalation_gives_an_earlier_vote_no_more_weight(home):
    policy = 'approvers = ["legal"]\n[[rules]]\ntool = "shell"\naction = "ask"\n' + ESCALATING
    request = shown(waiting_to_count(home, rule=policy))
    lead = member("lead", "legal", "leads")
    send(member("lawyer", "legal"), request)
    send(lead, request)
    with after(minutes=16):
        services.expire_due()
        assert selectors.describe(local_principal(), request.id).approved_votes == 1
        assert send(lead, request).json()["status"] == "approved"


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ('approvers = ["finance, legal"]', "cannot be a group's name"),
        ("approvers = []", "approvers"),
        ('escalate = { after = "15m", to = ["the leads"] }', "cannot be a group's name"),
        ('escalate = { after = 15, to = ["leads"] }', "with a unit"),
        ('escalate = { after = "2d", to = ["leads"] }', "shorter than the timeout of 1d"),
    ],
)
def test_a_malformed_name_or_an_escalation_that_never_comes_is_a_fault(home, keys, fault):
    assert fault in str(rules.policy(f'action = "ask", {keys}').faults[0])
    sessions.save_workflow(home, f'[stages.ask]\nkind = "approval"\nmessage = "Pay?"\n{keys}')
    assert fault in str(registry.find("job").faults[0])


def test_only_a_rule_that_asks_names_groups_and_its_paths_are_kept_from_commands():
    assert "applies only to" in str(rules.policy(f'action = "allow", {FINANCE}').faults[0])
    ledger = rules.policy(f'action = "ask", path = "ledger/**", {FINANCE}')
    assert verdicts.protected_paths(ledger, "job") == ["ledger/**"]


def test_doctor_says_when_too_few_people_could_ever_approve(home):
    def findings():
        return [(finding.ok, finding.detail) for finding in doctor.check_approvers()]

    assert findings() == []
    stage = f'[stages.ask]\nkind = "approval"\nmessage = "Pay?"\napprovals = 2\n{ESCALATING}'
    sessions.save_workflow(home, stage)
    member("controller", "finance")
    member("clerk", "finance", role="operator")
    [(is_ok, detail)] = findings()
    assert not is_ok
    assert detail.startswith("stage ask of job: It needs 2 approvals (2 of finance or leads)")

    member("lead", "leads")
    assert [is_ok for is_ok, _ in findings()] == [True]
