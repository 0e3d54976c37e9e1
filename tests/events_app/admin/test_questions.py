"""An auditor with a question gets the rows that answer it, and can take them away."""

import csv
import io
import json
import subprocess
from importlib import import_module
from urllib.parse import quote

import pytest
from django.apps import apps
from django.contrib import admin
from django.contrib.auth.models import User
from django.core.management import call_command

from approvals_app import gate
from approvals_app.bodies import GrantRequest, OutsideRequest
from approvals_app.models import Approval, Grant, PolicyVersion
from approvals_app.requests import outside
from correx_site.accounts import services
from correx_site.models import Token
from events_app import store
from events_app.admin.changelist import EXPORTED_AT_ONCE
from events_app.audit import verify_database
from events_app.common.actors import SYSTEM, local_principal
from events_app.common.errors import BadInput
from events_app.envelope import SYSTEM_STREAM
from events_app.payloads.chat import MessageAnswered
from tests.events_app.admin.reading import ACTIONS, APPROVALS, EVENTS, SESSIONS, get, listed, words
from tests.sessions_app.erasure.marked import erase
from tests.support import accounts
from tests.support.guided import at_once
from tests.support.sessions import operator, save_workflow, start

DENIED = "/admin/sessions_app/deniedcall/"
POLICIES = "/admin/approvals_app/policyversion/"
USERS, TOKENS = "/admin/correx_site/account/", "/admin/correx_site/token/"
POLICY = """
    [[rules]]
    name = "notes"
    tool = "write_file"
    path = "notes/**"
    action = "allow"

    [[rules]]
    tool = "write_file"
    path = "vault/**"
    action = "deny"
    reason = "Nothing goes into the vault."
"""


def one_call(home, tool, id="job", **arguments):
    given = ", ".join(f"{name} = {json.dumps(value)}" for name, value in arguments.items())
    save_workflow(home, f'[stages.only]\nkind = "tool"\ntool = "{tool}"\nargs = {{ {given} }}', id=id)
    return start(id)


def write(home, path, content="Done.", **options):
    return one_call(home, "write_file", path=path, content=content, **options).run()


def ran(*sessions):
    return [str(event.id) for session in sessions for event in session.events("tool.started")]


def sheet(response):
    assert response["Content-Type"].startswith("text/csv")
    return list(csv.DictReader(io.StringIO(response.getvalue().decode())))


@pytest.fixture
def auditor(request):
    request.getfixturevalue("any_home" if "any_home" in request.fixturenames else "home").write(
        "policy.toml", POLICY
    )
    return accounts.signed_in("auditor", "auditor")


def test_a_list_exports_its_own_columns_and_all_its_rows(any_home, auditor):
    asked = write(any_home, "=cmd|x.txt", "A long text. " * 20).decide().run()
    write(any_home, "notes/a.md")
    store.append(asked.id, [MessageAnswered(text="Again")] * (EXPORTED_AT_ONCE + 1), actor=SYSTEM, after=None)

    [row] = sheet(auditor.get(f"{ACTIONS}rows.csv?approver=approver-1"))

    assert list(row) == [
        "At (UTC)",
        "Tool",
        "Arguments",
        "Risk",
        "Allowed by",
        "Session",
        "Starter",
        "Outcome",
    ]
    assert row["Arguments"] == f"'=cmd|x.txt · content: {'A long text. ' * 20}"
    assert (row["Allowed by"], row["Session"], row["Risk"]) == ("approver-1", f"job {asked.id}", "T2 medium")
    assert sheet(auditor.post(ACTIONS, {"action": "export_csv", "_selected_action": ran(asked)})) == [row]
    exported = sheet(auditor.get(f"{EVENTS}rows.csv?q=again&before=5"))
    assert [each["Id"] for each in exported] == listed(auditor, f"{EVENTS}?q=again")
    assert len(exported) == EXPORTED_AT_ONCE + 1
    for model in admin.site._registry:
        address = f"/admin/{model._meta.app_label}/{model._meta.model_name}/"
        if auditor.get(address).status_code == 200:
            assert "Export this list as CSV" in get(auditor, address), address
            assert len(sheet(auditor.get(f"{address}rows.csv"))) >= bool(listed(auditor, address)), address
    assert accounts.signed_in("operator").get(f"{USERS}rows.csv").status_code == 403


def test_a_parent_has_its_childrens_actions_and_is_exported_with_them(home, auditor, capsysbinary):
    write(home, "notes/a.md", id="child")
    save_workflow(home, '[stages.each]\nkind = "workflow"\nworkflow = "child"\nfor_each = "[1, 2]"')
    parent = start().run()
    family = [str(each.id) for each in (parent, *parent.children)]

    assert "Actions 2, of which its descendants ran 2" in words(
        get(auditor, f"{SESSIONS}{parent.id}/change/")
    )
    assert sorted(listed(auditor, f"{ACTIONS}?q={family[0][:8]}")) == sorted(ran(*parent.children))
    download = auditor.post(SESSIONS, {"action": "export_jsonl", "_selected_action": parent.id}).getvalue()
    assert json.loads(download.split(b"\n")[0])["sessions"] == family
    call_command("export", "--session", family[0])
    assert capsysbinary.readouterr().out == download


def test_actions_by_approver_and_the_risky_ones_that_no_person_approved(any_home, auditor):
    reading = one_call(any_home, "read_file", path=".env")
    (reading.workspace / ".env").write_text("KEY=1")
    reading.run(), one_call(any_home, "list_dir", path=".").run()
    by_rule, first = write(any_home, "notes/a.md"), write(any_home, "a.txt").decide().run()
    (site := any_home.root / "site").mkdir()
    any_home.write("config.toml", f'[workspaces.site]\npath = "{site}"')
    save_workflow(
        any_home,
        '[stages.a]\nkind = "tool"\ntool = "write_file"\nargs = { path = "b", content = "" }',
        top='workspace = "site"',
    )
    granting = (
        start().run().decide(by="approver-2", grant=GrantRequest(scope="workflow", duration="1h")).run()
    )
    granted = start().run()

    assert listed(auditor, f"{ACTIONS}?approver=approver-1") == ran(first)
    for query in ("approver=approver-2", "q=APPROVER-2"):
        assert listed(auditor, f"{ACTIONS}?{query}") == ran(granted, granting)
    assert listed(auditor, f"{ACTIONS}?show=risky_unasked") == ran(granted, by_rule, reading)
    page, policy = get(auditor, f"{ACTIONS}?show=risky_unasked"), PolicyVersion.objects.get()
    assert page.count(f"{POLICIES}?q={policy.hash}") == 2
    assert f"/admin/approvals_app/grant/{Grant.objects.get().id}/" in page
    assert listed(auditor, f"{POLICIES}?q={policy.hash}") == [str(policy.pk)]
    version = by_rule.row.workflow_hash
    assert f"{SESSIONS}?version={version}" in get(
        auditor, f"/admin/workflows_app/workflowversion/{version}/change/"
    )
    for given in (version, version[:12]):
        assert listed(auditor, f"{SESSIONS}?version={given}") == [str(by_rule.id)]


def test_search_finds_what_is_shown_and_only_that(any_home, auditor):
    refund = one_call(any_home, "shell", command="echo refund order 104277").run()
    long = write(any_home, "notes/long.md", "Filler " * 500 + "The true needle.")
    plain = write(any_home, "notes/plain.md")
    [request] = refund.requests()

    assert "shell: echo refund order 104277" in words(get(auditor, APPROVALS))
    assert listed(auditor, f"{APPROVALS}?q=104277") == [str(request.approval_id)]
    refund.decide().run()
    assert listed(auditor, f"{ACTIONS}?q=104277") == ran(refund)
    assert set(ran(refund)) < set(listed(auditor, f"{EVENTS}?q=104277"))
    assert len(listed(auditor, "/admin/approvals_app/vote/?q=104277")) == 1
    assert "notes/long.md · content: Filler" in words(get(auditor, ACTIONS))
    assert listed(auditor, f"{ACTIONS}?q=true") == ran(long)
    assert "Filler The true needle.</mark>" in get(auditor, f"{ACTIONS}?q=true")
    assert {store.load_event(int(key)).session_id for key in listed(auditor, f"{EVENTS}?q=true")} == {
        long.id,
        SYSTEM_STREAM,
    }
    for hidden in ("idempotent", "null", "writes_files", request.terms.digest[20:30], "Run a command"):
        assert listed(auditor, f"{ACTIONS}?q={quote(hidden)}") == [], hidden
    assert listed(auditor, f"{APPROVALS}?q={request.terms.digest[20:30]}") == []
    assert listed(auditor, f"{EVENTS}?q={ran(plain)[0]}")[0] == ran(plain)[0]
    short = str(refund.id)[:8]
    assert listed(auditor, f"{SESSIONS}?q={short}") == [str(refund.id)]
    assert listed(auditor, f"{APPROVALS}?q={short.upper()}") == [str(request.approval_id)]
    assert listed(auditor, f"{EVENTS}?q={short}") == [str(event.id) for event in reversed(refund.events())]


def test_denied_calls_have_a_list_that_outlasts_an_erasure(any_home, auditor):
    denied, rejected = write(any_home, "vault/key.txt"), write(any_home, "a.txt").decide("reject").run()
    [key] = [str(event.id) for event in denied.events("tool.refused")]

    for query in ("", "q=key.txt", "q=into+the+vault", "tool=write_file", "workflow=job", f"q={denied.id}"):
        assert listed(auditor, f"{DENIED}?{query}") == [key], query
    assert listed(auditor, f"{DENIED}?q=a.txt") == listed(auditor, f"{DENIED}?tool=shell") == []
    assert "write_file vault/key.txt · content: Done." in words(get(auditor, DENIED))
    assert "path vault/key.txt" in words(get(auditor, f"{DENIED}{key}/change/"))
    assert auditor.get(f"{DENIED}{rejected.events('tool.refused')[0].id}/change/").status_code == 404
    erase(denied.id, rejected.id)
    assert listed(auditor, f"{DENIED}?tool=write_file") == [key]
    assert "key.txt" not in get(auditor, DENIED) + get(auditor, f"{DENIED}{key}/change/")


def test_a_withdrawal_names_who_cancelled_and_a_stale_approval_does_not_look_used(home, auditor):
    cancelled = write(home, "a.txt")
    withdrawn = cancelled.requests()[0].approval_id
    cancelled.cancel()
    again, unasked = write(home, "b.txt"), write(home, "b.txt")
    stale = [session.requests()[0].approval_id for session in (again, unasked)]
    for session in (again, unasked):
        (session.workspace / "b.txt").write_text("Changed meanwhile.")
    again.decide().run().decide(by="approver-2").run()
    home.write("policy.toml", '[[rules]]\ntool = "write_file"\naction = "allow"')
    unasked.decide().run()

    assert "Withdrawn by operator" in words(get(auditor, f"{APPROVALS}{withdrawn}/change/"))
    assert set(listed(auditor, f"{APPROVALS}?outcome=stale")) == set(map(str, stale))
    assert words(get(auditor, APPROVALS)).count("approved, not used") == 2
    for session in (again, unasked):
        story = words(get(auditor, f"{ACTIONS}{ran(session)[0]}/change/"))
        assert ("did not allow it" in story, "approver-1 approver" in story) == (True, False)
    # As an earlier release left it.
    Approval.objects.filter(id=stale[1]).update(outcome="succeeded", outcome_detail="")
    import_module("approvals_app.migrations.0002_teams_pauses_and_erasure").mark_unused_approvals(apps, None)
    assert verify_database.verify().passed


def test_a_policy_version_records_its_commit_and_author(home, auditor):
    def git(*arguments):
        who = ("-c", "user.name=Policy Author", "-c", "user.email=author@example.com")
        return subprocess.check_output(["git", *who, *arguments], cwd=home.config_dir, text=True).strip()

    def recorded():
        gate.policy_in_force()
        return store.load_event(PolicyVersion.objects.latest("event_id").event_id).payload

    assert (recorded().commit, bool(recorded().saved_at)) == ("", True)
    git("init", "--quiet")
    (home.config_dir / "policy.toml").write_bytes(b"\xef\xbb\xbf# One\r\n")
    (
        git("add", "."),
        git("commit", "--quiet", "-m", "One"),
        git("commit", "--quiet", "--allow-empty", "-m", "Other"),
    )
    committed = recorded()
    home.write("policy.toml", "# Two\n")

    assert (committed.commit, committed.is_uncommitted) == (git("rev-parse", "HEAD~"), False)
    assert (recorded().author, recorded().is_uncommitted) == ("Policy Author <author@example.com>", True)
    page = words(get(auditor, f"{POLICIES}?q=policy+author"))
    assert f"{committed.commit[:12]} changed since Policy Author" in page
    assert ("First used" in page, "In force" in page) == (True, False)


def test_accounts_tell_the_truth_and_have_the_logs_history(home, auditor):
    accounts.token("leaver", "operator")
    accounts.user("leaver", "approver")
    services.set_enabled(local_principal(), "leaver", enabled=False)
    token, user = Token.objects.get(), User.objects.get(username="leaver")

    assert "suspended" in words(get(auditor, f"{TOKENS}?q={token.id}"))
    assert "0 tokens" in words(get(auditor, f"{TOKENS}?q={'0' * 8}"))
    assert [store.load_event(int(key)).type for key in listed(auditor, f"{EVENTS}?q={token.id}")] == [
        "token.created"
    ]
    history = words(get(auditor, f"{USERS}{user.pk}/history/"))
    assert all(
        part in history for part in ("user.disabled", "roles: operator → approver", f"token {token.id}")
    )
    assert "token.created" in get(auditor, f"{TOKENS}{token.pk}/history/")
    assert "Revoke this" not in get(auditor, f"{TOKENS}{token.pk}/change/")
    for name in ("Correx", "cORREX", "\N{FULLWIDTH LATIN CAPITAL LETTER C}orrex"):
        with pytest.raises(BadInput, match="by itself"):
            accounts.user(name, "operator")


def test_saving_a_new_user_twice_is_no_fault_but_taking_a_name_is(home):
    form = {
        "username": "newcomer",
        "roles": ["operator"],
        "member_of": "legal",
        "new_password": "a long passphrase",
    }
    browsers = [accounts.signed_in("root", "admin") for _ in range(2)]

    assert at_once(lambda number: browsers[number].post(f"{USERS}add/", form).status_code, 2) == [302, 302]
    assert browsers[0].post(f"{USERS}add/", form).status_code == 302
    assert "already a user" in browsers[0].post(f"{USERS}add/", form | {"new_password": ""}).text
    assert "already a user" in accounts.signed_in("root-2", "admin").post(f"{USERS}add/", form).text


def test_outside_requests_that_a_rule_denied_are_listed(home, auditor):
    home.write("policy.toml", '[[rules]]\ntool = "refund"\naction = "deny"')
    key, _ = outside.ask(
        operator(), OutsideRequest(message="Refund it?", tool="refund", arguments={"order": 7})
    )

    assert listed(auditor, f"{APPROVALS}?show=denied") == [str(key)]
    assert "refund: Refund it? · order: 7" in words(get(auditor, APPROVALS))
