"""Who may use each route, outside requests, and lists."""

import json
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from approvals_app import selectors, services, urls
from approvals_app.bodies import Decision
from approvals_app.models import Approval, Grant
from events_app import store
from events_app.common.actors import local_principal
from tests.approvals_app.sessions import at_once, refusal, send, shown, waiting_to_count
from tests.support import manual, sessions
from tests.support.accounts import JsonClient, api, signed_in
from tests.support.services import wait_until

# What each caller gets for reading, making an outside request, and deciding or revoking.
CALLERS = {
    "signed out": (JsonClient, 401, 401, 401),
    "operator": (lambda: api("caller", "operator"), 200, 201, 403),
    "approver": (lambda: api("caller", "approver"), 200, 403, 200),
    "auditor": (lambda: api("caller", "auditor"), 200, 403, 403),
    "admin": (lambda: api("caller", "admin"), 200, 201, 200),
    "approver's plain token": (lambda: api("caller", "approver", can_approve=False), 200, 403, 403),
    "admin's plain token": (lambda: api("caller", "admin", can_approve=False), 200, 201, 403),
}


@pytest.mark.parametrize("caller", CALLERS)
def test_every_route_answers_each_kind_of_caller_as_its_role_allows(home, caller):
    session = waiting_to_count(home).decide(grant={"scope": "session", "duration": "1h"})
    grant, request = Grant.objects.get(), shown(sessions.start().run())
    make_client, reads, asks, decides = CALLERS[caller]
    client = make_client()
    readable = [
        "/approvals",
        f"/approvals/{request.id}",
        f"/approvals/{request.id}/grant-preview?scope=session&duration=1h",
        "/grants",
        f"/grants/{grant.id}",
        f"/grants/{grant.id}/uses",
        "/notifications",
    ]
    answers = [client.get(path) for path in readable]
    assert [answer.status_code for answer in answers] == [reads] * len(readable)
    assert client.post("/approvals", json={"message": "Deploy?"}).status_code == asks
    answers.append(send(client, request))
    assert answers[-1].status_code == decides
    assert client.delete(f"/grants/{grant.id}").status_code == decides

    answers += [client.get("/pause"), client.post("/unpause", json={})]
    assert answers[-2].status_code == reads
    assert (answers[-1].status_code < 400) == (caller == "admin")

    tried = {answer.resolver_match.route for answer in answers}
    assert tried == {str(route.pattern) for route in urls.urlpatterns} - {""}
    assert selectors.describe(local_principal(), request.id).status == (
        "approved" if decides == 200 else "pending"
    )
    assert selectors.describe_grant(local_principal(), grant.id).status == (
        # Its session has ended meanwhile.
        "revoked" if decides == 200 else "expired"
    )
    refused = store.read(types=["approval.decision_refused"])
    assert [event.actor.name for event in refused] == ["caller"] * (decides == 403)
    assert session.events("approval.decision_refused") == []


def test_a_cookie_decides_only_with_its_csrf_token(home):
    request = shown(waiting_to_count(home))
    browser = signed_in("approver-1", "approver", enforce_csrf_checks=True)
    body = {"decision": "approve", "digest": request.digest}
    assert browser.post(f"/approvals/{request.id}/decision", body, "application/json").status_code == 403
    assert selectors.describe(local_principal(), request.id).status == "pending"


def test_bad_input_names_its_cause_and_changes_nothing(home):
    request, client = shown(waiting_to_count(home)), api("admin", "admin")
    decision, nobody = f"/approvals/{request.id}/decision", uuid4()
    approve = {"decision": "approve", "digest": request.digest}
    before = store.last_id()
    for answer, status, cause in [
        (client.post(decision, json={"decision": "approve"}), 400, "digest"),
        (client.post(decision, json=approve | {"decision": "yes"}), 400, "decision"),
        (client.post(decision, json=approve | {"actor": "someone"}), 400, "actor"),
        (client.post(decision, json=approve | {"arguments": []}), 400, "arguments"),
        (client.post(decision, json=approve | {"grant": {"scope": "all", "duration": "1h"}}), 400, "scope"),
        (client.post(f"/approvals/{nobody}/decision", json=approve), 404, str(nobody)),
        (client.post("/approvals", json={"message": " "}), 400, "message"),
        (client.post("/approvals", json={"message": "a", "timeout": "soon"}), 400, "timeout"),
        (client.post("/approvals", json={"message": "a", "tool": "<!channel>"}), 400, "tool"),
        (client.post("/approvals", json={"message": "a", "arguments": {"a": 1}}), 400, "tool"),
        (client.get(f"/approvals/{request.id}?wait=61"), 400, "wait"),
        (client.get(f"/approvals/{request.id}?wait=nan"), 400, "wait"),
        (client.get(f"/approvals/{nobody}?wait=60"), 404, str(nobody)),
        (client.get("/approvals?status=open"), 400, "status"),
        (client.get("/approvals?session_id=1"), 400, "session_id"),
        (client.get(f"/grants/{nobody}/uses"), 404, str(nobody)),
        (client.delete(f"/grants/{nobody}"), 404, str(nobody)),
    ]:
        assert (answer.status_code, cause in answer.json()["message"]) == (status, True), answer.content
    assert store.last_id() == before


def test_the_manuals_decisions_are_valid():
    decisions = [
        Decision.model_validate(json.loads(text)) for text in manual.examples("reference/approvals", "json")
    ]
    assert [bool(decision.grant) for decision in decisions] == [False, True]


def ask(**body):
    answer = api("ci", "operator").post("/approvals", json={"message": "Deploy?"} | body)
    assert answer.status_code == 201, answer.content
    return selectors.describe(local_principal(), answer.json()["id"])


def test_an_outside_request_is_neither_approved_by_its_maker_nor_edited_nor_granted(any_home):
    request = ask(message="Deploy\0?", tool="deploy", arguments={"build": 42, "odd": "\0"}, timeout="7d")
    assert (request.kind, request.session_id, request.tier, request.risk.level) == (
        "outside",
        None,
        "T4",
        "high",
    )
    assert '"build": 42' in request.preview
    assert request.expires_at - request.requested_at > timedelta(days=6)
    other = api("approver-1", "approver")

    assert refusal(send(api("ci", "admin"), request)) == (403, "self_approval_refused")
    assert refusal(send(other, request, arguments={"build": 43})) == (400, "invalid_decision")
    assert refusal(send(other, request, grant={"scope": "session", "duration": "1h"})) == (
        400,
        "invalid_decision",
    )
    assert send(other, request).json()["status"] == "approved"


def test_an_id_makes_an_outside_request_safe_to_send_again(any_home):
    body = {"id": str(uuid4()), "message": "Deploy?"}
    clients = [api("ci", "operator") for _ in range(4)]
    answers = at_once(*(lambda client=client: client.post("/approvals", json=body) for client in clients))

    assert sorted(answer.status_code for answer in answers) == [200, 200, 200, 201]
    assert {answer.json()["id"] for answer in answers} == {body["id"]}
    assert refusal(clients[0].post("/approvals", json=body | {"message": "Drop?"})) == (409, "id_taken")
    assert refusal(api("other", "operator").post("/approvals", json=body)) == (409, "id_taken")
    assert Approval.objects.count() == 1


def test_an_outside_request_with_a_sessions_id_stays_out_of_that_session(home):
    session = waiting_to_count(home)
    before = session.events()
    send(api("approver-1", "approver"), ask(id=str(session.id)))
    taken = api("ci").post("/approvals", json={"id": str(shown(session).id), "message": "Deploy?"})
    assert (refusal(taken), session.events()) == ((409, "id_taken"), before)


def test_an_outside_request_asks_unless_a_rule_says_otherwise(home):
    home.write(
        "policy.toml",
        """
        rules = [
          { action = "allow" },
          { tool = "*", action = "allow" },
          { tool = "lookup", action = "allow" },
          { tool = "drop_*", action = "deny" },
          { path = "deploy/**", action = "ask", approvals = 2, timeout = "5m" },
        ]
        """,
    )
    assert (ask().status, ask(tool="deploy").status) == ("pending", "pending")
    allowed, denied = ask(tool="lookup"), ask(tool="drop_table")
    assert (allowed.status, allowed.decided_by, allowed.rule) == ("approved", (), "rule 3 (tool lookup)")
    assert (denied.status, denied.decided_by) == ("rejected", ())
    guarded = ask(tool="upload", arguments={"path": "x/../deploy/site"}, timeout="1h")
    assert guarded.required == 2
    assert guarded.expires_at - guarded.requested_at <= timedelta(minutes=5)

    home.write("policy.toml", "[[rules]")
    assert ask(tool="lookup").status == "rejected"


def test_a_request_that_is_read_after_its_deadline_has_expired(home):
    expiring = ask(timeout="0.1s")
    wait_until(lambda: datetime.now(UTC) > expiring.expires_at)
    assert api("ci", "operator").get(f"/approvals/{expiring.id}").json()["status"] == "expired"


def test_one_damaged_request_does_not_keep_others_from_expiring(home):
    damaged, sound = ask(timeout="0.01s"), ask(timeout="0.01s")
    Approval.objects.filter(id=damaged.id).update(sequence=7)
    wait_until(lambda: datetime.now(UTC) > sound.expires_at)
    services.expire_due()
    assert selectors.describe(local_principal(), sound.id).status == "expired"
    assert refusal(send(api("approver-1", "approver"), damaged)) == (409, "log_tampered")


def test_lists_filter_and_page_with_the_same_queries_however_long_they_are(home):
    session, client = waiting_to_count(home), api("reader", "auditor")

    def listed(query):
        with CaptureQueriesContext(connection) as queries:
            page = client.get(f"/approvals?{query}").json()
        return [found["id"] for found in page["results"]], page["next"], len(queries)

    in_session, _, _ = listed(f"session_id={session.id}&status=pending")
    _, _, for_one = listed("status=pending")
    newest_first = [str(ask().id) for _ in range(8)][::-1]
    first_page, following, for_many = listed("kind=outside&limit=5")

    assert in_session == [str(shown(session).id)]
    assert first_page + listed(following.partition("?")[2])[0] == newest_first
    assert for_many == for_one
    assert listed("status=approved")[0] == []
