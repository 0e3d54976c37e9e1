"""Which teams a session is kept to. `tests/correx_site/access` tries each route against one such session."""

import io
from uuid import UUID, uuid4

import pytest
from django.core.management import call_command

from approvals_app.models import Approval, Grant, Vote
from events_app import encoding
from events_app.selectors import FEW
from sessions_app import restricting, teams
from sessions_app.models import Session
from tests.support import accounts
from tests.support.guided import in_process
from tests.support.model import call, say
from tests.support.sessions import Hosted, save_workflow

SET = '[stages.one]\nkind = "set"'
CHILD = '[stages.sub]\nkind = "workflow"\nworkflow = "{}"'
WRITE = '[stages.one]\nkind = "tool"\ntool = "write_file"\nargs = { path = "a.txt", content = "a" }'


def person(name, *groups, roles=("operator", "approver")):
    client = accounts.api(name, *roles)
    accounts.join(name, *groups)
    return client


def start(client, workflow_id="job", **body):
    reply = client.post("/sessions", {"workflow_id": workflow_id} | body)
    assert reply.status_code == 201, reply.text
    return Hosted(UUID(reply.json()["id"])).run()


def listed(client, what="sessions"):
    return client.get(f"/{what}").json()["results"]


def decision(client, session, **more):
    [request] = session.requests()
    body = {"decision": "approve", "digest": request.terms.digest} | more
    return client.post(f"/approvals/{request.approval_id}/decision", body)


def test_a_family_is_kept_to_every_team_in_it(any_home):
    save_workflow(any_home, CHILD.format("books"), top='team = "legal"')
    save_workflow(any_home, SET, id="books", top='team = "finance"')
    both, one = person("both", "finance", "legal", "other"), person("one", "legal")

    start(both)

    assert [row["teams"] for row in listed(both)] == [["finance", "legal"]] * 2
    assert listed(one) == listed(person("another", "finance")) == []
    refused = one.post("/sessions", {"workflow_id": "job"})
    assert (refused.status_code, "kept to the team finance" in refused.text) == (403, True)


def test_lists_are_the_same_for_someone_who_sees_more_than_a_few_rows(any_home):
    any_home.write("policy.toml", '[[rules]]\naction = "ask"\nworkflow = "named"\napprovers = ["leads"]')
    for name, top in (("open", ""), ("named", 'team = "finance"'), ("books", 'team = "finance"')):
        save_workflow(any_home, WRITE, id=name, top=top)
        start(person("member", "finance"), name)
    lead = person("lead", "leads")

    def seen():
        return [
            [row["workflow_id"] for row in listed(lead, f"{what}?limit=2")]
            for what in ("sessions", "approvals")
        ]

    assert seen() == [["open"], ["named", "open"]]
    for table, column in ((Session, "started_event_id"), (Approval, "requested_event_id")):
        row = table.objects.values().get(workflow_id="open")
        table.objects.bulk_create(table(**row | {"id": uuid4(), column: -1 - n}) for n in range(FEW))
    assert seen() == [["open", "open"], ["named", "open"]]


def test_a_workspace_keeps_its_sessions_and_is_unknown_to_others(home, tmp_path):
    (tmp_path / "ledger").mkdir()
    home.write("config.toml", f'[workspaces.ledger]\npath = "{tmp_path}/ledger"\nteam = "finance"')
    save_workflow(home, SET)
    member, outsider = person("member", "finance"), person("outsider")

    private, public = start(member, workspace="ledger"), start(member)

    assert (private.row.teams, [UUID(row["id"]) for row in listed(outsider)]) == (("finance",), [public.id])
    asked = [
        outsider.post("/sessions", {"workflow_id": "job", "workspace": name}) for name in ("ledger", "ledge")
    ]
    assert asked[0].text.replace("ledger", "ledge") == asked[1].text
    assert "ledger" not in accounts.signed_in("outsider").get("/ui/workflows/job").text


@pytest.mark.parametrize(
    "top", ['team = "finance"\nbroken = = 1', 'teams = ["finance"]', 'team = "fin ance"']
)
def test_a_faulty_file_stays_hidden(home, top):
    save_workflow(home, SET, top=top)

    assert listed(person("outsider"), "workflows") == []
    assert [entry["valid"] for entry in listed(accounts.api("auditor", "auditor"), "workflows")] == [False]


def test_the_faults_of_an_open_workflow_suggest_nothing_of_a_teams(home):
    home.write("config.toml", PAYROLL)
    save_workflow(home, SET, id="books", top='team = "finance"')
    save_workflow(home, CHILD.format("book"))
    save_workflow(home, '[stages.one]\nkind = "tool"\ntool = "payrol__pay"', id="other")

    shown = listed(person("outsider"), "workflows")

    assert [entry["valid"] for entry in shown] == [False, False]
    assert [name for name in ("books", "payroll") if name in str(shown)] == []


def test_earlier_sessions_follow_the_workflows_team_and_later_ones_keep_theirs(any_home):
    save_workflow(any_home, CHILD.format("step"))
    save_workflow(any_home, WRITE, id="step")
    member, outsider = person("member", "finance"), person("outsider", "finanse")
    earlier, alone = start(member), start(member, "step")

    def name_team(top):
        save_workflow(any_home, CHILD.format("step"), top=top)
        restricting.follow_workflows()

    name_team('team = "finanse"')
    later = start(outsider)
    assert [UUID(row["id"]) for row in listed(member)] == [alone.id]
    name_team('team = "finance"')
    name_team("")

    assert [each.row.teams for each in (earlier, *earlier.children, later)] == [("finance",)] * 2 + [
        ("finanse",)
    ]
    assert {UUID(row["session_id"]) for row in listed(outsider, "approvals")} == {
        later.children[0].id,
        alone.id,
    }
    call_command("verify", stdout=io.StringIO(), stderr=io.StringIO())


def test_content_that_two_sessions_hold_is_read_through_either_but_not_by_naming_it(home):
    top = '[inputs.text]\ntype = "string"'
    save_workflow(home, SET, top=top)
    save_workflow(home, SET, id="books", top=f'team = "finance"\n{top}')
    text, outsider = "ledger " * 500, person("outsider")
    address = encoding.address_of(text)
    start(person("member", "finance"), "books", inputs={"text": text})

    for claim in (f"artifact:text:{address}", f'"artifact:text:{address}'):
        start(outsider, inputs={"text": claim})
    assert outsider.get(f"/artifacts/{address}").status_code == 404
    start(outsider, inputs={"text": text})
    assert outsider.get(f"/artifacts/{address}").text == text


def test_leaving_the_team_ends_ones_votes_and_grants(home):
    save_workflow(home, WRITE, top='team = "finance"')
    save_workflow(
        home,
        '[stages.one]\nkind = "approval"\nmessage = "Go?"\napprovals = 2',
        id="two",
        top='team = "finance"',
    )
    member, leaver = person("member", "finance"), person("leaver", "finance")
    waiting = start(member, "two")
    decision(leaver, waiting)
    decision(leaver, start(member), grant={"scope": "workflow", "duration": "1h"})
    assert start(member).row.status == "completed"

    accounts.join("leaver")

    assert (Vote.objects.get(approval__session_id=waiting.id).voided, Grant.objects.get().status) == (
        True,
        "revoked",
    )
    assert decision(member, waiting).json()["status"] == "pending"
    assert start(member).row.status == "waiting"


def test_an_edit_that_no_longer_names_an_outsider_does_not_take_their_vote(home):
    home.write(
        "policy.toml",
        '[[rules]]\naction = "ask"\ntool = "write_file"\nwhen = "size(arguments.content) == 1"\n'
        'approvers = ["leads"]',
    )
    save_workflow(home, WRITE, top='team = "finance"')
    session, lead = start(person("member", "finance")), person("lead", "leads")

    edited = decision(lead, session, arguments={"path": "a.txt", "content": "more"}).json()

    assert (edited["status"], edited["votes"]) == ("pending", [])
    assert decision(lead, session).status_code == 403


def test_a_named_approver_cannot_read_the_workspace_by_editing_the_path(home):
    home.write("policy.toml", '[[rules]]\naction = "ask"\ntool = "write_file"\napprovers = ["leads"]')
    save_workflow(home, WRITE, top='team = "finance"')
    session = start(person("member", "finance"))
    (session.workspace / "salaries.txt").write_text("9,000")
    elsewhere = {"path": "salaries.txt", "content": ""}

    refused = decision(person("lead", "leads"), session, arguments=elsewhere)
    allowed = decision(person("insider", "leads", "finance"), session, arguments=elsewhere)

    assert (refused.status_code, "9,000" in refused.text) == (403, False)
    assert (allowed.status_code, "9,000" in allowed.text) == (200, True)


def test_a_guided_parent_becomes_as_private_as_the_child_that_it_dispatches(home):
    for name, more in (("front", ""), ("books", "team: finance")):
        home.write(f"workflows/{name}/workflow.yaml", f"id: {name}\nversion: 1.0.0\ntitle: T\n{more}")
    person("member", "finance")
    member, outsider = (in_process(accounts.principal(name, "operator")) for name in ("member", "outsider"))
    parent = member.start("front", planning_folder="/plans/shared")
    assert outsider.on(parent.index).status

    parent.child("books")

    assert "There is no session" in outsider.on(parent.index).refused("inspect_session", child_index=0)
    assert "is in use" in outsider.refused(
        "start_session", workflow_id="front", planning_folder="/plans/shared"
    )


BANK = '[credentials.bank]\nhosts = ["127.0.0.1:9"]\nbearer_env = "BANK_TOKEN"\nteam = "finance"\n'
PAYROLL = '[mcp_servers.payroll]\ncommand = ["false"]\nteam = "finance"\n'
REQUEST = {"method": "POST", "url": "http://127.0.0.1:9/pay", "credential": "bank"}


@pytest.mark.parametrize(
    ("stages", "top"),
    [
        ('kind = "tool"\ntool = "payroll__pay"', ""),
        ('kind = "agent"\nprompt = "Go."\ntools = ["payroll__*"]', ""),
        (
            'kind = "tool"\ntool = "http_request"\n'
            'args = { method = "GET", url = "http://127.0.0.1:9/", credential = "bank" }',
            "",
        ),
        ('kind = "set"', 'workspace = "pushed"'),
    ],
)
def test_a_workflow_that_uses_a_teams_server_or_credential_is_started_only_by_that_team(home, stages, top):
    (folder := home.root.parent / "pushed").mkdir()
    home.write("config.toml", f'{BANK}{PAYROLL}[workspaces.pushed]\npath = "{folder}"\ncredential = "bank"')
    save_workflow(home, f"[stages.one]\n{stages}", top=top)

    replies = [person(name, name).post("/sessions", {"workflow_id": "job"}) for name in ("legal", "finance")]

    assert [reply.status_code for reply in replies] == [403, 201]
    assert replies[1].json()["teams"] == ["finance"]


@pytest.mark.parametrize(("top", "refused"), [("", ["other_team"]), ('team = "finance"', [])])
def test_an_agent_can_choose_a_teams_credential_only_in_that_teams_session(
    home, model, monkeypatch, top, refused
):
    monkeypatch.setenv("BANK_TOKEN", "a token for the bank")
    home.write("config.toml", f'{model.config()}\n{BANK}[tools]\nprivate_addresses = ["127.0.0.1/32"]')
    save_workflow(home, '[stages.one]\nkind = "agent"\nprompt = "Go."\ntools = ["http_request"]', top=top)
    model.script(call("http_request", **REQUEST), say("Done."))

    session = start(person("member", "finance"))

    assert [failed.reason for failed in session.payloads("tool.failed")] == refused
    assert len(session.requests()) == (not refused)


@pytest.mark.parametrize(("top", "reason"), [("", "other_team"), ('team = "finance"', "credential_unusable")])
def test_a_credential_that_cannot_be_used_is_put_down_to_the_operator(home, model, monkeypatch, top, reason):
    monkeypatch.delenv("BANK_TOKEN", raising=False)
    home.write("config.toml", f'{model.config()}\n{BANK}[tools]\nprivate_addresses = ["127.0.0.1/32"]')
    save_workflow(home, '[stages.one]\nkind = "agent"\nprompt = "Go."\ntools = ["http_request"]', top=top)
    model.script(call("http_request", **REQUEST), say("Done."))

    session = start(person("member", "finance"))

    tickets = session.payloads("failure.ticket_opened")
    assert [(each.failure.reason, each.failure.attribution) for each in tickets] == [(reason, "operator")]


def test_doctor_names_a_team_with_no_members(home):
    home.write("config.toml", BANK)
    save_workflow(home, SET, top='team = "finanse"')
    person("member", "finance")

    assert [(found.name, found.ok, found.detail) for found in teams.check_teams()] == [
        ("team finance", True, "has 1 member, for the credential bank"),
        ("team finanse", False, "has no members, for the workflow job"),
    ]


def test_a_retry_does_not_confirm_an_outsiders_guess_at_the_inputs(home):
    save_workflow(home, SET, top='team = "finance"\ninputs.amount = { type = "integer" }')
    member, outsider = person("member", "finance"), person("outsider")
    body = {"workflow_id": "job", "session_id": str(uuid4())}

    def send(client, amount):
        return client.post("/sessions", body | {"inputs": {"amount": amount}}).status_code

    assert [send(member, 20), send(member, 20), send(outsider, 20), send(outsider, 21)] == [
        201,
        200,
        409,
        409,
    ]


def test_a_trigger_lists_only_the_sessions_that_its_reader_can_see(home):
    save_workflow(home, CHILD.format("books"), top='triggers.nightly = { cron = "0 3 * * *" }')
    save_workflow(home, SET, id="books", top='team = "finance"')
    member = person("member", "finance")

    assert member.post("/triggers/job/nightly/run", {}).status_code == 201

    assert [len(listed(each, "triggers")[0]["recent"]) for each in (member, person("outsider"))] == [1, 0]


def test_an_erased_session_stays_private_through_a_rebuild(home):
    save_workflow(home, SET, top='team = "finance"')
    member, outsider = person("member", "finance"), person("outsider")
    session = start(member)

    accounts.api("admin", "admin").post(f"/sessions/{session.id}/erase", {"reason": "Asked."})
    call_command("rebuild", stdout=io.StringIO(), stderr=io.StringIO())

    assert session.row.erased_at is not None
    assert [len(listed(each)) for each in (member, outsider)] == [1, 0]
    assert outsider.get(f"/sessions/{session.id}/events").status_code == 404
