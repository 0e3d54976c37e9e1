import hashlib
import os
import random
import shutil
import subprocess

import pytest

from events_app.payloads.tools import ToolCompleted, ToolFailed
from sessions_app.tools import registry
from sessions_app.tools.files import diffs, disk


def sha(content):
    return hashlib.sha256(content).hexdigest()


def test_a_write_shows_a_diff_and_its_receipt_has_both_hashes(bench):
    path = bench.write("a.txt", "one\ntwo\n")
    call = bench.inspect("write_file", path="./a.txt", content="one\n2\n")

    assert call.preview == "--- a/a.txt\n+++ b/a.txt\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n"
    assert (call.intent.writes, call.lines_removed) == (("a.txt",), 1)
    assert path.read_text() == "one\ntwo\n"

    [change] = bench.execute(call)[-1].receipt.changed
    assert (change.before, change.after) == (sha(b"one\ntwo\n"), sha(b"one\n2\n"))
    assert os.listdir(bench.root) == ["a.txt"]  # noqa: PTH208


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [("write_file", {"content": "é\nnew\n"}), ("edit_file", {"old": "é\nold", "new": "é\nnew"})],
)
def test_a_changed_file_keeps_its_mode_line_ends_and_bom(bench, tool, arguments):
    path = bench.write("run.sh", "\ufeffé\r\nold\r\n")
    path.chmod(0o750)
    assert bench.result("read_file", path="run.sh")["content"] == "é\nold\n"

    bench.result(tool, path="run.sh", **arguments)

    assert path.read_bytes() == "\ufeffé\r\nnew\r\n".encode()
    assert path.stat().st_mode & 0o777 == 0o750


def test_an_edit_leaves_mixed_line_ends_alone(bench):
    path = bench.write("a", "a\r\nb\nc\r\n")
    bench.result("edit_file", path="a", old="b", new="B")
    assert path.read_bytes() == b"a\r\nB\nc\r\n"


@pytest.mark.parametrize(
    ("tool", "arguments", "touched"),
    [
        ("write_file", {"content": "new"}, "a"),
        ("edit_file", {"old": "old", "new": "new"}, "a"),
        ("copy_file", {"source": "b"}, "a"),
        ("copy_file", {"source": "b"}, "b"),
    ],
)
def test_a_call_is_refused_if_a_file_changed_since_it_was_shown(bench, tool, arguments, touched):
    bench.write("a", "old")
    bench.write("b", "source")
    call = bench.inspect(tool, path="a", **arguments)
    bench.write(touched, "old, and more")

    assert bench.inspect(tool, path="a", **arguments).bound != call.bound
    assert "changed after this call was checked" in bench.execute(call)[-1].message
    assert (bench.root / "a").read_text().startswith("old")


def test_repeating_a_write_changes_nothing_and_an_edit_is_not_declared_repeatable(bench):
    call = bench.inspect("write_file", path="new/a", content="x")
    first, second = bench.execute(call)[-1], bench.execute(call)[-1]

    assert call.idempotent
    assert isinstance(second, ToolCompleted)
    assert (len(first.receipt.changed), len(second.receipt.changed)) == (1, 0)
    assert not bench.inspect("edit_file", path="new/a", old="x", new="xx").idempotent
    assert not bench.inspect("shell", command="true").idempotent


@pytest.mark.parametrize("path", ["../outside/a", "link/a", "file-link", "sub/../../outside/a", "ABSOLUTE"])
def test_no_path_leaves_the_workspace(bench, tmp_path, path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/a").write_text("private")
    (bench.root / "link").symlink_to(tmp_path / "outside")
    (bench.root / "file-link").symlink_to(tmp_path / "outside/a")
    bench.write("inside", "x")
    path = path.replace("ABSOLUTE", str(tmp_path / "outside/a"))

    for tool, arguments in [
        ("read_file", {"path": path}),
        ("list_dir", {"path": path}),
        ("write_file", {"path": path, "content": ""}),
        ("edit_file", {"path": path, "old": "private", "new": ""}),
        ("copy_file", {"source": path, "path": "copy"}),
        ("copy_file", {"source": "inside", "path": path}),
    ]:
        assert "outside the workspace" in bench.failure(tool, **arguments)


def test_a_link_is_judged_by_its_target_and_cannot_be_turned_afterwards(bench):
    bench.write("docs/a", "x")
    bench.write("deploy/a", "x")
    (bench.root / "link").symlink_to("docs")
    call = bench.inspect("write_file", path="link/a", content="y")
    assert call.intent.writes == ("docs/a",)

    (bench.root / "link").unlink()
    (bench.root / "link").symlink_to("deploy")

    assert isinstance(bench.execute(call)[-1], ToolFailed)
    assert (bench.root / "deploy/a").read_text() == "x"


def test_paging_gives_the_whole_of_a_long_file(bench):
    text = "".join(f"line {number} {'x' * 40}\n" for number in range(3000))
    bench.write("long", text)
    pages = [bench.result("read_file", path="long")]
    while "next_offset" in pages[-1]:
        pages.append(bench.result("read_file", path="long", offset=pages[-1]["next_offset"]))

    assert "".join(page["content"] for page in pages) == text
    assert max(len(page["content"]) for page in pages) <= 30_000


def test_a_long_folder_is_listed_in_pages(bench):
    for number in range(501):
        bench.write(f"{number:03}", "")
    (bench.root / "sub").mkdir()

    assert bench.result("list_dir")["next_offset"] == 501
    assert bench.result("list_dir", offset=501) == {"path": ".", "entries": ["500", "sub/"]}


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("read_file", {"path": "binary"}, "binary or UTF-16"),
        ("read_file", {"path": "huge"}, "too large"),
        ("read_file", {"path": "pipe"}, "not a regular file"),
        ("read_file", {"path": "."}, "is a folder"),
        ("read_file", {"path": "loop"}, "symbolic links"),
        ("read_file", {"path": "nothing"}, "does not exist"),
        ("read_file", {"path": "x" * 300}, "too long"),
        ("read_file", {"path": "a\0b"}, "NUL"),
        ("read_file", {"path": "twice", "offset": 9}, "only 1 lines"),
        ("read_file", {"file": "twice"}, "read_file takes: path, offset, limit"),
        ("list_dir", {"path": "twice"}, "Not a directory"),
        ("write_file", {"path": "twice/a", "content": ""}, "Not a directory"),
        ("write_file", {"path": ".git/hooks/pre-commit", "content": ""}, "belongs to git"),
        ("write_file", {"path": "a", "content": "x" * (5 * 2**20 + 1)}, "at most 5242880"),
        ("edit_file", {"path": "twice", "old": "a", "new": "b"}, "occurs 2 times"),
        ("edit_file", {"path": "twice", "old": "z", "new": "b"}, "was not found"),
        ("edit_file", {"path": "latin", "old": "caf", "new": "b"}, "not UTF-8"),
        ("edit_file", {"path": "nothing", "old": "a", "new": "b"}, "Use write_file"),
        ("shell", {"command": "ls", "argv": ["ls"]}, "either `command` or `argv`"),
        ("shell", {"command": "a\0"}, "NUL"),
        ("reed_file", {}, "unknown_tool: There is no tool 'reed_file' (did you mean 'read_file'?)"),
    ],
)
def test_a_bad_call_is_told_what_is_wrong(bench, tool, arguments, expected):
    bench.write("binary", b"\x89PNG\0")
    bench.write("twice", "a a")
    bench.write("latin", b"caf\xe9")
    os.truncate(bench.write("huge", ""), disk.LARGEST_FILE + 1)
    os.mkfifo(bench.root / "pipe")
    (bench.root / "loop").symlink_to("loop")

    assert expected in bench.failure(tool, **arguments)


def test_only_a_copy_claims_that_its_content_comes_from_a_source(bench):
    bench.write("logo", b"\0\xff").chmod(0o700)
    call = bench.inspect("copy_file", source="logo", path="b")
    bench.execute(call)

    assert (bench.root / "b").read_bytes() == b"\0\xff"
    assert (bench.root / "b").stat().st_mode & 0o777 == 0o700
    assert call.intent.reads == ("logo",)
    claiming = [
        name for name, tool in registry.BUILT_IN.items() if "content_from_source" in tool.capabilities
    ]
    assert claiming == ["copy_file"]


def test_a_nul_does_not_hide_written_text_from_the_approver(bench):
    assert "+rm -r data" in bench.inspect("write_file", path="a.sh", content="#\0\nrm -r data\n").preview


@pytest.mark.parametrize("size", [*range(0, 40, 3), 3000])
def test_git_applies_any_preview_to_give_the_new_text(tmp_path, size):
    chance = random.Random(size)
    old, new = (
        "\n".join(chance.choices(["a", "b", "", "-- c", "é\f"], k=size + extra)).encode() for extra in (3, 5)
    )
    old, new = (b"same\n" * 9 + text + b"same\n" * (size % 7) for text in (old, new))
    (tmp_path / "f").write_bytes(old)

    subprocess.run(
        ["git", "apply"], input=diffs.between("f", old, new).text.encode(), cwd=tmp_path, check=True
    )

    assert (tmp_path / "f").read_bytes() == new


def test_updating_tasks_gives_an_event_before_the_result(bench):
    updated, completed = bench.execute(
        bench.inspect("update_tasks", tasks=[{"title": "Fix", "status": "done"}])
    )
    assert (updated.tasks[0].title, completed.result) == ("Fix", {"tasks": 1, "done": 1})


def test_a_workspace_that_is_gone_is_reported_as_such(bench):
    call = bench.inspect("write_file", path="a", content="")
    shutil.rmtree(bench.root)

    assert bench.execute(call)[-1].reason == "workspace_unavailable"
    assert bench.failure("shell", command="true").startswith("workspace_unavailable")
    assert not bench.root.exists()
