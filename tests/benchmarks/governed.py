"""An allowed `POST /calls` with its result, against two bare authenticated requests, and the hook's start.

Run as `python -m tests.benchmarks.governed [CALLS]`.
"""

import http.client
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from uuid import uuid4

import django

ROUNDS = 300
READS_HISTORY = '[[rules]]\ntool = "shell"\nafter = { tool = "http_fetch" }\naction = "ask"\n'


class Caller:
    def __init__(self, server, token):
        self._connection = http.client.HTTPConnection("127.0.0.1", server.port)
        self._headers = {"Authorization": f"Bearer {token}"}

    def send(self, path, body=None):
        self._connection.request("POST" if body else "GET", path, body and json.dumps(body), self._headers)
        response = self._connection.getresponse()
        reply = json.loads(response.read())
        assert response.status == 200, reply
        return reply

    def bare(self):
        self.send("/calls/caller"), self.send("/calls/caller")

    def call(self, session):
        key = str(uuid4())
        asked = {"tool": "Bash", "arguments": {"command": f"git log -1 {key[:8]}"}, "root": "/shop"}
        reply = self.send("/calls", {"id": key, "agent": "claude-code", "session": session, **asked})
        assert reply["status"] == "allowed"
        self.send(f"/calls/{key}/result", {"result": {"stdout": f"commit {key}\n" * 5}})


def fill(session, calls):
    """Through the services that the routes call, which is quicker and leaves the same rows."""
    from sessions_app.governed import bodies, services
    from tests.support import accounts

    principal, run = accounts.principal("dev"), {"agent": "claude-code", "session": session, "root": "/shop"}
    for number in range(calls):
        asked = bodies.CallRequest(id=uuid4(), tool="Bash", arguments={"command": f"ls {number}"}, **run)
        services.ask(principal, asked)
        services.report(principal, asked.id, bodies.CallResult(result={"stdout": f"{number}\n"}))


def medians(rounds, *contestants):
    """Milliseconds for each. They take turns, so a busy machine slows all alike."""
    samples = [[] for _ in contestants]
    for _ in range(rounds):
        for contestant, times in zip(contestants, samples, strict=True):
            started = time.perf_counter()
            contestant()
            times.append((time.perf_counter() - started) * 1000)
    return map(median, samples)


def hook_command(server, token, home):
    env = {"HOME": str(home), "PATH": str(home / "no programs"), "CORREX_TOKEN": token}
    install = [sys.executable, "-m", "sessions_app.governed.client.correx_connect", "claude-code"]
    subprocess.run([*install, "--url", server.url, "--install"], env=env, check=True, capture_output=True)
    [group] = json.loads((home / ".claude/settings.json").read_text())["hooks"]["PreToolUse"]
    event = {"session_id": "hook", "hook_event_name": "PreToolUse", "tool_name": "Bash"}
    given = json.dumps(event | {"tool_input": {"command": "git status"}}).encode()

    def run():
        ran = subprocess.run(
            group["hooks"][0]["command"], shell=True, env=env, input=given, capture_output=True
        )
        assert ran.stdout == b"{}", ran

    return run


def measure(length):
    from correx_site.operations.first_start import STARTER_FILES
    from tests.support import accounts
    from tests.support.homes import Home
    from tests.support.server import Server

    with tempfile.TemporaryDirectory() as root:
        home = Home(Path(root))
        home.write("policy.toml", (STARTER_FILES / "coding-agents.toml").read_text() + READS_HISTORY)
        with Server(home, env={"CORREX_REQUESTS_PER_MINUTE": "1000000"}) as server, home.in_use():
            caller = Caller(server, token := accounts.agent_token("dev", "agent"))
            for session, calls in (("old", length), *((f"young {number}", 100) for number in range(10))):
                fill(session, calls)
            young = (f"young {number % 10}" for number in range(ROUNDS))
            bare, early, late = medians(
                ROUNDS, caller.bare, lambda: caller.call(next(young)), lambda: caller.call("old")
            )
            run_hook, before = hook_command(server, token, Path(root)), sum(os.times()[2:4])
            [hook] = medians(30, run_hook)
            hook_cpu = (sum(os.times()[2:4]) - before) * 1000 / 30
    print(f"A call and its result: {early:.2f} ms, {early / bare:.2f} x two bare requests (target 3)")
    print(f"Call {length:,} against call 100: {late / early:.2f} x (target 1)")
    print(f"The hook, from start to answer: {hook:.0f} ms (target 100), {hook_cpu:.0f} ms of its own CPU")


if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "correx_site.settings"
    django.setup()
    measure(int(sys.argv[1]) if sys.argv[1:] else 10_000)
