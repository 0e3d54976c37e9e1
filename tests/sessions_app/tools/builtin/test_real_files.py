"""Files as people really save them, and patterns as they really write them."""

import json
import unicodedata

import pytest

from sessions_app.tools.builtin import search
from sessions_app.tools.sandbox.processes import Deadline

FILES = ("top.js", "src/app.js", "src/app.css", "src/deep/more.js", "lib/src/other.js")


@pytest.mark.parametrize(
    ("glob", "path", "chosen"),
    [
        ("*.{js,css}", ".", FILES),
        ("src/**/*.js", ".", ("src/app.js", "src/deep/more.js")),
        ("./src/*.js", ".", ("src/app.js",)),
        ("**/src/*.js", ".", ("src/app.js", "lib/src/other.js")),
        ("deep/*.js", "src", ("src/deep/more.js",)),
        ("src/*.css", "src", ("src/app.css",)),
        ("!*.js", ".", ("src/app.css",)),
    ],
)
def test_a_glob_has_its_usual_meaning(bench, glob, path, chosen):
    for name in FILES:
        bench.write(name, "needle")
    found = bench.result("search", pattern="needle", glob=glob, path=path)

    assert {match["path"] for match in found["matches"]} == set(chosen)


def test_a_search_says_what_it_did_not_look_at(bench):
    bench.write("a.txt", "needle".encode("utf-16"))
    bench.write("b.txt", b"needle\0")

    assert "chose no file" in bench.result("search", pattern="needle", glob="*.md")["note"]
    note = bench.result("search", pattern="needle")["note"]
    assert "UTF-16: a.txt" in note
    assert "binary: b.txt" in note
    assert "alternatives" in bench.failure("search", pattern="needle", glob="{1..9999}")


def test_a_search_that_runs_out_of_time_gives_what_it_found(bench):
    for name in "abc":
        bench.write(name, "needle")
    # The deadline asks this before each file, and the executor once before the call.
    asked = []

    def run_out():
        asked.append(None)
        if len(asked) == 3:
            Deadline(-search.SECONDS).check("The search")
        return False

    bench.within(is_cancelled=run_out)
    found = bench.result("search", pattern="needle")

    assert ([match["path"] for match in found["matches"]], found["truncated"]) == (["a"], True)


def test_matches_can_be_paged(bench):
    bench.write("a", "needle\n" * 450)
    lines, offset = [], 1
    while offset:
        page = bench.result("search", pattern="needle", offset=offset)
        lines, offset = lines + [match["line"] for match in page["matches"]], page.get("next_offset")

    assert lines == list(range(1, 451))


def test_a_long_line_can_be_paged(bench):
    text = f"first\n{json.dumps(list(range(14_000)))}\nlast"
    bench.write("a.json", text)
    pages = [bench.result("read_file", path="a.json")]
    while "next_offset" in (last := pages[-1]):
        place = {"offset": last["next_offset"], "column": last.get("next_column", 1)}
        pages.append(bench.result("read_file", path="a.json", **place))

    assert "".join(page["content"] for page in pages) == text
    assert max(len(page["content"]) for page in pages) == 30_000


@pytest.mark.parametrize(
    ("old", "new", "saved"),
    [
        ("a\nb", "A\nB", b"A\r\nB\r\nc\nd\r\ne"),
        ("b\nc\nd", "B\nc\nd", b"a\r\nB\r\nc\nd\r\ne"),
        ("\nb\n", "\n", b"a\r\nc\nd\r\ne"),
        ("e", "e\nf", b"a\r\nb\r\nc\nd\r\ne\r\nf"),
        ("b\r\nc\n", "b\r\nc\r\n", b"a\r\nb\r\nc\r\nd\r\ne"),
    ],
)
def test_an_edit_matches_across_mixed_line_ends_and_keeps_them(bench, old, new, saved):
    file = bench.write("a.txt", b"a\r\nb\r\nc\nd\r\ne")
    bench.result("edit_file", path="a.txt", old=old, new=new)

    assert file.read_bytes() == saved


@pytest.mark.parametrize(("stored", "asked"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_a_name_is_found_in_either_spelling_and_gets_no_twin(bench, stored, asked):
    file = bench.write(unicodedata.normalize(stored, "café/menü.md"), "old")
    path = unicodedata.normalize(asked, "café/menü.md")

    assert bench.result("read_file", path=path)["content"] == "old"
    assert bench.result("search", pattern="old", glob=path)["matches"]
    bench.result("write_file", path=path, content="new")
    assert (list(bench.root.rglob("*")), file.read_text()) == ([file.parent, file], "new")

    bench.home.write("policy.toml", f'[[rules]]\naction = "deny"\npath = "{path}"')
    assert not bench.result("search", pattern="new")["matches"]
