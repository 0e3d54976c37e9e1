"""The manual's workflows and the bundled examples, run as they are written."""

import json
import re
from pathlib import Path

import pytest

import workflows_app
from tests.support import manual
from tests.support.model import call, say
from tests.support.sessions import start
from workflows_app import registry
from workflows_app.expressions.cel import evaluate
from workflows_app.expressions.jinja import render_data

MANUAL = manual.page("reference/workflows")
EXAMPLES = Path(workflows_app.__file__).parent / "examples"


@pytest.fixture
def installed(home):
    for number, source in enumerate(manual.blocks(MANUAL + manual.page("reference/triggers"), "toml")):
        home.write(f"workflows/manual-{number}.toml", source)
    for example in EXAMPLES.glob("*.toml"):
        home.write(f"workflows/{example.name}", example.read_text())
    return home


def test_every_example_loads(installed):
    loaded = {entry.id: entry.faults for entry in registry.entries()}

    assert loaded.keys() >= {"repair", "review-all", "review-one", "decision-record", "write-file"}
    assert not any(loaded.values()), loaded


@pytest.mark.parametrize(
    ("kind", "source", "result"),
    re.findall(r"^\| (expression|template) \| `(.*)` \| `(.*)` \|$", MANUAL, re.MULTILINE),
)
def test_the_table_of_results_is_true(kind, source, result):
    scope = {"inputs": {"items": ["a", "b"], "count": 2}, "stages": {}}
    function = evaluate if kind == "expression" else render_data

    assert function(source.replace("\\|", "|"), scope) == json.loads(result)


def test_the_children_of_the_manual_are_gathered(installed, model):
    installed.write("config.toml", model.config())
    model.respond_with(lambda request: say(json.dumps({"score": 2 if "NOTES" in str(request) else 5})))

    assert start("review-all").run().state.outputs["total"] == {"lowest": 2}


def test_a_decision_is_recorded_with_no_model_in_an_empty_workspace(installed):
    session = start("decision-record", title="Use PostgreSQL", proposal="It scales.").run()
    session.decide(option="trial", comment="For a month.").run().decide().run()

    assert session.row.status == "completed"
    assert (session.workspace / "decision-0001.md").read_text() == (
        "# 1. Use PostgreSQL\n\nStatus: trial\n\n## Proposal\n\nIt scales.\n\n"
        "## The approver's comment\n\nFor a month.\n"
    )


def test_a_rejected_decision_gets_the_next_number(installed):
    session = start("decision-record")
    for name in ("decision-0009.md", "decision-0002.md", "decision-notes.md"):
        (session.workspace / name).touch()

    session.run().decide("reject", option="accepted").run().decide().run()

    assert "Status: rejected" in (session.workspace / "decision-0010.md").read_text()


def test_the_agent_example_writes_its_file_once_approved(installed, model):
    installed.write("config.toml", model.config())
    model.script(call("write_file", path="haiku.txt", content="Green checks\n"), say("Done."))
    session = start("write-file").run()
    assert not (session.workspace / "haiku.txt").exists()

    session.decide().run()

    assert (session.row.status, (session.workspace / "haiku.txt").read_text()) == (
        "completed",
        "Green checks\n",
    )
