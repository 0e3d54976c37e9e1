"""A command works on a private view, and only its permitted changes reach the workspace."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from events_app.payloads.tools import ToolFailed
from sessions_app.tools.sandbox import bubblewrap, journal, views
from tests.support.services import missing, wait_until

QUORUM = 'action = "ask"\napprovals = 2'
NO_WRITING = 'action = "deny"\ntool = "write_file"'
NO_READING = 'action = "deny"'


@pytest.fixture(params=["overlay", "copy"])
def viewed(request, sandboxed, tmp_path):
    """A sandbox of each kind. The second has a bubblewrap from before overlays."""
    if request.param == "copy":
        old = tmp_path / "old-bwrap"
        refusal = 'case "$*" in *--overlay*) echo "Unknown option --overlay-src" >&2; exit 1;; esac'
        old.write_text(f'#!/bin/sh\n{refusal}\nexec {bubblewrap.program()} "$@"\n')
        old.chmod(0o755)
        sandboxed.configure(f'[tools]\nbubblewrap = "{old}"')
    elif reason := views.why_no_overlay(sandboxed.root):
        missing(reason)
    return sandboxed


def guard(bench, pattern, rule=NO_WRITING):
    bench.home.write("policy.toml", f"[[rules]]\npath = {pattern!r}\n{rule}")


def tree(root):
    return {str(path.relative_to(root)): path.is_file() and path.read_text() for path in root.rglob("*")}


def git(root, *words):
    command = ["git", "-c", "user.name=Tester", "-c", "user.email=tester@example.com", *words]
    return subprocess.run(command, cwd=root, check=True, capture_output=True, text=True).stdout


@contextmanager
def paused(bench, before, after, **arguments):
    """Run a command that stops between its two parts until the block ends."""
    script = f"{before}; touch .paused; until grep -q go .paused; do sleep 0.01; done; rm .paused; {after}"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(bench.outcome, "shell", command=script, timeout=30, **arguments)
        wait_until(lambda: any(journal.home().glob("*/written/.paused")))
        (mark,) = journal.home().glob("*/written/.paused")
        try:
            yield running
        finally:
            # An overlay remembers that a name was missing, so the signal is a file that is already there.
            mark.write_text("go")


def test_every_kind_of_change_arrives(viewed):
    for name in ("edited", "removed", "moved", "now_folder", "now_file/a", "remade/old", "gone/deep/a"):
        viewed.write(name, "old")
    script = """set -e; printf new >> edited; rm removed; mv moved there
        rm -r now_folder now_file remade gone
        mkdir now_folder remade empty; printf a > now_file; printf b > remade/new
        ln -s edited link
        printf c > 'odd
name'; chmod 750 edited"""

    assert viewed.result("shell", command=script)["exit_code"] == 0
    assert tree(viewed.root) == {
        "edited": "oldnew",
        "there": "old",
        "now_file": "a",
        "remade/new": "b",
        "link": "oldnew",
        "odd\nname": "c",
        "now_folder": False,
        "remade": False,
        "empty": False,
    }
    assert (viewed.root / "link").is_symlink()
    assert (viewed.root / "edited").stat().st_mode & 0o777 == 0o750
    assert [path.name for path in journal.home().iterdir()] in ([], ["locks"])


def test_a_program_can_rename_a_folder_that_was_there(viewed):
    viewed.write("old/a", "kept")
    script = 'echo once >> count; python3 -c \'import os; os.rename("old", "new")\''

    assert viewed.result("shell", command=script)["exit_code"] == 0
    assert tree(viewed.root) == {"new": False, "new/a": "kept", "count": "once\n"}


@pytest.mark.parametrize(
    "pattern", ["ops/deploy/**", "ops/deploy", "deploy/", "*.YML", "ops/*/app.yml", "**"]
)
def test_a_guarded_path_cannot_be_changed_removed_or_moved(sandboxed, pattern):
    sandboxed.write("ops/deploy/app.yml", "safe")
    guard(sandboxed, pattern, QUORUM)
    before = tree(sandboxed.root)

    for attempt in ("echo x > ops/deploy/app.yml", "rm -rf ops", "mv ops old"):
        result = sandboxed.result("shell", command=attempt)
        assert (result["exit_code"], tree(sandboxed.root)) == (1, before)
        assert "ops/deploy/app.yml" in result["undone"]
    assert sandboxed.result("shell", command="cat ops/deploy/app.yml")["stdout"] == "safe"


@pytest.mark.parametrize("pattern", ["keys/**", "/keys/a.pem", "*.pem"])
def test_a_guarded_path_cannot_be_made_and_the_model_is_told(viewed, pattern):
    guard(viewed, pattern)
    result = viewed.result("shell", command="mkdir keys; echo x > keys/a.pem; touch free")

    assert result["exit_code"] == 1
    assert "keys/a.pem" in result["stderr"]
    assert [path for path, text in tree(viewed.root).items() if text is not False] == ["free"]


@pytest.mark.parametrize("pattern", ["deploy/**", "deploy/app.yml"])
def test_a_guard_holds_for_a_link_and_for_its_target(sandboxed, pattern):
    sandboxed.write("real/app.yml", "safe")
    (sandboxed.root / "deploy").symlink_to("real")
    guard(sandboxed, pattern)

    for attempt in ("echo x > deploy/app.yml", "rm deploy; mkdir deploy; echo x > deploy/app.yml"):
        assert sandboxed.result("shell", command=attempt)["exit_code"] == 1
        assert (sandboxed.root / "deploy").is_symlink()
        assert (sandboxed.root / "deploy/app.yml").read_text() == "safe"


def test_a_guard_holds_for_a_file_that_is_replaced_while_the_command_runs(viewed):
    viewed.write("prod.yml", "first")
    guard(viewed, "prod.yml", QUORUM)
    with paused(viewed, ":", "echo more >> prod.yml") as running:
        viewed.result("write_file", path="prod.yml", content="approved")

    assert running.result().result["exit_code"] == 1
    assert tree(viewed.root) == {"prod.yml": "approved"}


def test_what_others_save_meanwhile_stays_and_is_not_in_the_receipt(viewed):
    guard(viewed, ["*.sql", "missing.yml"], QUORUM)
    with paused(viewed, "touch mine", ":") as running:
        assert tree(viewed.root) == {}
        viewed.result("write_file", path="001.sql", content="approved")
        viewed.write("002.sql", "saved")
        viewed.result("shell", command="touch theirs")

    assert [change.path for change in running.result().receipt.changed] == ["mine"]
    assert tree(viewed.root) == {"001.sql": "approved", "002.sql": "saved", "mine": "", "theirs": ""}


def test_a_persons_save_is_never_overwritten_by_a_command_that_began_earlier(viewed):
    viewed.write("notes", "old")
    with paused(viewed, "echo command >> notes; touch other", ":") as running:
        viewed.write("notes", "saved")

    assert running.result().reason == "workspace_conflict"
    assert tree(viewed.root) == {"notes": "saved"}


def test_commands_that_append_to_one_file_at_once_each_do_so_once(viewed):
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda n: viewed.result("shell", command=f"echo {n} >> log"), range(6)))

    assert [result["exit_code"] for result in results] == [0] * 6
    assert sorted((viewed.root / "log").read_text().split()) == list("012345")


def test_a_command_cannot_change_what_git_would_run_outside(viewed):
    git(viewed.root, "init", "-q")
    before = (viewed.root / ".git/config").read_text()
    result = viewed.result("shell", command="git config core.pager cat; touch .git/hooks/pre-commit")

    assert ".git/config, .git/hooks/pre-commit" in result["undone"]
    assert (viewed.root / ".git/config").read_text() == before
    assert not (viewed.root / ".git/hooks/pre-commit").exists()


def test_what_may_not_be_read_is_absent(viewed):
    for name in (".env", "app/.env", "keys/a.PEM", "vault/deep/a"):
        viewed.write(name, "PASSWORD=private")
    viewed.write("app/settings", "PASSWORD=os.environ")
    guard(viewed, [".env", "*.pem", "vault/**"], NO_READING)
    before = tree(viewed.root)

    result = viewed.result("shell", command="grep -r PASSWORD .; cat .e* 2>/dev/null; true")

    assert result == {"exit_code": 0, "stdout": "./app/settings:PASSWORD=os.environ\n", "stderr": ""}
    for attempt in ("rm -rf keys", "echo x > .env", "mv app elsewhere"):
        assert viewed.result("shell", command=attempt)["exit_code"] == 1
        assert tree(viewed.root) == before


def test_a_forbidden_file_that_appears_meanwhile_is_not_shown(viewed):
    viewed.write("keys/readme", "")
    guard(viewed, "*.pem", NO_READING)
    with paused(viewed, ":", "cat keys/a.pem") as running:
        viewed.write("keys/a.pem", "private")

    outcome = running.result()
    assert "private" not in outcome.model_dump_json()
    assert isinstance(outcome, ToolFailed) or outcome.result["exit_code"] == 1


def test_a_hidden_file_is_neither_committed_nor_committed_as_removed(viewed):
    viewed.write("tracked.pem", "committed secret")
    viewed.write("code", "old")
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        git(viewed.root, *words)
    viewed.write("tracked.pem", "newer secret")
    viewed.write(".env", "untracked secret")
    guard(viewed, [".env", "*.pem"], NO_READING)

    script = "echo new > code && git add -A && git commit -qam Second && git status --short && git log -p"
    result = viewed.result("shell", command=script)

    assert result["exit_code"] == 0, result
    assert "secret" not in result["stdout"]
    assert git(viewed.root, "show", "--name-status", "--format=") == "M\tcode\n"
    assert git(viewed.root, "status", "--short") == " M tracked.pem\n?? .env\n"


def test_a_crash_leaves_none_of_a_commands_changes_or_in_the_end_all(bench):
    def crash(names, *, has_begun):
        if not (child := os.fork()):
            scratch = journal.Scratch.create(bench.root)
            (scratch.folder / journal.WRITTEN).mkdir()
            for name in names:
                (scratch.folder / journal.WRITTEN / name).write_text("made")

            class Fatal(journal.Step):
                @property
                def kind(self):
                    os._exit(0)

            first, second = names
            steps = [journal.Step("put", first, mode=0o644), Fatal("put", second, mode=0o644)]
            try:
                if has_begun:
                    scratch.apply(bench.root, steps, by_copying=False)
            finally:
                os._exit(0)
        os.waitpid(child, 0)

    crash(["a", "b"], has_begun=False)
    crash(["c", "d"], has_begun=True)
    assert tree(bench.root) == {"c": "made"}

    journal.recover_all()

    assert tree(bench.root) == {"c": "made", "d": "made"}
    assert [path.name for path in journal.home().iterdir()] == ["locks"]
