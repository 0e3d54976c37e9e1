"""What needs a real server: long waits, the manual's recipes, sockets and a crash."""

import json
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta

import psutil
import pytest
from websockets.sync.client import connect

from approvals_app import selectors
from approvals_app.models import Delivery
from events_app.common.actors import local_principal
from tests.approvals_app.receiver import Receiver
from tests.approvals_app.sessions import at_once, counting_workflow, runs, send
from tests.approvals_app.test_notifications import SECRET, ask, webhook
from tests.support import manual, sessions
from tests.support.accounts import api
from tests.support.server import Server, child_environment
from tests.support.services import missing, wait_until


@pytest.fixture(scope="module")
def served(shared_home):
    with Server(shared_home, env={"HOOK_SECRET": SECRET}) as server:
        yield server


def test_many_waiters_hold_no_thread_and_all_hear_a_decision_made_in_another_process(served):
    request, token = selectors.describe(local_principal(), ask()), served.token("ci")
    process, waiters = psutil.Process(served.process.pid), 60
    before = process.num_threads()
    asking = (
        f"GET /approvals/{request.id}?wait=60 HTTP/1.0\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {token}"
    )
    with ExitStack() as stack:
        clients = [
            stack.enter_context(socket.create_connection(("127.0.0.1", served.port))) for _ in range(waiters)
        ]
        for client in clients:
            client.sendall(f"{asking}\r\n\r\n".encode())
        assert served.client("ci").get(f"/approvals/{request.id}?wait=1").json()["status"] == "pending"
        wait_until(lambda: process.num_threads() < before + waiters / 2, timeout=30)

        assert send(api("approver-1", "approver"), request).status_code == 200
        replies = [stack.enter_context(client.makefile("rb")).read() for client in clients]

    assert all(b'"status":"approved"' in reply for reply in replies)
    assert (datetime.now(UTC) - request.requested_at).total_seconds() < 59


def test_a_wait_ends_at_the_requests_deadline_and_is_one_line_in_the_log(served):
    client = served.client("ci", "operator")
    request = client.post("/approvals", json={"message": "Ship it?", "timeout": "1s"}).json()

    assert client.get(f"/approvals/{request['id']}?wait=60").json()["status"] == "expired"
    assert datetime.now(UTC) - datetime.fromisoformat(request["expires_at"]) < timedelta(seconds=30)
    assert served.log.count(f"GET /approvals/{request['id']}") == 1


def test_rest_a_socket_and_the_deadline_race_to_one_outcome(served):
    """The decisions are aimed at either side of the deadline."""
    counting_workflow(served.home)
    served.home.write("policy.toml", '[[rules]]\ntool = "shell"\naction = "ask"\ntimeout = "1s"')
    rest = served.client("approver-1", "approver")
    headers = {"Authorization": f"Bearer {served.token('approver-2', 'approver')}"}
    for lead in (0.6, 0.02, 0):
        session = sessions.start()
        [asked] = wait_until(lambda session=session: session.payloads("approval.requested"))
        request = selectors.describe(local_principal(), asked.approval_id)
        frame = {"type": "approval_response", "approval_id": str(request.id), "digest": request.digest}
        url = f"{served.ws_url}/sessions/{session.id}/stream"
        with connect(url, additional_headers=headers, proxy=None) as stream:

            def reject(frame=frame, stream=stream):
                stream.send(json.dumps(frame | {"decision": "reject"}))
                return next(got for got in map(json.loads, stream) if got["type"] in ("ack", "error"))

            wait_until(
                lambda at=request.expires_at, lead=lead: (at - datetime.now(UTC)).total_seconds() <= lead
            )
            by_rest, by_socket = at_once(lambda request=request: send(rest, request), reject)

        [outcome] = session.payloads("approval.resolved")
        session.wait_for("completed" if outcome.status == "approved" else "failed")
        assert runs(session) == (outcome.status == "approved")
        assert (by_rest.status_code == 200) == (outcome.status == "approved")
        assert (by_socket["type"] == "ack") == (outcome.status == "rejected")
        losers = [told for told in (by_rest.json(), by_socket) if "code" in told]
        for told in losers:
            assert told["code"] == "approval_settled"
            assert outcome.status in told["message"]


def recipe(served, language):
    if language == "bash" and not (shutil.which("curl") and shutil.which("jq")):
        missing("The CI recipe needs curl and jq.")
    [text] = manual.examples("reference/approvals", language)
    command = (
        ["bash", "-c", text, "approve.sh", 'Deploy "42"?']
        if language == "bash"
        else [sys.executable, "-c", text]
    )
    variables = {"CORREX_URL": served.url, "CORREX_TOKEN": served.token("ci", "operator", can_approve=False)}
    known = {request.id for request in selectors.describe_all(selectors.pending(local_principal()))}
    process = subprocess.Popen(
        command, env=child_environment(served.home, variables), stdout=subprocess.PIPE, text=True
    )
    [request] = wait_until(
        lambda: [
            request
            for request in selectors.describe_all(selectors.pending(local_principal()))
            if request.id not in known
        ]
    )
    return process, request


def ended(process):
    output = process.communicate(timeout=90)[0]
    return process.returncode, output.splitlines()[-1].strip()


def test_the_recipes_stop_on_a_rejection_and_pass_on_the_reason(served):
    waiting = [recipe(served, language) for language in ("bash", "python")]
    assert [request.message for _, request in waiting] == ['Deploy "42"?', "Refund order 1042?"]
    for _, request in waiting:
        send(api("approver-1", "approver"), request, "reject", comment="Not today.")
    assert [ended(process) for process, _ in waiting] == [
        (1, "rejected Not today."),
        (0, "Not refunding. Not today."),
    ]


def test_the_recipes_and_undelivered_messages_outlast_a_killed_server(served):
    with closing(Receiver()) as receiver:
        receiver.status = 503
        served.home.write("config.toml", webhook(receiver.address))
        waiting = [recipe(served, language) for language in ("bash", "python")]
        expected = {str(request.id) for _, request in waiting}
        failed = Delivery.objects.filter(approval_id__in=expected, status="retrying")
        wait_until(lambda: failed.count() == 2)
        served.kill()
        # An attempt that the kill cut short would otherwise wait out its minute.
        Delivery.objects.exclude(due_at=None).update(due_at=datetime.now(UTC))
        receiver.status = 200
        for _, request in waiting:
            send(api("approver-1", "approver"), request)
        served.start()

        assert [ended(process) for process, _ in waiting] == [(0, "approved"), (0, "Refunding.")]
        wanted = {(topic, key) for topic in ("approval.requested", "approval.resolved") for key in expected}
        wait_until(
            lambda: (
                wanted <= {(got["type"], got["data"].get("approval_id")) for got in receiver.taken("/hook")}
            )
        )
