"""A grant from "always allow" covers one exact call, in one scope, for a time."""

from datetime import UTC, datetime, timedelta

import pytest

from approvals_app import grants, selectors
from approvals_app.models import Grant
from events_app.audit.verify_database import verify
from events_app.common.actors import local_principal
from sessions_app import services
from sessions_app.bodies import StartRequest
from tests.approvals_app.sessions import (
    COUNT,
    counting_workflow,
    refusal,
    runs,
    send,
    shown,
    waiting_to_count,
)
from tests.support import sessions
from tests.support.accounts import api, principal, signed_in
from tests.support.pages import press, text_of
from tests.support.services import wait_until


def granted(session, scope="workflow", duration="1h", by="approver-1", **details):
    client = api(by, "approver")
    reply = send(client, shown(session), grant={"scope": scope, "duration": duration}, **details)
    assert reply.status_code == 200
    return selectors.describe_grant(local_principal(), Grant.objects.latest("created_event_id").id)


def asks(workflow_id="job"):
    return bool(sessions.start(workflow_id).run().requests())


def test_the_exact_rule_is_shown_first_and_each_use_names_its_grant(any_home):
    session = waiting_to_count(any_home, times=3)
    client = api("approver-1", "approver")
    preview = client.get(f"/approvals/{shown(session).id}/grant-preview?scope=session&duration=1h").json()
    assert (preview["arguments"], preview["session_id"]) == ({"command": COUNT}, str(session.id))
    assert f"in session {session.id}" in preview["rule"]
    assert not Grant.objects.exists()

    grant = granted(session, "session")

    assert (session.run().row.status, runs(session)) == ("completed", 3)
    started = session.events("tool.started")
    assert [(event.payload.allowed_by, event.payload.grant_id) for event in started] == [
        ("approval", None),
        ("grant", grant.id),
        ("grant", grant.id),
    ]
    [listed] = client.get("/grants?status=expired").json()["results"]
    exact = preview.keys() - {"expires_at", "rule"}
    assert {key: listed[key] for key in exact} == {key: preview[key] for key in exact}
    assert abs(grant.expires_at - datetime.fromisoformat(preview["expires_at"])) < timedelta(minutes=1)
    assert listed["ended_with_session"]
    assert (listed["use_count"], listed["granted_by"]["name"]) == (2, "approver-1")
    assert [use["event_id"] for use in listed["uses"]] == [started[2].id, started[1].id]
    assert client.get(f"/grants/{grant.id}/uses").json()["results"] == listed["uses"]
    assert verify().passed
    assert asks()


def test_a_workflow_grant_covers_no_other_workflow_and_no_other_command(home):
    granted(waiting_to_count(home))
    assert not asks()

    counting_workflow(home, id="other")
    assert asks("other")
    counting_workflow(home, command=f"{COUNT}; true")
    assert asks()


def test_a_workflow_grant_is_bound_to_its_named_workspace(home, tmp_path_factory):
    tables = [f'[workspaces.{name}]\npath = "{tmp_path_factory.mktemp(name)}"\n' for name in ("test", "live")]
    counting_workflow(home, config="".join(tables))

    def start(workspace):
        request = StartRequest(workflow_id="job", workspace=workspace)
        return sessions.Hosted(services.start_session(sessions.operator(), request).session_id).run()

    grant = granted(start("test"))
    assert (grant.workspace, "in the workspace test" in grant.rule) == ("test", True)
    assert [bool(start(name).requests()) for name in ("test", "live", None)] == [False, True, True]


def test_revoking_one_of_two_grants_does_not_claim_that_the_call_will_ask(home):
    waiting = [waiting_to_count(home), sessions.start().run()]
    first, second = (granted(session) for session in waiting)
    browser = signed_in("approver-1")

    revoked = press(browser.get(f"/ui/grants/{first.id}"), "Revoke")

    assert f"still runs without asking, until you revoke grant {str(second.id)[:8]}" in text_of(revoked)
    assert api("approver-1").delete(f"/grants/{first.id}").json()["also_covered_by"] == [str(second.id)]
    assert not asks()
    press(browser.get(f"/ui/grants/{second.id}"), "Revoke, and ask again")
    assert asks()


def test_a_grant_given_with_an_edit_is_for_the_edited_call(home):
    grant = granted(waiting_to_count(home), arguments={"command": "true"})
    assert grant.arguments == {"command": "true"}
    assert asks()


def test_a_grant_does_not_follow_a_path_that_has_become_a_link(home):
    args = '{ path = "notes", content = "x" }'
    sessions.save_workflow(home, f'[stages.save]\nkind = "tool"\ntool = "write_file"\nargs = {args}')
    granted(sessions.start().run())
    assert not asks()

    linked = sessions.start()
    (linked.workspace / "notes").symlink_to("deploy.yml")
    assert shown(linked.run()).intent.writes == ("deploy.yml",)


def test_a_call_asks_again_after_the_grant_expires(home):
    grant = granted(waiting_to_count(home), duration="0.1s")
    wait_until(lambda: datetime.now(UTC) > grant.expires_at)
    assert asks()
    assert selectors.describe_grant(local_principal(), grant.id).status == "expired"


def test_a_call_asks_again_after_the_grant_is_revoked(any_home):
    grant = granted(waiting_to_count(any_home))
    client = api("approver-2", "approver")
    first, second = (client.delete(f"/grants/{grant.id}").json() for _ in range(2))
    assert (first["status"], first["revoked_by"]) == ("revoked", "approver-2")
    assert second == first
    assert asks()
    assert client.get("/grants?status=active").json()["results"] == []


def test_changing_the_table_neither_revives_nor_widens_a_grant(home):
    session = waiting_to_count(home)
    granted(session, "session")
    Grant.objects.update(scope="workflow")
    assert asks()

    revoked = granted(sessions.start().run())
    api("approver-1").delete(f"/grants/{revoked.id}")
    Grant.objects.update(revoked_at=None)
    assert not grants.holds(revoked.id)
    assert asks()


@pytest.mark.parametrize(
    ("rule", "status"), [('action = "deny"', "failed"), ('action = "ask"\napprovals = 2', "waiting")]
)
def test_a_grant_never_overrides_a_denial_or_a_quorum(home, rule, status):
    granted(waiting_to_count(home))
    home.write("policy.toml", f"[[rules]]\n{rule}")
    session = sessions.start().run()
    assert (session.row.status, runs(session)) == (status, 0)


def test_a_grant_is_no_way_to_approve_ones_own_session(home):
    granted(waiting_to_count(home, rule="self_approval = false"))
    assert not asks()

    own = services.start_session(principal("approver-1", "admin"), StartRequest(workflow_id="job"))
    assert sessions.Hosted(own.session_id).run().requests()


def test_a_grant_is_refused_with_a_quorum_a_rejection_or_no_end(home):
    session = waiting_to_count(home, rule="approvals = 2")
    request, client = shown(session), api("approver-1", "approver")
    wanted = {"scope": "session", "duration": "1h"}

    assert refusal(send(client, request, grant=wanted)) == (400, "invalid_decision")
    assert refusal(send(client, request, "reject", grant=wanted)) == (400, "invalid_decision")
    assert refusal(send(client, request, grant={"scope": "session"})) == (400, "bad_input")
    assert client.get(f"/approvals/{request.id}/grant-preview", wanted).status_code == 400
    assert (shown(session), Grant.objects.count()) == (request, 0)
