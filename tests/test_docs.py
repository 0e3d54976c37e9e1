"""The manual as a whole. The examples of each page are run by the tests of its subject."""

import re
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

from sessions_app.inference import registry
from tests.support.server import CHECKOUT, child_environment

README = CHECKOUT / "README.md"
PAGES = sorted((CHECKOUT / "docs").glob("*.md"))


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    targets = (child.attrs.get("href") or child.attrs.get("src") for child in inline)
    return [target for target in targets if target and "://" not in target]


def anchors(page):
    found = tokens(page)
    titles = (found[index + 1].content for index, token in enumerate(found) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def examples(page, language):
    return [token.content for token in tokens(page) if token.type == "fence" and token.info == language]


@pytest.mark.parametrize("page", [README, *PAGES], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    def leads_somewhere(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if not leads_somewhere(link)] == []


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in PAGES} <= set(links(README))


def test_the_architecture_names_every_room_and_only_files_that_exist():
    page = CHECKOUT / "docs/architecture.md"
    [tree] = examples(page, "text")
    sources = [
        path for package in re.findall(r"^(\w+)/", tree, re.M) for path in (CHECKOUT / package).rglob("*.py")
    ]
    parts = (path.relative_to(CHECKOUT).parts for path in sources)
    rooms = {each[1] for each in parts if len(each) > 2} - {
        "admin",
        "management",
        "migrations",
        "templatetags",
    }
    named = re.findall(r"`([\w/]+\.py)`", page.read_text())

    assert [room for room in rooms if f" {room}/" not in tree] == []
    assert [name for name in named if not any(path.match(name) for path in sources)] == []


def test_the_readmes_provider_loads(home):
    [provider] = examples(README, "toml")
    home.write("config.toml", provider)
    assert registry.names() == ("local",)


def test_the_event_and_the_tool_for_contributors_work(home):
    trial = """
from events_app import store
from events_app.common import actors
from uuid import uuid4
[event] = store.append(uuid4(), [WorkspaceArchived(archive="a.tar")], actor=actors.SYSTEM, after=0)
print(store.load_event(event.id).payload.archive)
print(CountWords().perform(Text(text="three short words"), None, None).output)
"""
    shown = examples(CHECKOUT / "docs/contributing.md", "python")
    # In a process of its own, because a payload registers itself.
    ran = subprocess.run(
        [sys.executable, "-c", "\n".join(["import django; django.setup()", *shown, trial])],
        env=child_environment(home, {"DJANGO_SETTINGS_MODULE": "correx_site.settings"}),
        capture_output=True,
        text=True,
    )
    assert ran.stdout.splitlines() == ["a.tar", "{'words': 3}"], ran.stderr
