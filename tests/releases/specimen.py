"""An installation that is used only from outside, so that the same code drives every release."""

import json
import shutil
import subprocess
import sys
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import httpx2

from tests.support.homes import Home
from tests.support.server import run_correx
from tests.support.services import missing, wait_until

TEST_ONLY_KEY = "7e57" * 16
# Workspace paths are sealed into events. So each process gets the installation mounted here, where no other
# process sees it.
MOUNT = Path("/var/opt")
_MOUNTED = ("unshare", "--map-root-user", "--mount", "sh", "-c", f'mount --bind "$0" {MOUNT} && exec "$@"')
_ON_A_MOVED_CLOCK = """
import sys, time, time_machine
time_machine.travel(time.time() + float(sys.argv.pop(1))).start()
from correx_site.cli import main
main()
"""


def install_key(home):
    home.data_dir.mkdir(mode=0o700, parents=True)
    (home.data_dir / "secret").write_text(TEST_ONLY_KEY)
    (home.data_dir / "secret").chmod(0o600)


def require_mounts():
    trial = [*_MOUNTED, MOUNT, "bwrap", "--ro-bind", "/", "/", "--unshare-all", "true"]
    if not shutil.which("unshare") or subprocess.run(trial, capture_output=True).returncode:
        missing(f"unshare and bubblewrap cannot mount a folder on {MOUNT}")


@dataclass
class Specimen(Home):
    # The `correx` program of some release. By default it is this checkout's, on a clock that is `ahead`.
    correx: Path | None = None
    ahead: float = 0

    @property
    def program(self):
        here = (sys.executable, "-P", "-c", _ON_A_MOVED_CLOCK, str(self.ahead))
        return (*_MOUNTED, self.root, *([self.correx] if self.correx else here))

    @property
    def variables(self):
        mounted = Home(MOUNT, self.database_url).variables | {"HOME": str(MOUNT), "HOOK_SECRET": "test-only"}
        return mounted | ({"PYTHONPATH": ""} if self.correx else {})

    def set_clock(self, moment):
        self.ahead = moment.timestamp() - time.time()

    def run(self, *arguments, input=""):
        ran = run_correx(self, *arguments, input=input)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout


def id_of(name):
    return str(uuid.uuid5(uuid.NAMESPACE_URL, name))


class Site:
    """A specimen's running server, as its users reach it. A session is known by a name of our choice."""

    def __init__(self, home, url):
        self.home, self.url = home, url
        self.tokens = json.loads((home.root / "tokens.json").read_text())
        self.http = httpx2.Client(base_url=url, timeout=90, trust_env=False, verify=False)

    def send(self, method, path, body=None, by="operator", expect=(200, 201, 202, 204)):
        headers = {"Authorization": f"Bearer {self.tokens[by]}"}
        reply = self.http.request(method, path, json=body, headers=headers)
        assert reply.status_code in expect, f"{method} {path}: {reply.status_code} {reply.text}"
        return reply.json() if reply.content else None

    def get(self, path, by="auditor", **options):
        return self.send("GET", path, by=by, **options)

    def post(self, path, body=None, **options):
        return self.send("POST", path, body, **options)

    def start(self, workflow, name=None, by="operator", **body):
        self.post("/sessions", {"workflow_id": workflow, "session_id": id_of(name or workflow)} | body, by=by)

    def session(self, name):
        return self.get(f"/sessions/{id_of(name)}")

    def events(self, name, type):
        found = self.get(f"/sessions/{id_of(name)}/events?limit=500")["results"]
        return [event["payload"] for event in found if event["type"] == type]

    def ends(self, name, status="completed"):
        def ended():
            session = self.session(name)
            return session["status"] in ("completed", "failed", "cancelled") and session

        session = wait_until(ended)
        assert session["status"] == status, (name, session["failure"])
        return session

    def pending(self, name, count=1):
        """The requests that a session and its children wait for, oldest first, once there are that many."""

        def found():
            requests = self.get(f"/approvals?status=pending&root_id={id_of(name)}")["results"]
            assert requests or not (failure := self.session(name)["failure"]), (name, failure)
            return len(requests) >= count and requests[::-1]

        return wait_until(found)

    def decide(self, request, by="approver-1", expect=(200,), **body):
        body = {"decision": "approve", "digest": request["digest"]} | body
        return self.post(f"/approvals/{request['id']}/decision", body, by=by, expect=expect)

    def approve(self, name, **options):
        return self.decide(self.pending(name)[0], **options)

    def file(self, name, path):
        """Where this process finds a file of that session's workspace."""
        return self.home.root / Path(self.session(name)["workspace_path"]).relative_to(MOUNT) / path
