"""The manual as a whole. The examples of each page are run by the tests of its subject."""

import re
import shlex
import subprocess
import sys
import tomllib
from functools import cache
from itertools import pairwise

from django.core.management import get_commands, load_command_class

from approvals_app.policy import loader
from events_app.common.config import sections
from tests.support import manual
from tests.support.server import CHECKOUT, child_environment

README = CHECKOUT / "README.md"
MOST_WORDS = 24_000


def links(page):
    inline = (child for token in manual.tokens(page.read_text()) for child in token.children or ())
    targets = (child.attrs.get("href") or child.attrs.get("src") for child in inline)
    return [target for target in targets if target and "://" not in target]


@cache
def anchors(page):
    pairs = pairwise(manual.tokens(page.read_text()))
    titles = (title.content for opening, title in pairs if opening.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def in_every_page(language):
    return [block for page in manual.HAND_WRITTEN for block in manual.blocks(page.read_text(), language)]


def test_every_link_leads_somewhere():
    def leads_somewhere(page, link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors(target))

    pages = [*README.parent.glob("*.md"), *manual.PAGES]
    found = [(page, link) for page in pages for link in links(page)]

    assert [f"{page.name}: {link}" for page, link in found if not leads_somewhere(page, link)] == []


def test_the_index_lists_every_page():
    index = manual.DOCS / "README.md"

    assert set(manual.PAGES) - {manual.DOCS / link for link in links(index)} == {index}


def test_the_hand_written_pages_keep_within_their_word_budget():
    assert sum(len(page.read_text().split()) for page in manual.HAND_WRITTEN) <= MOST_WORDS


def test_every_example_of_a_config_or_a_policy_loads():
    examples = [(text, tomllib.loads(text).keys()) for text in in_every_page("toml")]
    policies = [text for text, keys in examples if "rules" in keys]
    # Workflows and cases are run by the tests of their pages.
    configs = [text for text, keys in examples if not keys & {"rules", "stages", "triggers", "expect"}]

    assert {loader.parse(text).faults for text in policies} == {()}
    assert {bool(sections.parse_config(text, "config.toml")) for text in configs} == {True}


def test_every_command_in_an_example_takes_those_arguments():
    scripts = "".join(in_every_page("sh")).replace("--public-key KEY", f"--public-key {'0' * 64}")
    lines = re.findall(r"(?:^|\$\()correx (.*?)\)?(?: > .*)?$", scripts, re.M)

    assert len(lines) > 20
    for name, *arguments in (shlex.split(line, comments=True) for line in lines):
        load_command_class(get_commands()[name], name).create_parser("correx", name).parse_args(arguments)


def test_the_architecture_names_every_room_and_only_files_that_exist():
    page = CHECKOUT / "docs/architecture.md"
    [tree] = manual.examples("architecture", "text")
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


def test_the_event_and_the_tool_for_contributors_work(home):
    trial = """
from events_app import store
from events_app.common import actors
from uuid import uuid4
[event] = store.append(uuid4(), [WorkspaceArchived(archive="a.tar")], actor=actors.SYSTEM, after=0)
print(store.load_event(event.id).payload.archive)
print(CountWords().perform(Text(text="three short words"), None, None).output)
"""
    shown = manual.examples("contributing", "python")
    # In a process of its own, because a payload registers itself.
    ran = subprocess.run(
        [sys.executable, "-c", "\n".join(["import django; django.setup()", *shown, trial])],
        env=child_environment(home, {"DJANGO_SETTINGS_MODULE": "correx_site.settings"}),
        capture_output=True,
        text=True,
    )
    assert ran.stdout.splitlines() == ["a.tar", "{'words': 3}"], ran.stderr
