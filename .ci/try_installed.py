"""Does Correx's main job away from the checkout. Run it with the Python that has Correx installed."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx2

CORREX = Path(sys.executable).with_name("correx")
WORKFLOW = """
id = "greet"
title = "Write a greeting"
start = "write"

[stages.write]
kind = "tool"
tool = "write_file"
args = { path = "hello.txt", content = "Hello" }
"""


def wait_for(condition: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + 180
    while not (value := condition()):
        assert time.monotonic() < deadline, "Timed out."
        time.sleep(0.2)
    return value


def correx(*arguments: str) -> str:
    return subprocess.run([CORREX, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def try_pages(url: str, password: str) -> None:
    with httpx2.Client(base_url=url, trust_env=False, timeout=60) as browser:
        browser.get("/ui/sign-in")
        form = {
            "username": "admin",
            "password": password,
            "csrfmiddlewaretoken": browser.cookies["csrftoken"],
        }
        assert browser.post("/ui/sign-in", data=form).is_redirect
        for page in ("/ui/", "/ui/inbox", "/ui/sessions", "/ui/workflows", "/admin/", "/docs"):
            files = re.findall(r'"(/static/[^"]+)"', browser.get(page).raise_for_status().text)
            assert files, page
            for file in files:
                browser.get(file).raise_for_status()


def try_session(url: str) -> None:
    headers = {"Authorization": f"Bearer {correx('token', 'create', 'admin', '--can-approve').strip()}"}
    with httpx2.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as api:
        assert api.get("/workflows").json()["results"], "The examples are missing."
        Path("config/workflows/greet.toml").write_text(WORKFLOW)
        session = api.post("/sessions", json={"workflow_id": "greet"}).raise_for_status().json()
        [request] = wait_for(lambda: api.get("/approvals?status=pending").json()["results"])
        decision = {"decision": "approve", "digest": request["digest"]}
        api.post(f"/approvals/{request['id']}/decision", json=decision).raise_for_status()
        wait_for(lambda: api.get(f"/sessions/{session['id']}").json()["status"] == "completed")
        workspace = api.get(f"/sessions/{session['id']}").json()["workspace_path"]
        assert Path(workspace, "hello.txt").read_text() == "Hello"


def main(home: Path) -> None:
    os.chdir(home)
    for name in ("DATABASE_URL", "REDIS_URL", "CORREX_PUBLIC_URL", "PYTHONPATH"):
        os.environ.pop(name, None)
    os.environ.update(CORREX_CONFIG_DIR=str(home / "config"), CORREX_DATA_DIR=str(home / "data"))
    log = home / "log"
    serve = [CORREX, "serve", "--port", "0"]
    with log.open("w") as output, subprocess.Popen(serve, stdout=output, stderr=output) as server:
        try:
            wait_for(lambda: "Correx is at" in log.read_text() or server.poll() is not None)
            [url] = re.findall(r"Correx is at (\S+)/ui/", log.read_text())
            [password] = re.findall(r"only this once: (\S+)", log.read_text())
            try_pages(url, password)
            try_session(url)
        except BaseException:
            print(log.read_text())
            raise
        finally:
            server.terminate()
    assert server.returncode == 0
    print(correx("validate"), correx("verify"), "The installed package works.", sep="")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
