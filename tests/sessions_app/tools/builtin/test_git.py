import base64
import os
import random
import re
import shlex
import subprocess
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import workflows_app
from events_app.common.errors import CorrexError
from events_app.payloads.tools import BranchPushed
from sessions_app import services, workspaces
from sessions_app.bodies import StartRequest
from sessions_app.models import Session
from sessions_app.tools.base import ToolError
from sessions_app.tools.files.remotes import parse_remote
from tests.support import manual
from tests.support.model import call, say
from tests.support.server import run_correx
from tests.support.services import wait_until
from tests.support.sessions import Hosted, operator

COMMIT = "git add --all && git commit -qm Change"
FAILING_TEST = """
import sums, unittest

class Sums(unittest.TestCase):
    def test_add(self):
        assert sums.add(2, 2) == 4, "add(2, 2) is not 4"
"""


def git(folder, *arguments):
    identity = ["-c", "user.name=operator", "-c", "user.email=operator@localhost"]
    done = subprocess.run(
        ["git", *identity, *arguments], cwd=folder, capture_output=True, text=True, check=True
    )
    return done.stdout.strip()


@pytest.fixture
def remote(bench, tmp_path, monkeypatch):
    """A bare remote of the workspace, which holds a repository with one failing test."""
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    git(tmp_path, "init", "--bare", "remote.git")
    bench.write("sums.py", "def add(a, b):\n    return a - b\n")
    bench.write("test_sums.py", FAILING_TEST)
    git(bench.root, "init", "-b", "main")
    git(bench.root, "add", ".")
    git(bench.root, "commit", "-m", "Start")
    git(bench.root, "remote", "add", "origin", "../remote.git")
    bench.begin()
    return tmp_path / "remote.git"


def branches(remote):
    return git(remote, "for-each-ref", "--format=%(refname:short) %(objectname)").splitlines()


def use_worktrees(bench, more=""):
    bench.configure(more, workspace="worktree = true")
    bench.begin()


def test_each_session_gets_its_own_branch_and_leaves_the_source_alone(sandboxed, remote):
    use_worktrees(sandboxed)
    first, base = sandboxed.context, git(sandboxed.root, "rev-parse", "HEAD")
    script = f"echo x > new && {COMMIT} && git branch --show-current && git diff --name-only main"

    assert sandboxed.result("shell", command=script)["stdout"] == f"correx/{first.session_id}\nnew\n"
    assert workspaces.prepare("site", first.session_id) == first.workspace
    assert first.workspace.base == base
    sandboxed.begin()
    assert sandboxed.result("list_dir")["entries"] == [".git/", "sums.py", "test_sums.py"]
    assert branches(sandboxed.root) == [f"main {base}"]


def test_a_sha256_repository_is_checked_out_and_pushed_to_an_empty_remote(sandboxed, tmp_path):
    git(tmp_path, "init", "--bare", "--object-format=sha256", "remote.git")
    git(sandboxed.root, "init", "--object-format=sha256")
    git(sandboxed.root, "commit", "--allow-empty", "-m", "Start")
    git(sandboxed.root, "remote", "add", "origin", tmp_path / "remote.git")
    use_worktrees(sandboxed)
    sandboxed.result("shell", command=f"echo one > new && {COMMIT}")

    assert "+one" in sandboxed.inspect("git_push", branch="fix").preview
    head = sandboxed.result("git_push", branch="fix")["head"]
    assert (len(head), branches(tmp_path / "remote.git")) == (64, [f"fix {head}"])


def test_a_push_sends_exactly_the_commit_that_was_shown(bench, remote):
    base = git(bench.root, "rev-parse", "HEAD")
    bench.result("shell", command=f"echo one > new && echo '* -diff' > .gitattributes && {COMMIT}")
    shown = bench.inspect("git_push", branch="fix")
    head = git(bench.root, "rev-parse", "HEAD")
    assert (shown.tier, shown.idempotent) == ("T4", False)
    assert (shown.bound["commit"], shown.bound["url"]) == (head, str(remote))
    assert "+one" in shown.preview

    bench.result("shell", command=f"echo two > new && {COMMIT}")
    [refused] = bench.execute(shown)
    assert "changed after this call was checked" in refused.message
    assert branches(remote) == []

    git(bench.root, "reset", "--hard", head)
    pushed, _ = bench.execute(shown)
    assert pushed == BranchPushed(remote="origin", url=str(remote), branch="fix", base=base, head=head)
    assert branches(remote) == [f"fix {head}"]


class GitOverHttp(BaseHTTPRequestHandler):
    """`git http-backend`, behind the password `hunter2`."""

    def do_GET(self):
        if self.headers["Authorization"] != f"Basic {base64.b64encode(b'operator:hunter2').decode()}":
            self.wfile.write(b"HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm=git\r\n\r\n")
            return
        path, _, query = self.path.partition("?")
        env = {"GIT_PROJECT_ROOT": self.server.root, "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "operator"}
        env |= {"REQUEST_METHOD": self.command, "PATH_INFO": path, "QUERY_STRING": query}
        env |= {"CONTENT_TYPE": self.headers.get("Content-Type", ""), "PATH": os.environ["PATH"]}
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = subprocess.check_output(["git", "http-backend"], input=body, env=env)
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + reply)

    do_POST = do_GET


def test_a_push_over_http_uses_the_servers_own_credentials_and_shows_none(bench, remote, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), GitOverHttp) as server:
        server.root, place = str(tmp_path), f"127.0.0.1:{server.server_port}/remote.git"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        git(bench.root, "remote", "set-url", "origin", f"http://operator:mistyped@{place}")
        refused = bench.failure("git_push") + str(bench.inspect("git_push"))

        git(bench.root, "remote", "set-url", "origin", f"http://{place}")
        (tmp_path / "user").mkdir()
        (tmp_path / "user/.gitconfig").write_text("[credential]\nhelper = store\n")
        (tmp_path / "user/.git-credentials").write_text(f"http://operator:hunter2@{place}\n")
        pushed = bench.result("git_push", branch="fix")
        server.shutdown()

    assert "Authentication failed" in refused
    assert "mistyped" not in refused
    assert branches(remote) == [f"fix {pushed['head']}"]


def test_a_push_is_refused_if_the_remote_was_pointed_elsewhere(bench, remote, tmp_path):
    shown = bench.inspect("git_push")
    git(tmp_path, "init", "--bare", "other.git")
    git(bench.root, "remote", "set-url", "--push", "origin", str(tmp_path / "other.git"))

    assert "changed after" in bench.execute(shown)[-1].message
    assert branches(tmp_path / "other.git") == []


def test_a_rejected_push_records_no_push_and_is_never_forced(bench, remote):
    bench.result("git_push", branch="fix")
    before = branches(remote)
    git(bench.root, "commit", "--amend", "-m", "Rewritten")

    [failed] = bench.execute(bench.inspect("git_push", branch="fix"))

    assert "rejected" in failed.message
    assert branches(remote) == before


@pytest.mark.parametrize(
    ("hook", "script", "arrives"),
    [
        ("post-receive", "sleep 60", True),
        ("post-receive", "kill -9 $PPID", True),
        ("pre-receive", "sleep 60", False),
    ],
)
def test_a_push_with_no_answer_is_recorded_only_if_the_remote_has_it(bench, remote, hook, script, arrives):
    program = remote / "hooks" / hook
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    shown = bench.inspect("git_push", branch="fix")
    bench.configure('[tools]\ntimeout = "5s"')

    first, *_ = bench.execute(shown)

    assert bool(branches(remote)) is arrives
    assert isinstance(first, BranchPushed) if arrives else "may still reach the remote" in first.message


def test_git_works_in_a_repository_that_another_user_owns(sandboxed, remote):
    owned_by_another = "GIT_TEST_ASSUME_DIFFERENT_OWNER=1 git status"
    assert sandboxed.result("shell", command=owned_by_another)["exit_code"] == 0


def test_the_servers_git_runs_nothing_from_a_repositorys_hooks_or_config(bench, remote, tmp_path):
    trace = tmp_path / "ran"
    for hook in ("pre-push", "post-checkout", "reference-transaction", "post-index-change"):
        program = bench.write(f".git/hooks/{hook}", f"#!/bin/sh\necho $0 >> {trace}\n")
    bench.write(".gitattributes", "* filter=own diff=own\n")
    git(bench.root, "add", ".")
    git(bench.root, "commit", "-m", "Attributes")
    for key in (
        *("core.fsmonitor", "core.pager", "core.alternateRefsCommand", "diff.external", "diff.own.textconv"),
        *("filter.own.smudge", "remote.origin.receivepack", "credential.helper"),
    ):
        git(bench.root, "config", key, str(program))
    for hook in (bench.root / ".git/hooks").iterdir():
        hook.chmod(0o755)

    bench.result("git_push", branch="in-place")
    bench.begin()
    use_worktrees(bench)
    bench.result("git_push", branch="from-worktree")

    assert len(branches(remote)) == 2
    assert not trace.exists()


def test_a_sandboxed_command_can_commit_but_not_change_hooks_or_config(sandboxed, remote):
    config = (sandboxed.root / ".git/config").read_text()
    attempts = "touch .git/hooks/pre-push; git config a.b c; mv .git old; echo ../x > .git/commondir"

    assert sandboxed.result("shell", command=f"touch a && {COMMIT}")["exit_code"] == 0
    sandboxed.result("shell", command=attempts)

    assert (sandboxed.root / ".git/config").read_text() == config
    assert not any(
        (sandboxed.root / name).exists() for name in (".git/hooks/pre-push", ".git/commondir", "old")
    )


def test_a_remote_that_an_agent_could_write_is_refused(bench, remote):
    git(bench.root, "init", "--bare", "inner.git")
    git(bench.root, "remote", "add", "inner", "inner.git")
    assert "lies in a workspace" in bench.failure("git_push", remote="inner")


def test_a_repository_that_borrows_from_outside_is_not_pushed(bench, remote):
    bench.write(".git/objects/info/alternates", f"{remote}/objects\n")
    assert "reaches outside" in bench.failure("git_push")


def test_a_bad_push_is_told_what_is_wrong(bench, remote):
    assert "The remotes are: origin" in bench.failure("git_push", remote="upstream")
    assert bench.failure("git_push", remote="--exec=x").startswith("invalid_arguments")
    for branch in ("--force", "a:b", "a b", "a..b", "a\0", "@{-1}", "HEAD"):
        assert "not a valid name" in bench.failure("git_push", branch=branch)
    bench.within(workspace=workspaces.prepare(None, uuid.uuid4()))
    assert "no .git folder" in bench.failure("git_push")


@pytest.mark.parametrize(
    ("url", "shown", "host"),
    [
        ("https://user:token@Git.example.com/a.git", "https://Git.example.com/a.git", "git.example.com"),
        ("ssh://git@example.com:2222/a", "ssh://git@example.com:2222/a", "example.com"),
        ("git@example.com:a/b.git", "git@example.com:a/b.git", "example.com"),
        ("file:///srv/a%20b.git", "/srv/a b.git", None),
        ("../b.git", "/srv/b.git", None),
    ],
)
def test_a_remote_is_shown_with_its_host_and_without_credentials(url, shown, host):
    remote = parse_remote(url, Path("/srv/a"))
    assert (remote.shown, remote.host) == (shown, host)


def test_any_url_is_refused_or_has_the_host_that_the_standard_parser_finds():
    chance, accepted = random.Random(7), 0
    pieces = ["a.example", "B.example", "user", ":22", "/", "/", *"@:#?\\ -é"]
    for _ in range(3000):
        url = chance.choice(["https://", "ssh://"]) + "".join(chance.choices(pieces, k=chance.randint(1, 6)))
        try:
            remote = parse_remote(url, Path("/srv/a"))
        except ToolError:
            continue
        accepted += 1
        assert remote.host == urlsplit(url).hostname, url
    assert accepted > 50


@pytest.mark.parametrize("url", ["ext::sh", "helper://a/b", "ssh://-oX/a", "https://a.example#@b.example/"])
def test_a_remote_that_names_a_program_or_hides_its_host_is_refused(url):
    with pytest.raises(ToolError, match="not supported"):
        parse_remote(url, Path("/srv/a"))


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ('path = "{home}"', "contains Correx's config folder"),
        ('path = "{home}/data"', "contains Correx's data folder"),
        ('path = "{home}/config/workflows"', "lies in Correx's config folder"),
        ('path = "{home}/link"', "contains Correx's config folder"),
        ('path = "{home}/gone"', "is gone"),
        ('path = "{site}"\nworktree = true', "not a git repository"),
        (None, "did you mean 'site'"),
    ],
)
def test_an_unusable_workspace_is_a_clear_400(bench, table, expected):
    home = bench.home
    home.write("workflows/a.toml", "")
    (home.root / "link").symlink_to(home.config_dir)
    if table:
        bench.configure(f"[workspaces.sites]\n{table.format(home=home.root, site=bench.root)}")

    with pytest.raises(CorrexError, match=expected) as raised:
        workspaces.prepare("sites", uuid.uuid4())

    assert raised.value.status == 400


def save_example(home):
    example = Path(workflows_app.__file__).with_name("examples") / "fix-tests.toml"
    home.write("workflows/fix-tests.toml", example.read_text())


def start_example(home, test_command):
    save_example(home)
    request = StartRequest(workflow_id="fix-tests", workspace="site", inputs={"test_command": test_command})
    return Hosted(services.start_session(operator(), request).session_id)


@pytest.mark.parametrize(("command", "stage"), [("true", "nothing_to_fix"), ("no-such-runner", "not_found")])
def test_the_fix_tests_example_calls_no_model_when_no_test_fails(bench, model, command, stage):
    bench.configure(model.config())
    session = start_example(bench.home, command).run().decide().run()

    assert session.payloads("stage.started")[-1].stage == stage
    assert model.requests == []


def test_the_fix_tests_example_pushes_in_place_though_the_agent_has_committed(sandboxed, remote, model):
    sandboxed.configure(model.config())
    model.script(call("shell", command=f"sed -i s/-/+/ sums.py && {COMMIT}"), say("Fixed."))
    session = start_example(sandboxed.home, "python3 -m unittest")

    while session.run().requests():
        session.decide()

    assert "a + b" in git(remote, "show", f"correx/{session.id}:sums.py")


def test_the_manuals_command_takes_a_failing_test_to_a_pushed_branch(sandboxed, remote, model):
    use_worktrees(sandboxed, model.config())
    save_example(sandboxed.home)
    model.script(
        call("read_file", path="sums.py"),
        call("edit_file", path="sums.py", old="a - b", new="a + b"),
        say("Fixed the sign."),
    )
    [line] = re.findall(r"^correx (run fix-tests .*)", manual.page("guides/automate-a-job"), re.MULTILINE)
    asked = []

    with ThreadPoolExecutor() as pool:
        running = pool.submit(run_correx, sandboxed.home, *shlex.split(line), timeout=300)
        session = Hosted(wait_until(Session.objects.first, timeout=90).id)
        while wait_until(lambda: running.done() or session.requests(), timeout=90) is not True:
            assert branches(remote) == []
            asked.append(session.requests()[0].terms.call.tool)
            session.decide()

    assert running.result().returncode == 0
    assert asked == ["shell", "edit_file", "shell", "shell", "git_push"]
    assert "add(2, 2) is not 4" in str(model.requests[0])
    assert "sums.py: Defines add" in str(model.requests[0])
    [pushed] = session.payloads("git.pushed")
    assert branches(remote) == [f"correx/{session.id} {pushed.head}"]
    assert git(remote, "diff", "--name-only", pushed.base, pushed.head) == "sums.py"
    assert "a + b" in git(remote, "show", f"{pushed.head}:sums.py")
    assert "a - b" in (sandboxed.root / "sums.py").read_text()
    assert {started.sandboxed for started in session.payloads("tool.started") if started.tool == "shell"} == {
        True
    }
