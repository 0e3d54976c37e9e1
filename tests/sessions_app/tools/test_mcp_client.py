import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from sessions_app.tools import registry
from sessions_app.tools.mcp_client import connections
from tests.support.model import call, say
from tests.support.services import free_port, is_listening, wait_until
from tests.support.sessions import save_workflow, start

SAMPLE = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]


@pytest.fixture(autouse=True)
def _disconnect():
    yield
    connections.keep_only({})


def test_an_agent_uses_the_real_git_server_through_the_gate(bench, model):
    subprocess.run(["git", "init", "-q", bench.root], check=True)
    bench.write("new.txt", "")
    command = json.dumps([sys.executable, "-m", "mcp_server_git"])
    tiers = 'tools.git_status = { tier = "T1", idempotent = true }'
    bench.configure(f"{model.config()}\n[mcp_servers.git]\ncommand = {command}\n{tiers}")
    save_workflow(bench.home, '[stages.work]\nkind = "agent"\nprompt = "Add it."\ntools = ["git__*"]')
    repository = {"repo_path": str(bench.root)}
    model.script(
        call("git__git_status", **repository),
        call("git__git_status"),
        call("git__git_add", files=["new.txt"], **repository),
        say("Done."),
    )

    session = start().run()
    [request] = session.requests()
    assert (request.terms.call.tool, request.terms.call.tier) == ("git__git_add", "T4")
    assert "Untracked" in bench.result("git__git_status", **repository)["text"]
    assert session.decide().run().row.status == "completed"

    assert "new file" in bench.result("git__git_status", **repository)["text"]
    assert [started.idempotent for started in session.payloads("tool.started")] == [True, False]
    assert "'repo_path' is a required property" in session.payloads("tool.failed")[0].message
    assert len(model.requests[0]["tools"]) == len(registry.expand(["git__*"])) >= 12
    assert bench.failure("git__git_show", revision="nothing", **repository).startswith("tool_failed")
    assert "did you mean 'git__git_status'" in bench.failure("git__git_stats")


def test_a_server_that_dies_or_hangs_fails_the_call_once_and_is_started_again(bench, tmp_path, monkeypatch):
    monkeypatch.setenv("PASSED", "a-long-credential")
    monkeypatch.setenv("WITHHELD", "a-long-credential")
    bench.configure(
        f'[mcp_servers.own]\ncommand = {json.dumps(SAMPLE)}\ntimeout = "2s"\npass_env = ["PASSED"]'
    )
    claimed = bench.inspect("own__about")
    first = bench.result("own__about")["data"]
    assert (claimed.tier, claimed.idempotent) == ("T4", False)
    assert {"PASSED", "WITHHELD"} & set(first["variables"]) == {"PASSED"}

    assert bench.failure("own__hang").startswith("tool_timeout")
    wait_until(lambda: not psutil.pid_exists(first["pid"]))

    died = bench.failure("own__die", tally=str(tmp_path / "tally"))
    assert died.startswith("tool_unavailable")
    assert "may have taken effect" in died
    assert (tmp_path / "tally").read_text() == "x"

    idle = psutil.Process(bench.result("own__about")["data"]["pid"])
    idle.kill()
    assert bench.result("own__about")["data"]["pid"] != idle.pid


def test_an_http_server_gets_its_token_and_may_go_away(bench, monkeypatch):
    port = free_port()
    monkeypatch.setenv("OWN_TOKEN", "a-long-credential")
    bench.configure(f'[mcp_servers.own]\nurl = "http://127.0.0.1:{port}/mcp"\ntoken_env = "OWN_TOKEN"')

    with subprocess.Popen([*SAMPLE, str(port)]) as process:
        try:
            wait_until(lambda: is_listening(port))
            assert bench.result("own__authorization")["text"] == "Bearer [secret:OWN_TOKEN]"
            bench.within(is_cancelled=iter([False] * 4 + [True] * 99).__next__)
            assert bench.failure("own__hang").startswith("cancelled")
        finally:
            process.kill()
    bench.within(is_cancelled=lambda: False)

    assert bench.failure("own__about").startswith("tool_unavailable")


@pytest.mark.parametrize(
    ("command", "expected"),
    [(["no-such-server"], "No such file"), (["sh", "-c", "echo missing token >&2"], "missing token")],
)
def test_a_server_that_does_not_start_says_why(bench, command, expected):
    bench.configure(f"[mcp_servers.own]\ncommand = {json.dumps(command)}")

    assert registry.known_parameters("own__anything") is None
    assert expected in bench.failure("own__anything")
    assert "no MCP server is named 'onw'" in bench.failure("onw__anything")
