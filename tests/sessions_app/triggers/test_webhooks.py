import hmac
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode
from uuid import UUID, uuid4

import pytest
from standardwebhooks.webhooks import Webhook

from approvals_app.brake import services as brake
from events_app.common.actors import local_principal
from sessions_app.triggers.models import TriggerRun
from tests.support.server import Server
from tests.support.sessions import Hosted, save_workflow

SECRET = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"
TRIGGERS = """
[inputs.note]
type = "string"

[triggers.github]
verify = "github"
secret_env = "HOOK_SECRET"
when = "body.ref == 'refs/heads/main'"
inputs = { note = "{{ body.after }}" }

[triggers.alerts]
verify = "bearer"
secret_env = "HOOK_SECRET"
inputs = { note = "{{ body.commonLabels.alertname }} {{ headers }}" }

[triggers.standard]
verify = "standard-webhooks"
secret_env = "HOOK_SECRET"
key = "{{ body.order }}"
inputs = { note = "{{ body.note }}" }

[triggers.unset]
verify = "bearer"
secret_env = "NOT_SET"
inputs = { note = "" }
"""


@pytest.fixture(scope="module")
def server(shared_home):
    save_workflow(shared_home, '[stages.ask]\nkind = "approval"\nmessage = "Go?"', top=TRIGGERS)
    with Server(shared_home, env={"HOOK_SECRET": SECRET}) as running:
        yield running


def push(server, body, *, form=False, event="push", delivery=None, secret=SECRET):
    content = (urlencode({"payload": json.dumps(body)}) if form else json.dumps(body)).encode()
    headers = {
        "Content-Type": "application/x-www-form-urlencoded" if form else "application/json",
        "X-GitHub-Event": event,
        "X-GitHub-Delivery": delivery or str(uuid4()),
        "X-Hub-Signature-256": "sha256=" + hmac.new(secret.encode(), content, "sha256").hexdigest(),
    }
    return server.client().post("/triggers/job/github", content=content, headers=headers)


def alert(server, name, authorization=f"Bearer {SECRET}", trigger="alerts"):
    body = {"version": "4", "status": "firing", "commonLabels": {"alertname": name}, "alerts": []}
    headers = {"Authorization": authorization}
    return server.client().post(f"/triggers/job/{trigger}", json=body, headers=headers)


def session_of(reply):
    return Hosted(UUID(reply.json()["id"]))


@pytest.mark.parametrize("form", [False, True])
def test_a_github_push_starts_one_session_and_its_body_stays_data(server, form):
    body, delivery = {"ref": "refs/heads/main", "after": "{{ 7 * 7 }} + Größe & 100%"}, str(uuid4())

    first, again = (push(server, body, form=form, delivery=delivery) for _ in range(2))

    assert (first.status_code, again.status_code, again.json()["id"]) == (201, 200, first.json()["id"])
    origin = session_of(first).state.origin
    assert (origin.inputs, origin.starter.name) == ({"note": body["after"]}, "trigger github")
    assert push(server, body, form=form).status_code == 201


def test_a_ping_and_a_false_condition_are_answered_and_start_nothing(server):
    ping, other = push(server, {"zen": "Hi"}, event="ping"), push(server, {"ref": "refs/heads/side"})

    assert (ping.status_code, ping.json()) == (200, {"outcome": "pong", "id": None})
    assert (other.status_code, other.json()) == (200, {"outcome": "ignored", "id": None})


def test_the_signature_is_checked_before_the_body_is_read(server):
    before, client = TriggerRun.objects.count(), server.client()

    refused = [
        push(server, {"zen": "Hi"}, event="ping", secret="another"),
        alert(server, "Disk", "Bearer another"),
        alert(server, "Disk", f"Bearer {server.token('operator', 'operator')}"),
        client.post("/triggers/job/github", content=b"{junk", headers={b"X-Hub-Signature-256": b"\xff"}),
        client.post("/triggers/job/standard", content=b"{junk"),
    ]

    assert [reply.status_code for reply in refused] == [401] * 5
    assert alert(server, "Disk", "Bearer", trigger="unset").status_code == 503
    assert alert(server, "Disk", trigger="missing").status_code == 404
    assert TriggerRun.objects.count() == before


def test_an_identical_body_is_a_repeat_while_its_session_is_live_and_for_an_hour(server):
    with ThreadPoolExecutor(6) as threads:
        racing = list(threads.map(lambda _: alert(server, "Load"), range(6)))
    assert sorted(reply.status_code for reply in racing) == [200] * 5 + [201]
    session = session_of(racing[0])
    run = TriggerRun.objects.filter(session_id=session.id)
    assert "authorization" not in session.state.origin.inputs["note"]

    run.update(at=datetime.now(UTC) - timedelta(hours=2))
    assert alert(server, "Load").status_code == 200
    session.cancel()
    run.update(at=datetime.now(UTC) - timedelta(minutes=59))
    assert alert(server, "Load").status_code == 200
    run.update(at=datetime.now(UTC) - timedelta(minutes=61))
    assert alert(server, "Load").status_code == 201


def test_standard_webhooks_are_fresh_and_repeat_by_the_triggers_own_key(server):
    def send(note, age=timedelta()):
        content, name, at = json.dumps({"order": 7, "note": note}), str(uuid4()), datetime.now(UTC) - age
        headers = {
            "webhook-id": name,
            "webhook-timestamp": str(int(at.timestamp())),
            "webhook-signature": Webhook(SECRET).sign(name, at, content),
        }
        return server.client().post("/triggers/job/standard", content=content, headers=headers).status_code

    assert [send("old", timedelta(hours=1)), send("first"), send("second")] == [401, 201, 200]


def test_a_delivery_that_does_not_fit_is_refused_and_its_content_is_not_logged(server):
    reply = push(server, {"ref": "refs/heads/main", "after": ["PRIVATE"]})

    assert (reply.status_code, reply.json()["code"]) == (400, "invalid_inputs")
    skip = TriggerRun.objects.order_by("event_id").last()
    assert (skip.reason, "PRIVATE" in skip.message) == ("cannot_start", False)


def test_a_triggers_secret_is_masked(server):
    assert session_of(alert(server, SECRET)).state.origin.inputs["note"].startswith("[secret:HOOK_SECRET] ")


def test_under_the_brake_the_session_is_stored(server):
    brake.pause(local_principal(), "An incident")
    try:
        assert alert(server, "Braked").status_code == 201
    finally:
        brake.unpause(local_principal())


def test_an_operator_pauses_a_trigger_and_runs_it_by_hand_as_its_starter(server):
    operator, auditor = server.client("operator", "operator"), server.client("auditor", "auditor")
    assert auditor.post("/triggers/job/alerts/pause").status_code == 403
    assert operator.post("/triggers/job/alerts/pause").json()["paused_by"] == "operator"

    refused = alert(server, "Paused")
    by_hand = operator.post("/triggers/job/alerts/run", json={"body": {"commonLabels": {"alertname": "A"}}})
    operator.delete("/triggers/job/alerts/pause")

    assert (refused.status_code, by_hand.status_code, alert(server, "Paused").status_code) == (409, 201, 201)
    assert session_of(by_hand).state.origin.starter.name == "operator"
    [listed] = [each for each in auditor.get("/triggers").json()["results"] if each["name"] == "alerts"]
    assert [(run["by"], run["reason"]) for run in listed["recent"][:3]] == [
        ("trigger alerts", None),
        ("operator", None),
        ("trigger alerts", "trigger_paused"),
    ]
