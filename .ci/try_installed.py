"""Does Correx's main jobs away from the checkout. Run it with the Python that has Correx installed."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import httpx2

CORREX = Path(sys.executable).with_name("correx")
# A command that names a host needs all of the sandbox: its supervisor, its proxy and their Python.
WORKFLOW = """
id = "greet"
title = "Write a greeting"
start = "write"
hosts = ["HOST"]

[stages.write]
kind = "tool"
tool = "write_file"
args = { path = "hello.txt", content = "Hello" }
next = "fetch"

[stages.fetch]
kind = "tool"
tool = "shell"
args = { command = "curl -fsS http://HOST/health > health.json", network = ["HOST"] }
"""


def wait_for(condition: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + 180
    while not (value := condition()):
        assert time.monotonic() < deadline, "Timed out."
        time.sleep(0.2)
    return value


def run(*argv: str | Path, **options: Any) -> str:
    ran = subprocess.run(argv, capture_output=True, text=True, **options)
    assert ran.returncode == 0, f"{argv[:3]} failed:\n{ran.stdout}{ran.stderr}"
    return ran.stdout


def correx(*arguments: str) -> str:
    return run(CORREX, *arguments)


def try_pages(url: str, password: str) -> None:
    with httpx2.Client(base_url=url, trust_env=False, timeout=60) as browser:
        browser.get("/ui/sign-in")
        form = {
            "username": "admin",
            "password": password,
            "csrfmiddlewaretoken": browser.cookies["csrftoken"],
        }
        assert browser.post("/ui/sign-in", data=form).is_redirect
        files = set()
        for page in ("ui/", "ui/inbox", "ui/sessions", "ui/workflows", "ui/connect", "admin/", "docs"):
            named = re.findall(r'"(/static/[^"]+)"', browser.get(page).raise_for_status().text)
            assert named, page
            files.update(named)
        for file in files:
            browser.get(file).raise_for_status()


def try_session(api: httpx2.Client) -> None:
    assert api.get("/workflows").json()["results"], "The examples are missing."
    Path("config/workflows/greet.toml").write_text(WORKFLOW.replace("HOST", api.base_url.netloc.decode()))
    started = api.post("/sessions", json={"workflow_id": "greet"}).raise_for_status().json()
    session = f"/sessions/{started['id']}"

    def approve_until_it_ends() -> bool:
        for request in api.get("/approvals?status=pending").json()["results"]:
            decision = {"decision": "approve", "digest": request["digest"]}
            api.post(f"/approvals/{request['id']}/decision", json=decision).raise_for_status()
        return api.get(session).json()["status"] in ("completed", "failed")

    wait_for(approve_until_it_ends)
    ended, events = api.get(session).json(), api.get(f"{session}/events").text
    assert ended["status"] == "completed", ended["failure"]
    assert (events.count('"approval.resolved"'), '"sandboxed":true' in events) == (2, True)
    assert Path(ended["workspace_path"], "hello.txt").read_text() == "Hello"
    assert Path(ended["workspace_path"], "health.json").read_text() == api.get("/health").text


def try_mcp(api: httpx2.Client) -> None:
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "list_workflows"}}
    reply = api.post("/mcp", json=call, headers={"Accept": "application/json, text/event-stream"})
    assert "review-change" in reply.text, reply.text


def try_hook(url: str, laptop: Path) -> None:
    """On a laptop whose PATH has no agent, so the hook is run here as an agent would run it."""
    token = correx("token", "create", "admin", "--role", "agent").strip()
    env = {"HOME": str(laptop), "PATH": str(laptop), "CORREX_TOKEN": token}
    laptop.mkdir()
    connect = httpx2.get(f"{url}/correx_connect.py", trust_env=False).raise_for_status().text
    run(sys.executable, "-IS", "-", "claude-code", "--url", url, "--install", input=connect, env=env)
    [group] = json.loads((laptop / ".claude/settings.json").read_text())["hooks"]["PreToolUse"]
    Path("config/policy.toml").write_text('[[rules]]\nprefix = ["rm"]\naction = "deny"')
    call = {"tool_name": "Bash", "tool_input": {"command": "rm notes.txt"}}
    event = json.dumps({"session_id": "one", "hook_event_name": "PreToolUse", **call})
    answer = run("/bin/sh", "-c", group["hooks"][0]["command"], input=event, env=env, cwd=laptop)
    assert "Correx refused this call" in answer, answer


def try_record(home: Path) -> None:
    Path("log.jsonl").write_text(correx("export"))
    correx("verify", "log.jsonl")
    correx("backup", "backup")
    os.environ.update(CORREX_CONFIG_DIR=str(home / "new config"), CORREX_DATA_DIR=str(home / "new data"))
    correx("restore", "backup", "--unfinished", "cancel")


def try_late_imports() -> None:
    """Much is imported only when it is first needed, so a missing dependency would show only then."""
    extras = {"opentelemetry.sdk": "sessions_app.tracing.otlp", "fastembed": "fastembed"}
    modules = [module for needed, module in extras.items() if find_spec(needed)]
    modules += ["anthropic", "apprise", "authlib.integrations.django_client", "openai", "psycopg_pool"]
    modules += ["channels_redis.core", "sessions_app.inference.model_layer", "standardwebhooks"]
    script = f"import django; django.setup(); import {', '.join(modules)}"
    run(sys.executable, "-Ic", script, env=os.environ | {"DJANGO_SETTINGS_MODULE": "correx_site.settings"})


def main(home: Path) -> None:
    os.chdir(home)
    for name in ("DATABASE_URL", "REDIS_URL", "CORREX_PUBLIC_URL", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE"):
        os.environ.pop(name, None)
    os.environ.update(CORREX_CONFIG_DIR=str(home / "config"), CORREX_DATA_DIR=str(home / "data"))
    log = home / "log"
    serve = [CORREX, "serve", "--port", "0"]
    with log.open("w") as output, subprocess.Popen(serve, stdout=output, stderr=output) as server:
        try:
            lines = ("Correx is at", "only this once")
            wait_for(lambda: all(line in log.read_text() for line in lines) or server.poll() is not None)
            [url] = re.findall(r"Correx is at (\S+)/ui/", log.read_text())
            [password] = re.findall(r"only this once: (\S+)", log.read_text())
            correx("test")
            try_pages(url, password)
            token = correx("token", "create", "admin", "--can-approve").strip()
            headers = {"Authorization": f"Bearer {token}"}
            with httpx2.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as api:
                try_session(api)
                try_mcp(api)
            try_hook(url, home / "laptop")
        except BaseException:
            print(log.read_text())
            raise
        finally:
            server.terminate()
    assert server.returncode == 0
    assert not re.search("Traceback|Warning:", log.read_text()), log.read_text()
    try_record(home)
    try_late_imports()
    print(f"The installed package works on Python {sys.version.split()[0]}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
