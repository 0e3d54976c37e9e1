"""A session that 0.1.0 took through task lists, trims, summaries, a cut reply and a question, until a 401."""

import json
import uuid
from pathlib import Path

import pytest

from events_app import store
from events_app.common.actors import SYSTEM
from events_app.payloads import PAYLOAD_TYPES
from sessions_app.hosted.context.rebuild import request_of
from tests.support.model import call, say
from tests.support.sessions import Hosted, save_workflow, start

EVENTS = Path(__file__).parent / "0.1.0" / "long-session.jsonl"
WORKFLOW = """
    [stages.work]
    kind = "agent"
    prompt = "Audit every note."
    tools = ["read_file", "update_tasks"]
    """


@pytest.fixture
def stored(home):
    save_workflow(home, WORKFLOW)
    # Starting another session pins the workflow.
    start().cancel()
    lines = EVENTS.read_text().splitlines()
    payloads = [PAYLOAD_TYPES[row["type"]].model_validate(row["payload"]) for row in map(json.loads, lines)]
    session = Hosted(uuid.uuid4())
    store.append(session.id, payloads, actor=SYSTEM, after=0)
    return session


def test_it_goes_on_and_each_request_before_and_after_the_upgrade_has_its_digest(stored, home, model):
    home.write("config.toml", model.config())
    model.script(call("update_tasks", tasks=[{"title": "Report", "status": "done"}]), say("Done."))

    stored.resume().run()

    assert (stored.row.status, model.refusals) == ("completed", [])
    assert "- [pending] Report" in model.requests[0]["messages"][0]["content"]
    started = stored.events("inference.started")
    assert [event.payload.context.format for event in started] == [1] * 14 + [2] * 2
    # Rebuilding raises unless the request has the digest that was stored when it was sent.
    openings = [request_of(event.id).messages[0].text for event in started]
    assert "- [pending] Read" in openings[2]
