"""Reads the manual, so that tests can run its examples as they are written."""

import re
from pathlib import Path

from markdown_it import MarkdownIt

DOCS = Path(__file__).parents[2] / "docs"
PAGES = sorted(DOCS.rglob("*.md"))
HAND_WRITTEN = [path for path in PAGES if path.parent.name != "generated"]


def page(name):
    """The text of a page such as `reference/policy`, or of a section such as `reference/policy#Totals`."""
    name, _, heading = name.partition("#")
    text = (DOCS / f"{name}.md").read_text()
    return re.search(rf"^## {heading}\n(.*?)(?=^## |\Z)", text, re.M | re.S)[1] if heading else text


def tokens(text):
    return MarkdownIt("commonmark").enable("table").parse(text)


def blocks(text, language):
    return [token.content for token in tokens(text) if token.type == "fence" and token.info == language]


def examples(name, language):
    return blocks(page(name), language)
