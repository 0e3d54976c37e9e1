import json
import shutil
from uuid import uuid4

import pytest
from django.core.management import CommandError, call_command

from events_app import store
from events_app.envelope import SYSTEM_STREAM
from tests.events_app.audit.history import make_history
from tests.support import accounts
from tests.support.homes import tampering
from tests.support.server import run_correx


@pytest.fixture(scope="module")
def history(shared_home):
    """Its model has stopped, and its config, workflows and workspaces are gone."""
    made = make_history(shared_home)
    shutil.rmtree(shared_home.config_dir)
    shutil.rmtree(made.release.workspace)
    return made


def replay(*arguments):
    return json.loads(call_command("replay", *map(str, arguments)))


def test_replay_equals_the_live_state_with_no_provider_tool_or_workflow_file(history, shared_home):
    client, last_id = accounts.api("auditor", "auditor"), store.last_id()
    for session in (history.release, history.rejected, history.waiting, history.interrupted):
        live, replayed = client.get(f"/sessions/{session.id}").json(), replay(session.id)
        for key in ("id", "workflow_id", "status", "stage", "workspace_path", "outputs", "failure"):
            assert replayed[key] == live[key]

    assert json.loads(run_correx(shared_home, "replay", history.release.id).stdout) == replay(
        history.release.id
    )
    assert store.last_id() == last_id


def test_replay_stops_at_any_sequence(history):
    session = history.release
    [request] = session.events("approval.requested")

    states = [replay(session.id, "--until", event.sequence) for event in session.events()]

    assert (states[0]["status"], states[-2]["status"], states[-1]["status"]) == (
        "queued",
        "running",
        "completed",
    )
    asking = states[request.sequence - 1]
    assert (asking["status"], asking["outputs"]) == ("waiting", {})
    assert asking["pending_approvals"] == [str(request.payload.approval_id)]


def test_replay_prints_what_each_model_call_was_sent(history):
    session = history.release
    for event, sent in zip(session.events("inference.started"), session.model_requests, strict=True):
        printed = replay(session.id, "--request", event.sequence)
        texts = [printed["system"], *(message["text"] for message in printed["messages"])]
        assert [text for text in texts if text] == [
            each["content"] for each in sent["messages"] if each["content"]
        ]
        assert [tool["name"] for tool in printed["tools"]] == ["list_dir", "write_file"]


def test_replay_names_what_it_cannot_do(history):
    session_id = history.granted.id
    refusals = {
        (uuid4(),): "There is no session",
        (SYSTEM_STREAM,): "There is no session",
        (session_id, "--until", 0): "run from 1 to",
        (session_id, "--until", 10**30): "run from 1 to",
        (session_id, "--request", 1): "is session.started, not inference.started",
        (session_id,): "fails its check at sequence 2",
    }
    with tampering() as cursor:
        cursor.execute("UPDATE events SET type = 'x' WHERE id = %s", [history.granted.events()[1].id])

    for arguments, cause in refusals.items():
        with pytest.raises(CommandError, match=cause):
            replay(*arguments)
