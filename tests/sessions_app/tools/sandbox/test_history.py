"""A file that may not be read cannot be read out of git's history either."""

import pytest

from tests.sessions_app.tools.sandbox.test_views import NO_READING, git, guard
from tests.sessions_app.tools.sandbox.test_views import viewed as viewed

EVERY_WAY = (
    "git show HEAD:.env; git cat-file -p HEAD~:keys/old.pem; git log -p --text --reflog; "
    "git grep -a secret HEAD; git archive HEAD | tar xO; git cat-file --batch-all-objects --batch; true"
)


def commit(bench, message, files):
    for name, content in files.items():
        bench.write(name, content)
    git(bench.root, "add", "-A")
    git(bench.root, "commit", "-qm", message)


def make_history(bench, *options):
    """Secrets that are packed, loose, long deleted, amended away and only staged."""
    git(bench.root, "init", "-q", *options)
    commit(bench, "First", {".env": "secret 1", "keys/old.pem": "secret 2", "code": "old", "b.pem": "sample"})
    git(bench.root, "gc", "-q")
    (bench.root / "keys/old.pem").unlink()
    commit(bench, "Dropped", {".env": "secret 3"})
    git(bench.root, "reset", "-q", "--soft", "HEAD~")
    commit(bench, "Second", {".env": "secret 4", "example": "sample"})
    bench.write("new.pem", "secret 5")
    git(bench.root, "add", "new.pem")
    guard(bench, [".env", "*.pem"], NO_READING)


def printed(bench, command):
    result = bench.result("shell", command=command)
    assert result["exit_code"] == 0, result
    return result["stdout"]


def assert_whole(root):
    git(root, "fsck", "--strict")
    assert git(root, "show", "HEAD:.env") == "secret 4"


def test_no_version_can_be_read_and_git_still_works(viewed):
    make_history(viewed)

    shown = printed(viewed, EVERY_WAY)
    assert ("secret" in shown, "The policy forbids reading" in shown) == (False, True)

    work = (
        "git show HEAD~:code HEAD:example && echo new > code && git commit -qm Third code && git log --stat"
    )
    assert printed(viewed, work).startswith("oldsample")
    assert git(viewed.root, "show", "--name-status", "--format=") == "M\tcode\n"
    assert not (viewed.root / ".git/objects/info/alternates").exists()
    assert_whole(viewed.root)


def test_repacking_loses_no_version(viewed):
    make_history(viewed)

    printed(viewed, "echo new > code && git commit -qm Third code && git gc -q --prune=now")
    assert "none of its changes were kept" in viewed.failure("shell", command="git repack -adq")

    assert_whole(viewed.root)
    assert git(viewed.root, "show", "HEAD:code") == "new\n"
    assert "secret" not in printed(viewed, EVERY_WAY)


def test_a_worktree_cannot_read_it_from_its_source(sandboxed):
    make_history(sandboxed)
    sandboxed.configure("", workspace="worktree = true")
    sandboxed.begin()

    assert "secret" not in printed(sandboxed, EVERY_WAY)
    printed(sandboxed, "git show HEAD~:code && echo new > code && git commit -qam Third")
    assert_whole(sandboxed.context.root)


@pytest.mark.parametrize("kind", ["sha1", "sha256"])
def test_nor_can_it_be_read_in_a_repository_further_in(sandboxed, kind):
    inner = sandboxed.write("lib/conf/db", "secret").parents[1]
    for words in (["init", "-q", f"--object-format={kind}"], ["add", "."], ["commit", "-qm", "First"]):
        git(inner, *words)
    git(inner, "rm", "-rq", "conf")
    guard(sandboxed, "lib/conf/**", NO_READING)

    assert "forbids" in printed(sandboxed, "git -C lib cat-file -p HEAD:conf/db")


def test_a_push_does_not_show_it(sandboxed, tmp_path):
    make_history(sandboxed)
    git(tmp_path, "init", "-q", "--bare", "remote.git")
    git(sandboxed.root, "remote", "add", "origin", str(tmp_path / "remote.git"))

    preview = sandboxed.inspect("git_push").preview
    assert ("secret" in preview, ".env" in preview, "+old" in preview) == (False, True, True)


def test_a_damaged_repository_further_in_shows_no_objects_and_stops_no_command(sandboxed):
    sandboxed.write(f"old/.git/objects/ab/{'c' * 38}", "secret")
    guard(sandboxed, ".env", NO_READING)

    assert printed(sandboxed, "grep -r secret old; true") == ""


def test_the_content_that_git_lfs_keeps_for_it_is_absent_too(sandboxed):
    key = "ab" * 32
    git(sandboxed.root, "init", "-q")
    commit(
        sandboxed,
        "First",
        {"a.pem": f"version https://git-lfs.github.com/spec/v1\noid sha256:{key}\nsize 6\n"},
    )
    kept = sandboxed.write(f".git/lfs/objects/ab/ab/{key}", "secret")
    guard(sandboxed, "*.pem", NO_READING)

    assert printed(sandboxed, "grep -r secret .git/lfs; rm -r .git/lfs/objects") == ""
    assert kept.exists()
