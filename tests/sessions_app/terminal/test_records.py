"""`correx session` and `correx approval`."""

import json
from uuid import UUID

import pytest
from django.core.management import CommandError, call_command

from sessions_app import services
from sessions_app.bodies import StartRequest
from tests.support import accounts
from tests.support.server import run_correx
from tests.support.sessions import Hosted, operator, save_workflow, start

REVIEW = """
[stages.review]
kind = "approval"
message = "Ship \\u001b[2J it?"
options = [{ id = "now", label = "Now" }, { id = "later", label = "Later" }]
"""
WRITE = '[stages.write]\nkind = "tool"\ntool = "write_file"\nargs = { path = "a.txt", content = "one" }'


@pytest.fixture
def correx(capsys):
    def run(*arguments):
        call_command(*map(str, arguments))
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in arguments else printed

    return run


def test_a_start_of_an_id_must_be_unique(any_home, correx):
    save_workflow(any_home, REVIEW)
    first, second = (UUID(f"abcdef0{digit}-0000-4000-8000-00000000000f") for digit in "1f")
    for session_id in (first, second):
        services.start_session(operator(), StartRequest(workflow_id="job", session_id=session_id))

    assert correx("session", "show", " ABCDEF0F-00 ", "--json")["id"] == str(second)
    for given, refusal in (("abc", f"{first}, {second}"), ("abd", "no session"), ("", "not an id")):
        with pytest.raises(CommandError, match=refusal):
            correx("session", "cancel", given)
    assert correx("session", "cancel", "abcdef01", "--json")["status"] == "cancelled"
    assert [row["id"] for row in correx("session", "list", "--json")] == [str(second), str(first)]
    [_, row] = correx("session", "list", "--status", "queued").splitlines()
    assert row.split()[:3] == ["abcdef0f", "job", "queued"]


def test_a_request_is_listed_shown_and_decided(home, correx):
    save_workflow(home, REVIEW)
    approved, rejected = start().run(), start().run()
    [request] = correx("approval", "list", "--session", approved.id, "--json")

    shown = correx("approval", "list") + correx("approval", "show", request["id"][:8])
    assert "\x1b" not in shown
    assert "later: Later" in shown
    assert request["id"][:8] in correx("session", "show", approved.id)
    with pytest.raises(CommandError, match="Choose an option: now, later"):
        correx("approval", "approve", request["id"])
    correx("approval", "approve", request["id"][:8], "--option", "later", "--comment", "Friday")
    correx("approval", "reject", rejected.requests()[0].approval_id)

    assert approved.run().state.outputs == {"review": {"option": "later", "comment": "Friday"}}
    assert rejected.state.failure.reason == "rejected"
    assert correx("approval", "list", "--json") == []
    assert len(correx("approval", "list", "--status", "all", "--json")) == 2


def test_an_edited_call_is_approved_only_by_its_new_digest(home, correx):
    home.write("policy.toml", '[[rules]]\ntool = "write_file"\naction = "ask"\napprovals = 2')
    save_workflow(home, WRITE)
    session = start().run()
    [seen] = correx("approval", "list", "--json")
    accounts.user("approver-1", "approver")
    session.decide(arguments={"path": "a.txt", "content": "two"})

    with pytest.raises(CommandError, match="has edited this call"):
        correx("approval", "approve", seen["id"])
    with pytest.raises(CommandError):
        correx("approval", "approve", seen["id"], "--digest", seen["digest"])
    digest = correx("approval", "show", seen["id"], "--json")["digest"]
    correx("approval", "approve", seen["id"], "--digest", digest)

    assert (session.run().workspace / "a.txt").read_text() == "two"


def test_a_signal_carries_its_data_and_counts_once(home, correx):
    save_workflow(home, '[stages.wait]\nkind = "wait"\nsignal = "ci"')
    session = start().run()

    sent = [correx("session", "signal", session.id, "ci", "[1, null]", "--id", "a", "--json") for _ in "12"]

    assert [reply["repeated"] for reply in sent] == [False, True]
    assert session.run().state.outputs == {"wait": {"data": [1, None]}}


def test_a_resume_can_be_followed_with_no_server(home):
    save_workflow(home, '[stages.read]\nkind = "tool"\ntool = "read_file"\nargs = { path = "a.txt" }')
    session = start().run()
    (session.workspace / "a.txt").write_text("here")

    result = run_correx(home, "session", "resume", str(session.id)[:6], "--follow", "--json")

    lines = list(map(json.loads, result.stdout.splitlines()))
    assert (result.returncode, lines[0]["type"]) == (0, "session.resumed"), result.stderr
    assert lines[-1]["outputs"]["read"]["content"] == "here"
    assert Hosted(session.id).row.status == "completed"


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("flush", "`correx help` lists"),
        ("startap", "`correx help` lists"),
        ("sesion", "mean `correx session`"),
    ],
)
def test_djangos_other_commands_are_neither_run_nor_suggested(home, given, said):
    result = run_correx(home, given)

    assert (result.returncode, result.stdout) == (1, "")
    assert said in result.stderr
