"""The bundled `incident` workflow, from its alert to its rollback."""

import textwrap
from uuid import UUID

import pytest

from approvals_app.doctor import check_approvers
from correx_site.accounts import services as users
from events_app.common.actors import local_principal
from sessions_app.triggers.scheduler import check_triggers
from tests.support.accounts import api
from tests.support.server import Server
from tests.support.services import wait_until
from tests.support.sessions import Hosted, start
from workflows_app.entries import EXAMPLES

SECRET = "shared with Alertmanager"
ALERT = {
    "version": "4",
    "receiver": "correx",
    "status": "firing",
    "groupKey": '{}:{alertname="QueueFull"}',
    "commonLabels": {"alertname": "QueueFull"},
    "alerts": [{"status": "firing", "labels": {"alertname": "QueueFull"}, "endsAt": "0001-01-01T00:00:00Z"}],
}


@pytest.fixture
def runbook(home):
    text = (EXAMPLES / "incident.toml").read_text()
    rule = [line.removeprefix("#") for line in text.splitlines() if line.startswith("#   ")]
    home.write("policy.toml", textwrap.dedent("\n".join(rule)))
    home.write("workflows/incident.toml", text)
    home.write("workflows/incident-diagnostic.toml", (EXAMPLES / "incident-diagnostic.toml").read_text())
    return text


def test_an_alert_is_diagnosed_escalated_acted_on_and_rolled_back_through_a_restart(home, runbook):
    home.write("workflows/incident.toml", runbook.replace('"10m"', '"2s"').replace('"15m"', '"1s"'))
    with Server(home, env={"CORREX_INCIDENT_SECRET": SECRET}) as server:
        lead, sender = server.client("lead", "approver"), server.client()
        users.set_groups(local_principal(), "lead", ["leads"])
        sender.headers["Authorization"] = f"Bearer {SECRET}"
        session = Hosted(UUID(sender.post("/triggers/incident/alertmanager", json=ALERT).json()["id"]))
        wait_until(lambda: session.row.stage in ("watch", "decide"))

        server.kill()
        server.start()

        assert sender.post("/triggers/incident/alertmanager", json=ALERT).json()["outcome"] == "repeated"
        [escalated] = wait_until(lambda: session.payloads("approval.escalated"))
        request = lead.get(f"/approvals/{escalated.approval_id}").json()
        assert "QueueFull has not cleared" in request["message"]
        assert request["message"].count("Failed:") == 1
        decision = {"decision": "approve", "digest": request["digest"], "fields": {"reason": "Load."}}
        lead.post(f"/approvals/{request['id']}/decision", json=decision).raise_for_status()
        session.wait_for("failed")

    row, outputs = session.row, session.state.outputs
    assert [child.row.status for child in session.children] == ["completed", "completed", "failed"]
    assert outputs["settle"]["error"]["reason"] == "tool_timeout"
    assert (row.starter_kind, row.stage, row.failure_reason) == ("trigger", "rolled_back", "workflow_failed")
    assert row.failure_message == "Scaling to 4 was rolled back after a tool_timeout."
    assert [call.arguments.get("content") for call in session.payloads("tool.started")] == [
        "4\n",
        None,
        "2\n",
    ]
    assert (session.workspace / "replicas.txt").read_text() == "2\n"


def test_an_alert_that_clears_asks_nobody(runbook):
    session = start("incident").run()
    assert session.row.waiting_for == "signal"

    reply = api("operator", "operator").post(f"/sessions/{session.id}/signals/cleared", {"data": "by itself"})

    assert reply.json() == {"name": "cleared", "id": None, "repeated": False}
    assert (session.run().row.status, session.payloads("approval.requested")) == ("completed", [])


def test_doctor_faults_the_missing_secret_and_group_only_once_the_example_is_adopted(home, runbook):
    def faults():
        return [finding.name for finding in (*check_triggers(), *check_approvers()) if not finding.ok]

    assert faults() == []
    home.write("workflows/incident.toml", runbook.replace("sleep 600", "make check"))
    assert faults() == ["trigger incident/alertmanager", "approvers"]
