"""Receipts with no sandbox, where what was seen of a workspace is remembered from one command to the next."""

import hashlib
import os
import time

from events_app.payloads.tools import ChangedPath
from sessions_app.tools.files import changes
from tests.support.services import wait_until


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
