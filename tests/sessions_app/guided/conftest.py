import json
from pathlib import Path
from uuid import UUID

import pytest

from tests.support import accounts
from tests.support.guided import checkpoint_step, in_process, save_guided, technique_text

AGREED = {"type": "simple", "variable": "is_agreed", "operator": "==", "value": True}


def save_job(home, **manifest):
    """plan (a technique, then a blocking checkpoint) leads to build or complete."""
    plan = {
        "steps": [{"kind": "technique", "technique": "draft"}, checkpoint_step("confirm")],
        "transitions": [{"to": "build", "condition": AGREED}, {"to": "complete", "isDefault": True}],
    }
    build = {"steps": [{"kind": "action", "id": "make"}], "transitions": [{"to": "plan"}, {"to": "complete"}]}
    files = {
        "techniques/draft.md": technique_text(
            rest="## Protocol\n\n- Use [it](../resources/guide.md#form).\n"
        ),
        "techniques/conduct.md": technique_text("Behave.", "## Rules\n\n### careful\n\nTake care.\n"),
        "resources/guide.md": "---\nversion: 1.2.0\n---\n# Guide\n\n## Form\n\nShort.\n\n## Other\n\nLong.\n",
    }
    keys = {
        "variables": [
            {"name": "is_agreed", "type": "boolean", "defaultValue": False},
            {"name": "no_default", "type": "number"},
        ],
        "rules": {"workflow": ["Lead."], "activity": ["Work."], "universal": ["Be honest."]},
        "techniques": {"workflow": ["conduct"], "activity": ["conduct"]},
    }
    return save_guided(home, "job", {"plan": plan, "build": build, "complete": {}}, files, **keys | manifest)


def id_of(session):
    return UUID(session.status["session_id"])


def saved(session):
    return json.loads(Path(session.view("identity")["planningFolderPath"], "session.json").read_text())


def save_open_ended(home, id, *steps):
    """Like most real workflows, it ends at an activity with no transition."""
    save_guided(home, id, {"first": {"transitions": [{"to": "last"}]}, "last": {"steps": list(steps)}})


@pytest.fixture
def agent(home):
    save_job(home)
    save_guided(home, "meta", {"route": {}})
    return in_process(accounts.principal("operator", "operator", can_approve=False))


@pytest.fixture
def job(agent):
    """A session that has just entered `plan`."""
    session = agent.start("job")
    session.go("plan")
    return session
