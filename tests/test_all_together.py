"""One story through every part of Correx, on PostgreSQL with two workers, told over REST and the commands."""

import hmac
import json
from contextlib import ExitStack
from io import StringIO
from uuid import uuid4

import pytest
from django.core.management import call_command

from tests.support.homes import Home
from tests.support.model import call, say
from tests.support.server import CHECKOUT, Server, run_correx
from tests.support.services import wait_until
from tests.support.workers import Worker

SECRET = "the help desk's secret"
CUSTOMER = "customer-4711"

POLICY = """
[[rules]]
tool = ["refund", "settle"]
action = "allow"

[[rules]]
name = "daily refunds"
tool = "refund"
over = { sum = "arguments.amount", limit = 100, within = "24h" }
action = "ask"
approvers = ["leads"]

[[rules]]
name = "daily ceiling"
tool = "refund"
over = { sum = "arguments.amount", limit = 200, within = "24h" }
action = "deny"
reason = "No more than 200 is refunded in a day."
"""
WORKFLOW = """
id = "refunds"
team = "finance"
start = "work"
inputs = { customer = { type = "string" } }

[triggers.ticket]
verify = "github"
secret_env = "HOOK_SECRET"
inputs = { customer = "{{ body.customer }}" }

[stages.work]
kind = "agent"
prompt = "Refund both orders of {{ inputs.customer }}."
tools = ["refund"]
next = "settle"

[stages.settle]
kind = "tool"
tool = "settle"
"""
# The company's own tools. The bank never answers the first settlement.
TOOLS = '''
import os, time
from pathlib import Path

BANK = Path(os.environ["BANK"])

def refund(customer: str, amount: int) -> str:
    """Pay a customer back."""
    with (BANK / "refunds").open("a") as refunds:
        print(amount, file=refunds)
    return f"Paid {amount} to {customer}."

def settle() -> str:
    """Close the day's books."""
    if not (BANK / "caller").exists():
        (BANK / "draft").write_text(str(os.getpid()))
        (BANK / "draft").rename(BANK / "caller")
        time.sleep(600)
    return "Settled."
'''


def command(*arguments):
    """What `correx` prints for these arguments. It runs in this process, which saves starting one."""
    call_command(*arguments, stdout=(printed := StringIO()))
    return printed.getvalue().strip()


def person(server, name, role, *groups):
    command("user", "add", name, "--role", role)
    if groups:
        command("user", "groups", name, *(f"--group={group}" for group in groups))
    client = server.client()
    token = command("token", "create", name, *["--can-approve"] * (role in ("approver", "admin")))
    client.headers["Authorization"] = f"Bearer {token}"
    return client


def next_request(approver):
    [request] = wait_until(lambda: approver.get("/approvals?status=pending").json()["results"], timeout=90)
    return request


def decide(approver, request, **details):
    decision = {"decision": "approve", "digest": request["digest"], **details}
    return approver.post(f"/approvals/{request['id']}/decision", json=decision)


def ended(client, session_id):
    wait_until(lambda: client.get(f"/sessions/{session_id}").json()["finished_at"], timeout=90)
    return client.get(f"/sessions/{session_id}").json()


def ask_to_refund(agent, amount):
    asked = {"agent": "billing", "session": "today", "tool": "refund", "arguments": {"amount": amount}}
    return agent.post("/calls", json=asked | {"id": str(uuid4())}).raise_for_status().json()


@pytest.fixture
def bank(tmp_path):
    (about := tmp_path / "bank/bank-1.0.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text("Name: bank\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text("[correx.tools]\nrefund = bank:refund\nsettle = bank:settle\n")
    (about.parent / "bank.py").write_text(TOOLS)
    return about.parent


@pytest.fixture
def running(postgres_home, bank, model):
    """A server that only serves, and two workers by their process ids."""
    postgres_home.write("config.toml", model.config())
    postgres_home.write("policy.toml", POLICY)
    postgres_home.write("workflows/refunds.toml", WORKFLOW)
    env = {"PYTHONPATH": f"{CHECKOUT}:{bank}", "BANK": str(bank), "HOOK_SECRET": SECRET}
    with ExitStack() as stack:
        workers = [Worker(postgres_home, env=env).launch() for _ in range(2)]
        for worker in workers:
            stack.callback(worker.kill)
        server = stack.enter_context(Server(postgres_home, "--no-worker", env=env))
        yield server, {worker.wait().process.pid: worker for worker in workers}


@pytest.mark.timeout(400)
def test_a_refund_from_its_webhook_to_the_audit(running, bank, model, tmp_path):
    server, workers = running
    clerk = person(server, "clerk", "operator", "finance")
    colleague = person(server, "colleague", "approver", "finance")
    lead = person(server, "lead", "approver", "finance", "leads")
    outsider = person(server, "outsider", "approver", "legal")
    billing = person(server, "billing", "agent")
    admin = person(server, "privacy-officer", "admin")
    model.script(
        call("refund", customer=CUSTOMER, amount=80),
        call("refund", customer=CUSTOMER, amount=90),
        say("Both orders are refunded."),
    )

    # A webhook starts a team's workflow.
    ticket = json.dumps({"customer": CUSTOMER}).encode()
    signature = hmac.new(SECRET.encode(), ticket, "sha256").hexdigest()
    headers = {"X-Hub-Signature-256": f"sha256={signature}", "X-GitHub-Delivery": "ticket-1"}
    delivered = server.client().post("/triggers/refunds/ticket", content=ticket, headers=headers)
    assert delivered.status_code == 201
    source = delivered.json()["id"]
    assert clerk.get(f"/sessions/{source}").json()["teams"] == ["finance"]
    assert outsider.get(f"/sessions/{source}").status_code == 404

    # Its agent passes a running total: 80 is paid, and 90 more must wait.
    request = next_request(lead)
    assert request["arguments"]["amount"] == 90
    assert "daily refunds" in json.dumps(request)
    assert (bank / "refunds").read_text().split() == ["80"]

    # The wrong groups can neither approve nor edit. The right one does both.
    smaller = {"customer": CUSTOMER, "amount": 40}
    assert decide(outsider, request).status_code == 404
    assert decide(colleague, request).json()["code"] == "not_an_approver"
    assert decide(colleague, request, arguments=smaller).json()["code"] == "not_an_approver"
    assert decide(lead, request, arguments=smaller).json()["status"] == "approved"

    # A worker is killed in the middle of the next call. The other takes over, and asks what happened.
    wait_until((bank / "caller").exists, timeout=90)
    workers[int((bank / "caller").read_text())].kill()
    request = next_request(colleague)
    assert request["kind"] == "unknown_outcome"

    # The session fails.
    decide(colleague, request, option="fail").raise_for_status()
    failed = ended(clerk, source)
    assert (failed["status"], failed["failure"]["reason"]) == ("failed", "outcome_unknown")

    # It is forked and completes. The call that may have run asks first, and no refund is made again.
    fork = clerk.post(f"/sessions/{source}/fork", json={"stage": "settle"}).raise_for_status().json()["id"]
    assert outsider.get(f"/sessions/{fork}").status_code == 404
    request = next_request(colleague)
    assert (request["session_id"], request["tool"]) == (fork, "settle")
    decide(colleague, request).raise_for_status()
    completed = ended(clerk, fork)
    assert completed["status"] == "completed"
    assert completed["outputs"]["work"]["text"] == "Both orders are refunded."
    assert (bank / "refunds").read_text().split() == ["80", "40"]
    assert len(model.requests) == 3

    # A governed agent's call is denied by the same policy, since the workflow has refunded 120 of the 200.
    denied = ask_to_refund(billing, 81)
    assert denied["status"] == "denied"
    assert "No more than 200" in denied["reason"]

    # The source is erased. The fork has its own copy of the inputs, and the reply says so.
    public_key, attested_before = command("attest", "--public-key"), command("attest")
    erasure = admin.post(f"/sessions/{source}/erase", json={"reason": "Request 12"}).raise_for_status().json()
    assert (erasure["forks"], erasure["unfinished"]) == ([fork], [])
    assert CUSTOMER not in admin.get(f"/sessions/{source}/events").text
    assert CUSTOMER not in admin.get(f"/approvals?session_id={source}").text
    # The erased refunds still count, the second as it was edited.
    assert ask_to_refund(billing, 81)["status"] == "denied"
    assert ask_to_refund(billing, 80)["status"] == "pending"

    # The export verifies offline, for an auditor who has no database and no secret.
    auditor = Home(tmp_path / "auditor")
    auditor.root.mkdir()
    (auditor.root / "before.json").write_text(attested_before)
    (auditor.root / "after.json").write_text(command("attest"))
    export = run_correx(server.home, "export").stdout
    assert {json.loads(line)["session_id"] for line in export.splitlines() if CUSTOMER in line} == {fork}
    (auditor.root / "log.jsonl").write_text(export)
    attestations = ["--attestation", "before.json", "--attestation", "after.json"]
    verified = run_correx(auditor, "verify", "log.jsonl", *attestations, "--public-key", public_key)
    assert verified.returncode == 0, verified.stdout + verified.stderr
    assert "privacy-officer" in verified.stdout
    assert not auditor.data_dir.exists()
