import subprocess
from importlib.util import find_spec

import pytest

from sessions_app.tools.builtin import file_outline
from sessions_app.tools.files import walk
from tests.support.services import missing


def found(bench, **arguments):
    return [f"{m['path']}:{m['line']}:{m['text']}" for m in bench.result("search", **arguments)["matches"]]


def test_a_search_gives_each_matching_line_once_with_its_number(bench):
    bench.write("a.py", "\ufeffé one one\r\n\r\ntwo\r\nÉ one")
    bench.write("sub/b.txt", "one\n")
    bench.write("binary", b"one\0")
    (bench.root / "link").symlink_to(bench.home.config_dir)

    assert found(bench, pattern="one$|site") == ["a.py:1:é one one", "a.py:4:É one", "sub/b.txt:1:one"]
    assert found(bench, pattern="^é", ignore_case=True, glob="**/*.py") == [
        "a.py:1:é one one",
        "a.py:4:É one",
    ]
    assert found(bench, pattern="^$", path="a.py") == ["a.py:2:"]
    assert found(bench, pattern="x*", path="sub") == ["sub/b.txt:1:one"]
    assert found(bench, pattern=r"two\s+É") == []


def test_a_search_is_bounded_whatever_the_pattern(bench):
    bench.write("many", "a\n" * 500)
    bench.write("line", "a" * 100_000 + "!")

    assert bench.result("search", pattern="a", path="many")["truncated"]
    assert found(bench, pattern="^(a+)+$", path="line") == []
    assert len(bench.result("search", pattern="!")["matches"][0]["text"]) <= 300
    assert "Escape special characters" in bench.failure("search", pattern="add(")
    assert "does not exist" in bench.failure("search", pattern="a", path="nothing")


def test_neither_search_nor_the_map_shows_a_file_that_the_policy_keeps_from_reading(bench):
    bench.write("private/notes.md", "The password")
    bench.home.write("policy.toml", '[[rules]]\npath = "private/**"\naction = "deny"')

    assert found(bench, pattern="password") == []
    assert bench.result("repo_map")["map"] == "private/notes.md\n"


def test_the_files_walked_are_those_that_git_would_list(bench):
    subprocess.run(["git", "init", "-q", bench.root], check=True)
    bench.write(
        ".gitignore", "\ufeff*.log  \r\n!keep.log\r\n/top\r\nbuild/\r\n!build/a\r\n# é\r\ndocs/*\r\n!docs/in"
    )
    bench.write("sub/.gitignore", "!own.log\n/local\n")
    bench.write(".git/info/exclude", "excluded\n")
    names = (
        "a.log keep.log top build/a local excluded docs/out docs/in/a sub/top sub/own.log sub/local sub/b.log"
    )
    for name in names.split():
        bench.write(name, "")
    listing = ["git", "-c", "core.excludesFile=", "ls-files", "--others", "--exclude-standard"]
    listed = subprocess.check_output(listing, cwd=bench.root, text=True).split()

    assert sorted(walk.files(bench.root)) == listed
    assert sorted(walk.files(bench.root, "sub")) == [name for name in listed if name.startswith("sub/")]


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        (
            "a.py",
            '#!/bin/python\n# Copyright X\n"""\nBills.\n"""\ndef pay(): ...\ndef _own(): ...',
            "Bills. Defines pay",
        ),
        ("a.ts", "/**\n * Carts. */\nexport default class Cart {}", "Carts. Defines Cart"),
        ("a.go", "// Package a sums.\nfunc (s *Sum) Add() {}", "Package a sums. Defines Add"),
        ("README.md", "# Shop\n\nSells things.\n\nMore.", "Shop. Sells things"),
        ("a.json", '{"a": 1}', ""),
    ],
)
def test_a_descriptor_gives_a_files_purpose(path, text, expected):
    assert file_outline.describe(path, text) == expected


def test_a_descriptor_and_the_map_are_bounded(bench):
    text = f"# {'word ' * 500}\n" + "".join(f"def name_{number}(): ...\n" for number in range(500))
    for number in range(60):
        bench.write(f"{number}.py", text)
    result = bench.result("repo_map")

    assert len(file_outline.describe("a.py", text)) == file_outline.LONGEST
    assert len(result["map"]) <= 8000
    assert result["shown"] < result["files"] == 60


@pytest.fixture
def shop(bench):
    bench.write("a.py", '"""Draws charts and graphs."""')
    bench.write("b.py", '"""Charges credit cards and issues invoices."""\ndef refundOrder(): ...')
    bench.write("c.py", '"""Checks passwords and issues session cookies."""')
    return bench


def best(bench, task):
    bench.within(task=task)
    result = bench.result("repo_map")
    return result["ranking"], result["map"].partition(":")[0]


def test_the_map_is_ranked_by_the_tasks_words_by_default(shop):
    assert best(shop, "Refunding an order fails") == ("lexical", "b.py")
    assert best(shop, "users cannot log in") == ("lexical", "a.py")


def test_the_real_embedding_model_finds_a_file_that_shares_no_word_with_the_task(shop):
    if not find_spec("fastembed"):
        missing("the embeddings extra is not installed")
    shop.configure('[tools]\nranking = "semantic"')
    if note := shop.result("repo_map", task="anything").get("note"):
        missing(note)

    assert best(shop, "users cannot log in") == ("semantic", "c.py")
    assert best(shop, "payment is taken twice") == ("semantic", "b.py")
