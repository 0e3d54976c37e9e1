"""Routes, pages, sockets and MCP read the record only through selectors, which take the principal."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGES = ("correx_site", "sessions_app", "approvals_app", "workflows_app", "events_app")

# A module is a reader if it lies in one of these rooms, or answers callers through one of these libraries.
ROOMS = {"api", "console", "streams", "mcp", "templatetags"}
WEB = re.compile(r"^from (django\.http|rest_framework|channels|events_app\.common\.web\.api)\b", re.M)
# The admin is for auditors, who see everything.
UNRESTRICTED = re.compile(r"/admin[/._]")

MODELS = {"Session", "Approval", "Vote", "Grant", "GrantUse", "Delivery", "Action", "StoredEvent", "Artifact"}
EXCEPTIONS = {
    # Frames are made once for all sockets, and each socket's `Access` chooses among them.
    "sessions_app/streams/feed.py": {"store.read"},
    # Only durations are read, once for all callers, and each gets those of the sessions that they see.
    "correx_site/operations/metrics.py": {"StoredEvent.objects"},
}


def direct_reads(source):
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute):
            owner = ast.unparse(node.value).rpartition(".")[2]
            reads_the_log = owner in ("store", "sql") and node.attr.startswith(("read", "load", "fetch"))
            if reads_the_log or (owner in MODELS and node.attr == "objects"):
                found.add(f"{owner}.{node.attr}")
        elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith("events_app.store"):
            found |= {alias.name for alias in node.names if alias.name.startswith(("read", "load"))}
    return found


def test_no_reader_goes_round_the_selectors():
    found = {}
    for path in (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        name, source = path.relative_to(ROOT), path.read_text()
        is_reader = ROOMS & {*name.parent.parts, name.stem} or WEB.search(source)
        if is_reader and not UNRESTRICTED.search(str(name)) and (reads := direct_reads(source)):
            found[str(name)] = reads

    assert found == EXCEPTIONS


@pytest.mark.parametrize(
    "source",
    [
        "Session.objects.filter(id=1)",
        "models.Approval.objects.count()",
        "store.read(after=0)",
        "from events_app.store import load_event",
    ],
)
def test_each_way_round_is_noticed(source):
    assert direct_reads(source)
