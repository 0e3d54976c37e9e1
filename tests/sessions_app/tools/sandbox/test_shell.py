import hashlib
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from events_app.payloads.tools import ChangedPath
from sessions_app.tools.files import changes
from sessions_app.tools.sandbox import bubblewrap
from tests.support.server import Server
from tests.support.services import missing, wait_until
from tests.support.sessions import Hosted, save_workflow

NO_BUBBLEWRAP = 'bubblewrap = "/nonexistent/bwrap"'


@pytest.fixture(params=["required", "off"])
def either(request, bench):
    if request.param == "required" and not bubblewrap.status().active:
        missing(bubblewrap.status().problem)
    bench.configure(f'[tools]\nsandbox = "{request.param}"')
    return bench


class Sleepers:
    """A command with a child, a child in its own group, a daemon, and one that ignores SIGTERM."""

    def __init__(self):
        self.mark = f"120.{uuid.uuid4().int % 10**12}"
        sleep = f"sleep {self.mark}"
        self.command = (
            f"{sleep} & timeout 120 {sleep} & (setsid {sleep} &); trap '' TERM; echo begun; {sleep}"
        )

    def alive(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                found += [process] if process.cmdline() == ["sleep", self.mark] else []
        return found

    def wait_for_all(self):
        wait_until(lambda: len(self.alive()) == 4)

    def wait_for_none(self):
        wait_until(lambda: not self.alive(), timeout=5)


def test_a_failing_command_is_a_result_and_argv_stays_literal(either):
    outcome = either.outcome("shell", command="echo out; echo err >&2; cat; exit 3")

    assert outcome.result == {"exit_code": 3, "stdout": "out\n", "stderr": "err\n"}
    assert outcome.receipt.exit_status == 3
    assert either.result("shell", argv=["printf", "%s|", "$(id) ; *", 5])["stdout"] == "$(id) ; *|5|"
    assert either.result("shell", argv=["no-such-program"])["exit_code"] == 127
    assert either.result("shell", command="kill -9 $$")["exit_code"] == 137
    assert either.result("shell", command="yes | head -1") == {"exit_code": 0, "stdout": "y\n", "stderr": ""}


def test_long_output_keeps_its_head_and_tail(either):
    stdout = either.result("shell", command="seq 500000")["stdout"]

    assert stdout.startswith("1\n2\n")
    assert stdout.endswith("499999\n500000\n")
    assert "characters left out" in stdout
    assert len(stdout) < 30_100


def test_a_command_gets_none_of_the_servers_variables(either, monkeypatch):
    monkeypatch.setenv("CORREX_DATA_DIR", str(either.home.data_dir))
    monkeypatch.setenv("SOME_TOKEN", "private")

    names = {line.partition("=")[0] for line in either.result("shell", argv=["env"])["stdout"].splitlines()}

    assert "PATH" in names
    assert not names & {"CORREX_DATA_DIR", "SOME_TOKEN", "DJANGO_SETTINGS_MODULE"}


def test_a_cancelled_command_leaves_no_process(either):
    sleepers, cancelled = Sleepers(), []
    either.within(is_cancelled=lambda: bool(cancelled))
    with ThreadPoolExecutor() as pool:
        running = pool.submit(either.outcome, "shell", command=sleepers.command)
        sleepers.wait_for_all()
        cancelled.append(True)
        sleepers.wait_for_none()

    assert running.result().reason == "cancelled"


def test_a_timeout_ends_every_process_and_keeps_the_output_and_receipt(either):
    sleepers = Sleepers()
    outcome = either.outcome("shell", command=f"touch made; {sleepers.command}", timeout=1.5)

    sleepers.wait_for_none()
    assert outcome.reason == "tool_timeout"
    assert "begun" in outcome.message
    assert [change.path for change in outcome.receipt.changed] == ["made"]


def test_background_processes_end_with_their_command(either):
    sleepers = Sleepers()
    assert (
        either.result("shell", command=f"(setsid sleep {sleepers.mark} &); echo done")["stdout"] == "done\n"
    )
    sleepers.wait_for_none()


def test_a_server_ends_its_commands_on_cancel_and_when_it_is_killed(either):
    """The session is stopped over REST, and the server by kill -9."""
    cancelled, orphaned = Sleepers(), Sleepers()
    for name, sleepers in (("cancelled", cancelled), ("orphaned", orphaned)):
        stage = f'[stages.run]\nkind = "tool"\ntool = "shell"\nargs = {{ command = "{sleepers.command}" }}'
        save_workflow(either.home, stage, id=name)

    with Server(either.home) as server:
        client = server.client("operator", "operator")
        sessions = [
            Hosted(uuid.UUID(client.post("/sessions", json={"workflow_id": name}).json()["id"]))
            for name in ("cancelled", "orphaned")
        ]
        for session in sessions:
            session.wait_for("waiting").decide()
        cancelled.wait_for_all()
        orphaned.wait_for_all()

        assert client.delete(f"/sessions/{sessions[0].id}").status_code == 200
        cancelled.wait_for_none()
        assert len(orphaned.alive()) == 4
        server.kill()
        orphaned.wait_for_none()


def test_the_receipt_lists_what_a_command_changed(bench):
    for name in ("kept", "changed", "removed", "hidden"):
        bench.write(name, "old")
    bench.write(".gitignore", "build/\n")
    script = "printf new > changed; rm removed; printf new > made; mkdir build; touch build/a kept"

    receipt = bench.outcome("shell", command=script).receipt
    hiding = bench.outcome("shell", command="echo hidden >> .gitignore").receipt

    old, new = (hashlib.sha256(text).hexdigest() for text in (b"old", b"new"))
    assert receipt.changes_complete
    assert receipt.changed == (
        ChangedPath(path="changed", before=old, after=new),
        ChangedPath(path="made", before=None, after=new),
        ChangedPath(path="removed", before=old, after=None),
    )
    assert [change.path for change in hiding.changed] == [".gitignore"]


def test_a_receipt_says_when_its_list_is_incomplete(bench):
    many = bench.outcome("shell", command=f"touch $(seq {changes.MOST_LISTED + 1})").receipt
    huge = bench.outcome("shell", command="truncate -s 1G huge").receipt

    assert (len(many.changed), many.changes_complete) == (changes.MOST_LISTED, False)
    assert (huge.changed, huge.changes_complete) == ((), False)


@pytest.mark.parametrize(
    ("settings", "sandboxed", "asks"),
    [('sandbox = "off"', False, False), (NO_BUBBLEWRAP, False, True)],
)
def test_a_call_says_when_no_sandbox_is_really_active(bench, settings, sandboxed, asks):
    bench.configure(f"[tools]\n{settings}")
    call = bench.inspect("shell", command="echo hi")

    assert (call.sandboxed, bool(call.must_ask)) == (sandboxed, asks)
    assert bench.execute(call)[-1].result["stdout"] == "hi\n"


def test_a_required_sandbox_that_is_missing_refuses(bench):
    bench.configure(f'[tools]\nsandbox = "required"\n{NO_BUBBLEWRAP}')
    assert bench.failure("shell", command="true").startswith("tool_unavailable")


def test_a_call_approved_for_the_sandbox_never_runs_outside_it(sandboxed):
    call = sandboxed.inspect("shell", command="touch a")
    sandboxed.configure('[tools]\nsandbox = "off"')

    assert "sandbox changed" in sandboxed.execute(call)[-1].message
    assert not (sandboxed.root / "a").exists()


def test_only_the_workspace_is_writable_and_correx_is_invisible_even_under_a_mount(sandboxed, tmp_path):
    (tmp_path / "toolchain").write_text("compiler")
    look = f"cat {tmp_path}/toolchain; find {sandboxed.home.root} -type f"
    assert sandboxed.result("shell", command=look)["stdout"] == ""

    sandboxed.configure(f'[tools]\nread_only = ["{tmp_path}"]\nenv = {{ CC = "cc" }}')
    writes = (
        f'for f in ok {tmp_path}/toolchain {sandboxed.home.data_dir}/a; do touch $f && echo " $f $CC"; done'
    )

    assert sandboxed.result("shell", command=f"{look}; {writes}")["stdout"] == "compiler ok cc\n"


def test_there_is_no_network_unless_the_call_asks_and_that_needs_a_person(sandboxed):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect = f"echo > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}"

        assert sandboxed.result("shell", command=connect)["exit_code"] == 1
        assert sandboxed.result("shell", command=connect, network=True)["exit_code"] == 0

    assert not sandboxed.inspect("shell", command=connect).must_ask
    assert sandboxed.inspect("shell", command=connect, network=True).must_ask
