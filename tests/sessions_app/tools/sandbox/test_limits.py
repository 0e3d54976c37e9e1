"""A command is held to its limits, each of which is tiny here."""

import json
import os
import subprocess
import sys

import pytest

from sessions_app.tools import doctor
from sessions_app.tools.sandbox import bubblewrap
from tests.support.server import CHECKOUT

ON_A_SMALL_DISK = """
import json, uuid, django
django.setup()
from django.conf import settings
from django.test import Client
from events_app import installation
from events_app.common import storage
from sessions_app import workspaces
from sessions_app import pauses
from sessions_app.tools import executor
from sessions_app.tools.base import ToolContext
from correx_site.operations import health

installation.prepare(lambda *_: None)
health.watch_runner(lambda: True)
context = ToolContext(uuid.uuid4(), "demo", workspaces.prepare(None, uuid.uuid4()))

def ready():
    reply = Client(HTTP_HOST="localhost").get("/ready")
    return [reply.status_code, reply.json()["status"], reply.json()["disk"], health.disk().ok]

call = executor.inspect("shell", {"command": "head -c 30M /dev/zero > big"}, context)
outcome = pauses.finish(executor.executing("call", call, context))[-1]
seen = {"command": getattr(outcome, "message", ""), "after": ready()}
for name, left in (("low", 2 * 2**20), ("full", 2**16)):
    (settings.CORREX_DATA_DIR / name).write_bytes(bytes(storage.free() - left))
    seen[name] = ready()
print(json.dumps(seen))
"""


@pytest.mark.parametrize(
    ("setting", "command"),
    [
        ('max_memory = "16MiB"', "python3 -c 'import time; held = b\"x\" * 30_000_000; time.sleep(20)'"),
        ("max_processes = 8", "for n in {1..12}; do sleep 20 & done; wait"),
        # A command that is idle is not measured, until it stirs.
        (
            'max_memory = "16MiB"',
            "python3 -c 'from time import *; sleep(1); held = b\"x\" * 2**25; sleep(20)'",
        ),
    ],
)
def test_a_command_is_stopped_at_a_limit_which_is_named(sandboxed, setting, command):
    sandboxed.configure(f"[tools]\n{setting}")
    failure = sandboxed.failure("shell", command=command)

    assert failure.startswith("tool_limit")
    assert setting.split()[0] in failure


def test_tmp_is_capped(sandboxed):
    sandboxed.configure('[tools]\nmax_tmp = "1MiB"')

    assert "No space left" in sandboxed.result("shell", command="head -c 2M /dev/zero > /tmp/a")["stderr"]


def test_what_is_not_enforced_is_named(bench):
    bench.configure('[tools]\nsandbox = "off"')

    assert {"sandbox", "guarded_paths", "max_tmp"} <= doctor.not_enforced().keys()
    assert "not enforced: sandbox (the config turns it off)" in list(doctor.check_limits())[-1].detail


def test_the_log_keeps_its_room_and_ready_tells_the_truth_about_the_disk(sandboxed, tmp_path):
    (data := tmp_path / "small").mkdir()
    small_disk = ["--dev-bind", "/", "/", "--size", str(32 * 2**20), "--tmpfs", data]
    env = {name: value for name, value in os.environ.items() if name not in ("DATABASE_URL", "REDIS_URL")}
    env |= {"CORREX_DATA_DIR": str(data), "CORREX_CONFIG_DIR": str(tmp_path / "none")}
    done = subprocess.run(
        [bubblewrap.program(), *small_disk, sys.executable, "-c", ON_A_SMALL_DISK],
        env=env | {"DJANGO_SETTINGS_MODULE": "correx_site.settings"},
        cwd=CHECKOUT,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)

    assert "kept for the log" in seen.pop("command")
    assert seen == {
        "after": [200, "ready", "ok", True],
        "low": [200, "degraded", "failing", False],
        "full": [503, "unavailable", "failing", False],
    }
