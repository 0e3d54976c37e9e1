"""Repositories and machines as people really have them."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.sessions_app.tools.builtin.test_git import COMMIT, branches, git, remote, use_worktrees  # noqa: F401
from tests.support.services import missing

pytestmark = pytest.mark.usefixtures("remote")


@pytest.fixture
def user(tmp_path, monkeypatch):
    """The home folder of the server's user."""
    (tmp_path / "user/.config/git").mkdir(parents=True)
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", os.devnull)
    return tmp_path / "user"


@pytest.fixture
def origin(bench, tmp_path):
    git(bench.root, "push", "-q", "origin", "main")
    git(tmp_path / "remote.git", "symbolic-ref", "HEAD", "refs/heads/main")
    git(tmp_path / "remote.git", "config", "uploadpack.allowFilter", "true")
    return tmp_path / "remote.git"


def run(bench, command):
    result = bench.result("shell", command=command)
    assert result["exit_code"] == 0, result
    return result["stdout"]


def commit(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content)
    git(folder, "add", "--all")
    git(folder, "commit", "-qm", "Change")


def clone_again(bench, origin, *options):
    git(bench.root, "push", "-q", "origin", "main")
    shutil.rmtree(bench.root)
    git(origin.parent, "clone", "-q", *options, origin.as_uri(), bench.root)


@pytest.mark.parametrize("is_named", [True, False])
def test_what_decides_a_commit_holds_and_the_rest_of_the_config_does_not(sandboxed, user, is_named):
    (user / ("ignored" if is_named else ".config/git/ignore")).write_text("*.private\n")
    (user / "more").write_text("[core]\nautocrlf = input\n" + "excludesFile = ~/ignored\n" * is_named)
    (user / ".gitconfig").write_text(
        f'[includeIf "gitdir:{sandboxed.root}/"]\npath = more\n[http]\nextraHeader = hunter2\n'
        "[alias]\nx = !id"
    )

    outcome = sandboxed.outcome("shell", command=f"printf 'mine\\r\\n' | tee a.private > b.txt; {COMMIT}")

    assert git(sandboxed.root, "show", "--name-only", "--format=") == "b.txt"
    assert git(sandboxed.root, "cat-file", "-s", "HEAD:b.txt") == "5"
    assert [change.path for change in outcome.receipt.changed] == ["b.txt"]
    assert [match["path"] for match in sandboxed.result("search", pattern="mine")["matches"]] == ["b.txt"]
    assert not {"hunter2", "!id"} & {
        line.partition("=")[2] for line in run(sandboxed, "git config -l").split()
    }


def test_an_ignore_file_kept_in_a_workspace_cannot_lead_to_another_file(sandboxed, user):
    (user / "private").write_text("hunter2")
    (user / ".config/git/ignore").symlink_to(sandboxed.write("dotfiles/ignore", "*.log"))
    assert run(sandboxed, "cat /etc/gitignore") == "*.log"

    run(sandboxed, f"ln -sf {user}/private dotfiles/ignore")
    assert run(sandboxed, "cat /etc/gitignore") == ""


def test_a_worktree_keeps_the_sources_exclusions_and_commits_nothing_unfiltered(sandboxed, user):
    commit(sandboxed.root, {".gitattributes": "*.key filter=crypt\n", "a.key": "encrypted"})
    (sandboxed.root / ".git/info/exclude").write_text("notes\n")
    git(sandboxed.root, "config", "filter.crypt.required", "true")
    use_worktrees(sandboxed)

    assert run(sandboxed, f"touch a.key notes b; {COMMIT}; git show --name-only --format=") == "b\n"
    result = sandboxed.result("shell", command=f"echo plain > a.key; {COMMIT}")
    assert result["exit_code"]
    assert "a.key needs the git filter crypt" in result["stderr"]


@pytest.fixture
def large(sandboxed, user, origin):
    if not shutil.which("git-lfs"):
        missing("git-lfs is not installed")
    git(sandboxed.root, "lfs", "install")
    git(sandboxed.root, "lfs", "track", "*.bin")
    commit(sandboxed.root, {"a.bin": "first"})
    git(sandboxed.root, "remote", "set-url", "origin", origin.as_uri())
    git(sandboxed.root, "push", "-q", "origin", "main")
    sandboxed.begin()
    return sandboxed


@pytest.mark.parametrize("workspace", ["", "worktree = true", "worktree = true\nfetch = true"])
def test_a_changed_lfs_file_reaches_the_remote_with_its_content(large, origin, tmp_path, workspace):
    if "fetch" in workspace:
        shutil.rmtree(large.root / ".git/lfs")
    large.configure("", workspace=workspace)
    large.begin()

    assert run(large, f"cat a.bin; git status --short; printf second > a.bin; {COMMIT}") == "first"
    assert "1 Git LFS files" in large.inspect("git_push", branch="fix").preview
    large.result("git_push", branch="fix")

    assert git(origin, "show", "fix:a.bin").startswith("version https://git-lfs")
    git(tmp_path, "clone", "-qb", "fix", origin.as_uri(), "fresh")
    assert (tmp_path / "fresh/a.bin").read_text() == "second"


def test_a_push_that_would_point_at_missing_content_is_refused(large, origin):
    run(large, f"printf second > a.bin; {COMMIT}; rm -r .git/lfs/objects")

    assert "content that the remote lacks" in large.failure("git_push", branch="fix")
    assert len(branches(origin)) == 1


def test_an_lfs_server_that_a_commit_names_is_shown_and_judged(large):
    run(large, f"git config -f .lfsconfig lfs.url http://127.0.0.1:9/x; printf second > a.bin; {COMMIT}")
    shown = large.inspect("git_push", branch="fix")

    assert (shown.intent.hosts, shown.bound["lfs_url"]) == (("127.0.0.1",), "http://127.0.0.1:9/x")


def test_a_partial_and_sparse_clone_works_or_names_the_cause(sandboxed, origin, tmp_path):
    commit(sandboxed.root, {"far/a": "far", "near/b": "near"})
    git(sandboxed.root, "push", "-q", "origin", "main:old")
    commit(sandboxed.root, {"sums.py": "newer"})
    clone_again(sandboxed, origin, "--filter=blob:none", "--sparse")
    git(sandboxed.root, "sparse-checkout", "add", "near")
    git(tmp_path, "clone", "-q", origin, "other")
    commit(tmp_path / "other", {"near/c": "theirs"})
    git(tmp_path / "other", "push", "-q", "origin", "main", ":old")
    use_worktrees(sandboxed)

    assert run(sandboxed, f"ls -d */; echo more >> near/b; {COMMIT}") == "near/\n"
    sandboxed.result("git_push", branch="fix")
    assert git(origin, "diff", "--name-only", "fix~", "fix") == "near/b"
    assert "partial clone" in sandboxed.result("shell", command="git show HEAD:far/a")["stderr"]

    sandboxed.configure("", workspace='worktree = true\nbase = "origin/old"')
    with pytest.raises(Exception, match="is a partial clone"):
        sandboxed.begin()
    sandboxed.configure("", workspace="worktree = true\nfetch = true")
    sandboxed.begin()
    assert run(sandboxed, "ls -d */; cat near/c") == "near/\ntheirs"


def test_a_clone_that_borrows_its_objects_works_as_a_worktree(sandboxed, origin):
    clone_again(sandboxed, origin, "--reference", origin)
    assert "Set `worktree = true`" in sandboxed.result("shell", command="git log")["stderr"]
    use_worktrees(sandboxed)

    assert run(sandboxed, f"touch new; {COMMIT}; git log --format=%s") == "Change\nStart\n"
    sandboxed.result("git_push", branch="fix")


@pytest.mark.parametrize("base", ["HEAD", "main", "origin/main"])
def test_with_fetch_a_session_starts_from_the_remotes_newest_commit(bench, origin, tmp_path, base):
    git(tmp_path, "clone", "-q", origin, "other")
    commit(tmp_path / "other", {"theirs": "newest"})
    git(tmp_path / "other", "push", "-q")
    before = branches(bench.root)
    bench.configure("", workspace=f'worktree = true\nfetch = true\nbase = "{base}"')
    bench.begin()

    assert bench.context.workspace.base == git(origin, "rev-parse", "main")
    assert run(bench, f"cat theirs; touch mine; {COMMIT}") == "newest"
    assert bench.inspect("git_push").carries == ("mine",)
    assert branches(bench.root) == before

    shutil.rmtree(origin)
    with pytest.raises(Exception, match="git fetch failed"):
        bench.begin()


def test_nothing_waits_for_an_editor(sandboxed):
    script = f"""git checkout -qb side; echo a > f; {COMMIT}; git checkout -q main; echo b > f; {COMMIT}
        git rebase side; echo c > f; git add f
        git rebase --continue && git rebase -i HEAD~ && git commit --amend && git revert -e HEAD"""

    run(sandboxed, script)
    assert (sandboxed.root / "f").read_text() == "a\n"


def test_the_systems_jdk_runs(sandboxed):
    if not os.access("/usr/bin/javac", os.X_OK):
        missing("no JDK is installed")
    sandboxed.write("Hi.java", 'class Hi { public static void main(String[] a) { System.out.print("hi"); } }')

    assert run(sandboxed, "javac Hi.java && java Hi") == "hi"


@pytest.mark.parametrize("zone", ["Asia/Kolkata", None])
def test_commands_get_the_time_zone_that_the_server_was_started_with(zone):
    script = (
        "import django; django.setup(); from sessions_app.tools.sandbox import processes;"
        "print(processes.bare_environment().get('TZ'))"
    )
    env = {name: value for name, value in os.environ.items() if name != "TZ"} | ({"TZ": zone} if zone else {})
    env["DJANGO_SETTINGS_MODULE"] = "correx_site.settings"

    assert subprocess.check_output([sys.executable, "-c", script], env=env, text=True) == f"{zone}\n"
