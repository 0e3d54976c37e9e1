from uuid import uuid4

import pytest

from events_app import store
from events_app.common.actors import SYSTEM
from events_app.payloads.sessions import Failure, SessionFailed, SessionStarted
from events_app.payloads.workspaces import Workspace
from tests.support.accounts import api
from tests.support.model import call, fail
from tests.support.sessions import Hosted, save_workflow, start

AGENT = 'kind = "agent"\nprompt = "Go"\ntools = ["list_dir"]\nmax_turns = 1'
STAGES = {
    "agent": AGENT,
    "provider": AGENT,
    "harness": 'kind = "tool"\ntool = "circle"',
    "workflow": 'kind = "set"\nvalues = { n = "1 / 0" }',
    "environment": 'kind = "tool"\ntool = "read_file"\nargs = { path = "missing.txt" }',
    "operator": 'kind = "tool"\ntool = "shell"\nargs = { command = "ls" }',
}
CIRCLE = """
from sessions_app.tools.plugins import tool

@tool(tier="T0")
def circle() -> list:
    endless = []
    endless.append(endless)
    return endless
"""


@pytest.fixture
def result_that_correx_cannot_handle(tmp_path, monkeypatch):
    (about := tmp_path / "packages/circling-1.0.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text("Name: circling\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text("[correx.tools]\ncircle = circling:circle\n")
    (about.parent / "circling.py").write_text(CIRCLE)
    monkeypatch.syspath_prepend(about.parent)


def test_a_real_failure_of_each_layer_is_attributed_to_it(home, model, result_that_correx_cannot_handle):
    home.write("config.toml", model.config())
    home.write("policy.toml", '[[rules]]\ntool = "shell"\naction = "deny"')
    model.script(call("list_dir", path="."), fail(401))
    for layer, stage in STAGES.items():
        save_workflow(home, f"[stages.only]\n{stage}", id=layer)

    sessions = {layer: start(layer).run() for layer in STAGES}

    client = api("operator", "operator")
    for layer, session in sessions.items():
        assert client.get(f"/sessions/{session.id}").json()["failure"]["attribution"] == layer


@pytest.mark.parametrize(
    ("reason", "layer"), [("tool_timeout", "environment"), ("never_heard_of", "unknown")]
)
def test_a_failure_stored_with_no_attribution_is_classified_when_read(home, reason, layer):
    session = Hosted(uuid4())
    started = SessionStarted(
        workflow_id="old", workflow_hash="", workspace=Workspace(path=""), starter=SYSTEM
    )
    store.append(session.id, [started, SessionFailed(failure=Failure(reason=reason))], actor=SYSTEM, after=0)

    assert session.state.failure.attribution == session.row.failure_attribution == layer
