"""Receipts with no sandbox, where what was seen of a workspace is remembered from one command to the next."""

import hashlib
import os
import subprocess
import sys
import time

from events_app.payloads.tools import ChangedPath
from sessions_app.tools.files import changes
from sessions_app.tools.files.folder_watch import FolderWatch
from tests.support.services import missing, wait_until


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def test_a_workspace_of_many_files_has_a_receipt_of_only_the_commands_own_changes(bench):
    def changed_by(command):
        receipt = bench.outcome("shell", command=command).receipt
        assert receipt.changes_complete
        return list(receipt.changed)

    bench.configure('[tools]\nsandbox = "off"')
    for name in ("a/same-size", "b/by-a-person", "c/hidden", "d/deep/gone", "e/shown"):
        bench.write(name, "old")
    bench.write("c/.gitignore", "")
    bench.write("e/.gitignore", "shown\n")
    filler = bench.write("many/0", "")
    for number in range(1, 21_000):
        os.link(filler, filler.with_name(str(number)))
    wait_until(lambda: time.time_ns() - filler.stat().st_ctime_ns > changes.UNSETTLED_NANOSECONDS)
    assert changed_by("true") == []

    bench.write("b/by-a-person", "theirs")
    bench.write("e/.gitignore", "")
    script = """
        cp -p a/same-size ../times; printf new > a/same-size; touch -r ../times a/same-size
        printf mine > b/by-a-person; printf hidden > c/.gitignore; rm -r d; printf new > e/shown
    """

    assert changed_by(script) == [
        ChangedPath(path="a/same-size", before=sha256("old"), after=sha256("new")),
        ChangedPath(path="b/by-a-person", before=sha256("theirs"), after=sha256("mine")),
        ChangedPath(path="c/.gitignore", before=sha256(""), after=sha256("hidden")),
        ChangedPath(path="d/deep/gone", before=sha256("old"), after=None),
        ChangedPath(path="e/shown", before=sha256("old"), after=sha256("new")),
    ]


def test_files_that_are_too_many_bytes_to_read_do_not_cost_the_receipt(bench):
    bench.configure('[tools]\nsandbox = "off"')
    for number in range(3 * changes.MOST_BYTES // 2**24):
        os.truncate(bench.write(f"data/{number}", ""), 2**24)

    bench.write("data/more/.keep", "")

    receipt = bench.outcome("shell", command="printf new > data/more/note").receipt

    assert ([each.path for each in receipt.changed], receipt.changes_complete) == (["data/more/note"], True)


def test_only_the_folders_in_which_something_happened_are_looked_at(tmp_path):
    def changed_by(script):
        snapshot = changes.Snapshot(tmp_path)
        subprocess.run(script, shell=True, cwd=tmp_path, check=True)
        return [change.path for change in snapshot.changes().paths]

    def opened_by(script):
        opened = []

        def note(frame, event, function):
            if event == "c_call" and function in (os.lstat, os.open):
                opened.append(function)

        sys.setprofile(note)
        try:
            changed_by(script)
        finally:
            sys.setprofile(None)
        return len(opened)

    for name in (
        "a/x/f",
        "b/x/f",
        "c/f",
        "d/f",
        "e/f",
        "e/x/hidden",
        *(f"many/{n // 9}/{n}" for n in range(1200)),
    ):
        (file := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(name)
    wait_until(lambda: time.time_ns() - file.stat().st_ctime_ns > changes.UNSETTLED_NANOSECONDS)
    if FolderWatch.start(tmp_path) is None:
        missing("The system does not report changes in the temporary folder.")
    assert changed_by("true") == []
    assert opened_by("echo new > c/f") < 50

    mapped = f"{sys.executable} -Sc \"import mmap; f = open('d/f', 'r+b'); mmap.mmap(f.fileno(), 0)[0] = 0\""
    assert changed_by(mapped) == ["d/f"]
    assert changed_by("mv a t; mv b a; mv t b") == ["a/x/f", "b/x/f"]
    assert changed_by("ln e/f c/g; echo more >> c/g") == ["c/g", "e/f"]
    assert changed_by("echo hidden > .gitignore") == [".gitignore"]
    assert changed_by("echo new > e/x/hidden") == []
    # More events than the kernel queues.
    assert changed_by("for i in $(seq 5000); do echo > c/t; echo > d/t; done; echo > many/0/0") == [
        *("c/t", "d/t", "many/0/0")
    ]
