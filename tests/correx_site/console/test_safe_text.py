import difflib
import re
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from correx_site.templatetags.safe_text import diff_lines, listing, prose, sentence, visible
from events_app.common.visible_text import reveal

MARKUP = [
    "<script>",
    "</div>",
    '"',
    "'",
    "&",
    "&lt;",
    "`",
    "*",
    "\n",
    "[a](b)",
    "![a](b)",
    "<http://a>",
    "|",
    "-",
]
hostile = st.lists(st.sampled_from(MARKUP) | st.characters(), max_size=30).map("".join)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)
        self.close()

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    "hidden", "\0\x1b\r\x7f\x85\xa0\xad\u200b\u200f\u202e\u2028\u2066\u3164\ufeff\ufe0f\U000e0041"
)
def test_a_character_that_cannot_be_seen_is_named(hidden):
    assert reveal(f"a{hidden}b") == f"a⟨U+{ord(hidden):04X}⟩b"


def test_ordinary_text_in_any_script_is_left_alone():
    text = "naïve\tcafe\u0301 日本語 שלום ⚠\ufe0f 🙂\n"
    assert reveal(text) == text


def test_data_cannot_hide_in_a_run_of_variation_selectors():
    assert reveal("⚠\ufe0f\ufe0f\ufe01") == "⚠\ufe0f⟨U+FE0F⟩⟨U+FE01⟩"


@seeded
@given(hostile)
def test_any_text_comes_out_whole_and_as_text(text):
    shown = Parsed(visible(text))
    assert (shown.text, shown.tags - {"mark"}) == (reveal(text), set())
    for form in ("command", "diff"):
        lines = Parsed(listing(text, form))
        assert (lines.text, lines.tags - {"mark"}) == (reveal(text).replace("\n", ""), {"div", "span"})
    assert Parsed(sentence(text)).tags <= {"mark", "code"}


@seeded
@given(hostile)
def test_a_models_markdown_can_neither_link_nor_load_nor_style(text):
    shown = Parsed(prose(f"{text}\n\n|a|\n|:-:|\n|b|\n\n&#x202e;"))
    assert not shown.tags & {"a", "img", "script", "div", "h1"}
    assert shown.attributes <= {"class", "start"}
    assert reveal(shown.text) == shown.text


@seeded
@given(*[st.lists(st.sampled_from(["a", "-- b", "++ c", "@@ -1 +1 @@", "", " d"]), max_size=14)] * 2)
def test_each_line_of_a_diff_is_coloured_and_numbered_as_what_it_is(old, new):
    diff = "".join(f"{line}\n" for line in difflib.unified_diff(old, new, "a", "b", lineterm="", n=1))
    lines = list(diff_lines(diff))
    for kind, number, text in lines:
        if kind in ("added", "kept", "removed"):
            assert (old if kind == "removed" else new)[number - 1] == text[1:]
    assert [line.text for line in lines if line.kind == "note"] == (["--- a", "+++ b"] if diff else [""])
    assert all(re.match("@@ ", line.text) for line in lines if line.kind == "hunk")
