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
    """Secrets that are packed, loose, long deleted, amended away, only staged, and unstaged again."""
    git(bench.root, "init", "-q", *options)
    commit(bench, "First", {".env": "secret 1", "keys/old.pem": "secret 2", "code": "old", "b.pem": "sample"})
    git(bench.root, "gc", "-q")
    (bench.root / "keys/old.pem").unlink()
    commit(bench, "Dropped", {".env": "secret 3"})
    git(bench.root, "reset", "-q", "--soft", "HEAD~")
    commit(bench, "Second", {".env": "secret 4", "example": "sample"})
    bench.write("new.pem", "secret 5")
    git(bench.root, "add", "new.pem")
    unstage(bench, "lost.pem", "secret 6")
    guard(bench, [".env", "*.pem"], NO_READING)


def unstage(bench, name, content):
    bench.write(name, content)
    git(bench.root, "add", "-f", name)
    git(bench.root, "reset", "-q", name)
    return git(bench.root, "hash-object", name).strip()


def make_strays(bench, *, packed):
    """No commit has a secret, but git keeps two, and an ordinary file's content, that were once staged."""
    git(bench.root, "init", "-q")
    commit(bench, "First", {"code": "old", ".gitignore": ".env"})
    strays = [unstage(bench, *file) for file in ((".env", "secret 1"), (".env", "secret 2"), ("new", "mine"))]
    if packed:
        git(bench.root, "repack", "-adq", "--keep-unreachable")
    commit(bench, "Second", {"code": "newer", ".gitignore": ".env\nnew"})
    guard(bench, ".env", NO_READING)
    return strays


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


@pytest.mark.parametrize("packed", [False, True])
def test_what_was_staged_and_unstaged_is_absent_and_can_be_staged_again(viewed, packed):
    strays = make_strays(viewed, packed=packed)

    shown = printed(viewed, EVERY_WAY)
    assert ("secret" in shown, "newer" in shown, strays[0] in shown) == (False, True, False)

    printed(viewed, "git add -f new && git commit -qm Third && git gc -q --prune=now")
    assert printed(viewed, "git show HEAD:new") == "mine"
    git(viewed.root, "fsck", "--strict")
    assert git(viewed.root, "cat-file", "-p", strays[0]) == "secret 1"


@pytest.mark.parametrize("packed", [False, True])
def test_a_worktree_lacks_what_its_source_unstaged_and_keeps_its_own_copy(sandboxed, packed):
    source = sandboxed.root
    make_strays(sandboxed, packed=packed)
    sandboxed.configure("", workspace="worktree = true")
    sandboxed.begin()

    shown = printed(sandboxed, EVERY_WAY)
    assert ("secret" in shown, "newer" in shown) == (False, True)

    printed(sandboxed, "printf mine > new && git add -f new && git commit -qm Third")
    git(source, "gc", "-q", "--prune=now")
    assert printed(sandboxed, "git fsck --strict --no-dangling && git show HEAD:new") == "mine"


def test_what_only_a_tag_or_a_linked_worktree_names_stays(sandboxed):
    git(sandboxed.root, "init", "-q")
    commit(sandboxed, "First", {"code": "old"})
    git(sandboxed.root, "tag", "-am", "A key", "key", unstage(sandboxed, "public", "one "))
    for name, content in {"draft": "two ", ".env": "secret"}.items():
        git(sandboxed.root, "add", sandboxed.write(name, content))
    git(sandboxed.root, "tag", "snapshot", git(sandboxed.root, "write-tree").strip())
    git(sandboxed.root, "reset", "-q")
    guard(sandboxed, ".env", NO_READING)
    git(sandboxed.root, "worktree", "add", "-q", "beside")
    printed(sandboxed, "cd beside && printf three > code && git add code")

    shown = printed(sandboxed, "git show key^{} snapshot:draft && git -C beside show :code snapshot:.env")

    assert shown == "one two three[The policy forbids reading this file.]\n"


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


@pytest.mark.parametrize("packed", [False, True])
def test_the_trees_of_an_abandoned_commit_do_not_lead_to_what_was_unstaged(sandboxed, packed):
    git(sandboxed.root, "init", "-q")
    commit(sandboxed, "First", {"code": "old"})
    git(sandboxed.root, "add", sandboxed.write("app/conf/.env", "secret"))
    # A commit that a hook refuses leaves its trees behind in the same way.
    git(sandboxed.root, "write-tree")
    git(sandboxed.root, "reset", "-q")
    git(sandboxed.root, "add", sandboxed.write("lib/new", "mine"))
    git(sandboxed.root, "write-tree")
    if packed:
        git(sandboxed.root, "repack", "-adq", "--keep-unreachable")
    guard(sandboxed, ".env", NO_READING)

    trees = "git cat-file --batch-all-objects --batch-check | grep tree | cut -d' ' -f1"
    names = printed(sandboxed, f"git fsck --no-dangling && {trees} | xargs -n1 git ls-tree --name-only")

    assert set(names.split()) == {"code", "lib", "new"}


def test_what_git_keeps_of_a_conflict_is_there_for_the_next_command(sandboxed):
    git(sandboxed.root, "init", "-q")
    commit(sandboxed, "First", {"code": "old\n"})
    guard(sandboxed, ".env", NO_READING)
    printed(
        sandboxed,
        "echo stashed > code && git stash -q && echo patched > code && git diff > patch "
        "&& echo new > code && git commit -qam Second && ! git stash pop",
    )

    assert "+>>>>>>> Stashed" in printed(sandboxed, "git diff HEAD AUTO_MERGE")

    printed(sandboxed, "git reset -q --hard && ! git apply --3way patch && echo both > code && git add code")
    assert "patched" in printed(sandboxed, "git gc -q && git checkout -m code && cat code")
