"""Whole sessions against servers that enforce each vendor's rules."""

import subprocess
from contextlib import ExitStack
from pathlib import Path
from uuid import UUID

import pytest

import workflows_app
from sessions_app.inference.base import Message, ProviderError
from sessions_app.inference.doctor import check_providers
from tests.sessions_app.inference.asking import ask, provider_on
from tests.sessions_app.inference.sessions import run_agent
from tests.sessions_app.inference.strict_vendors import (
    OUTPUT_TOKENS,
    SUMMARY,
    THINKS_FOR,
    VENDORS,
    Anthropic,
    Gemini,
)
from tests.support.model import call, calls, fail, say
from tests.support.server import Server
from tests.support.services import wait_until
from tests.support.sessions import Hosted, save_workflow, start

each_vendor = pytest.mark.parametrize("vendor", VENDORS, indirect=True)
READ = call("read_file", path="sums.py")


@pytest.fixture
def vendor(request):
    with request.param() as running:
        yield running


@pytest.fixture
def vendors():
    with ExitStack() as stack:
        yield [stack.enter_context(each()) for each in VENDORS]


def git(folder, *arguments):
    command = ["git", "-c", "user.name=operator", "-c", "user.email=operator@localhost", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout.strip()


@pytest.fixture
def repository(tmp_path):
    """A repository with a failing test, whose remote is `remote.git` beside it."""
    git(tmp_path, "init", "--bare", "remote.git")
    git(tmp_path, "init", "-b", "main", "site")
    root = tmp_path / "site"
    (root / "sums.py").write_text("def add(a, b):\n    return a - b\n")
    (root / "check.py").write_text("import sums\nassert sums.add(2, 2) == 4\n")
    git(root, "add", ".")
    git(root, "commit", "-m", "Start")
    git(root, "remote", "add", "origin", "../remote.git")
    return root


def approve_until(client, session, tool=None):
    """Approve each request, until one is for `tool` or the session ends."""
    while (
        waiting := wait_until(lambda: session.state.has_ended or session.requests(), timeout=90)
    ) is not True:
        if waiting[0].terms.call.tool == tool:
            return
        body = {"decision": "approve", "digest": waiting[0].terms.digest}
        client.post(f"/approvals/{waiting[0].approval_id}/decision", json=body).raise_for_status()


@pytest.mark.timeout(400)
def test_fix_tests_pushes_a_branch_through_a_compaction_and_a_restart(home, repository, vendors):
    example = Path(workflows_app.__file__).with_name("examples") / "fix-tests.toml"
    home.write("workflows/fix-tests.toml", example.read_text())
    workspace = f'[workspaces.site]\npath = "{repository}"\nworktree = true\n'
    body = {
        "workflow_id": "fix-tests",
        "workspace": "site",
        "inputs": {"test_command": "python3 -B check.py"},
    }
    # The third of these overfills the default context, and trimming results cannot make room.
    rambling = calls(READ, call("list_dir"), text="I wonder about this. " * 1200)
    sessions = {}

    # The vendors take turns on one server, because starting it is most of the cost.
    with Server(home) as server:
        operator, approver = server.client("operator", "operator"), server.client("approver-1", "approver")
        for vendor in vendors:
            home.write("config.toml", workspace + vendor.table())
            edit = call("edit_file", path="sums.py", old="a - b", new="a + b")
            vendor.script(rambling, rambling, rambling, READ, edit, READ, say("Fixed the sign."))
            started = operator.post("/sessions", json=body).raise_for_status().json()
            session = sessions[vendor] = Hosted(UUID(started["id"]))
            approve_until(approver, session, "edit_file")
            assert session.requests(), (vendor.model, vendor.refusals, session.row.failure_reason)
            steer = {"text": "Keep the change small.", "route": "steer"}
            operator.post(f"/sessions/{session.id}/messages", json=steer).raise_for_status()
        server.kill()
        server.start()
        for vendor, session in sessions.items():
            home.write("config.toml", workspace + vendor.table())
            approve_until(approver, session)

    for vendor, session in sessions.items():
        failures = session.payloads("inference.failed")
        assert (session.row.status, vendor.refusals, failures) == ("completed", [], []), vendor.model
        assert "a + b" in git(repository.with_name("remote.git"), "show", f"correx/{session.id}:sums.py")
        assert "summary" in [compacted.method for compacted in session.payloads("context.compacted")]
        last = str(vendor.requests[-1])
        assert SUMMARY in last
        assert "Keep the change small." in last
        # The last request holds the reasoning of the two turns before the restart, and of the one after it.
        assert vendor.returned[-1][-3:] == vendor.issued[-4:-1], vendor.model
        spent = OUTPUT_TOKENS + (THINKS_FOR if isinstance(vendor, Gemini) else 0)
        assert session.row.output_tokens == spent * len(vendor.issued)


@pytest.mark.parametrize("order", [1, -1])
def test_each_vendor_takes_over_the_history_of_the_others_without_their_reasoning(home, vendors, order):
    chain = vendors[::order]
    for vendor in chain:
        vendor.script(
            calls(call("list_dir"), call("list_dir", path=".")),
            call("list_dir", path=f"./{'./' * chain.index(vendor)}"),
        )
        vendor.script(say("Done.") if vendor is chain[-1] else fail(401))
    fallbacks = [{"fallback": f"p{place}"} for place in range(1, len(chain))] + [{}]
    home.write("config.toml", "".join(each.table(f"p{n}", **fallbacks[n]) for n, each in enumerate(chain)))
    save_workflow(home, '[stages.work]\nkind = "agent"\nprompt = "Look."\ntools = ["list_dir"]')

    session = start().run()

    assert (session.row.status, [each.refusals for each in chain]) == ("completed", [[]] * len(chain))
    for vendor in chain:
        assert vendor.returned[2] == vendor.issued[:2]
        others = [issued for other in chain if other is not vendor for issued in other.issued]
        assert not [issued for issued in others if issued in str(vendor.requests)]


@each_vendor
def test_doctor_passes_a_model_that_thinks_first(home, vendor):
    home.write("config.toml", vendor.table())
    vendor.script(call("read_file", path="notes.txt"), say("At noon."))

    [finding] = check_providers()

    assert "took its result" in finding.detail
    assert vendor.returned == [[], vendor.issued[:1]]


@each_vendor
def test_awkward_schemas_are_accepted(vendor):
    node = {
        "type": "object",
        "properties": {"children": {"type": "array", "items": {"$ref": "#/$defs/node"}}},
    }
    schemas = [
        {},
        {"type": "object"},
        {"oneOf": [{"properties": {"a": {"type": "array"}}}, {"properties": {"b": {"type": "object"}}}]},
        {"$ref": "#/$defs/node", "$defs": {"node": node}},
        {"type": "object", "properties": {"anything": True, "lost": {"$ref": "#/$defs/none"}}},
    ]
    tools = tuple({"name": f"t{n}", "description": "A tool.", "parameters": s} for n, s in enumerate(schemas))
    vendor.script(say("Fine."))

    reply = ask(provider_on(vendor, vendor.kind, model=vendor.model), tools=tools, max_output_tokens=4000)

    assert reply.text == "Fine."


def test_thinking_that_claude_refuses_is_one_failed_attempt_and_no_hidden_retry():
    with Anthropic() as claude:
        provider = provider_on(claude, claude.kind, model=claude.model)
        claude.script(say("One."))
        first = ask(provider, max_output_tokens=4000)
        reply = Message("assistant", first.text, reasoning=first.reasoning)

        with pytest.raises(ProviderError) as caught:
            ask(provider, [Message("user", "Something else"), reply, Message("user", "Go on")])

    assert (caught.value.reason, len(claude.requests)) == ("reasoning_rejected", 2)


@each_vendor
def test_a_reply_that_is_only_reasoning_is_tried_again(home, vendor):
    vendor.script(say(), say("Done."))

    session = run_agent(home, vendor.table())

    assert [failed.reason for failed in session.payloads("inference.failed")] == ["reply_empty"]
    assert session.row.status == "completed"
