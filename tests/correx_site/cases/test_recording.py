"""Real sessions are recorded, and each recording must pass as a case."""

import tomllib

import pytest

from correx_site.cases.recording import CannotRecord, record
from sessions_app import signals
from sessions_app.bodies import SignalRequest
from tests.support.model import call, calls, fail, say
from tests.support.sessions import operator, save_workflow, start

AGENT = """
[stages.work]
kind = "agent"
prompt = "Go"
tools = ["write_file", "edit_file", "read_file", "ask_human", "update_tasks"]
retry = { attempts = 3, backoff = "0.01s" }
next = "fan"

[stages.fan]
kind = "workflow"
workflow = "child"
for_each = "['a.txt', 'missing.txt']"
inputs = { path = "{{ item }}" }
on_child_error = "continue"
next = "ci"

[stages.ci]
kind = "wait"
signal = "ci"
next = "review"

[stages.review]
kind = "approval"
message = "Keep {{ session.changes | length }} in {{ session.id }}?"
next = "count"

[stages.count]
kind = "set"
values = { files = "session.changes.map(file, file.path)", id = "session.id" }
"""
CHILD = """
[stages.read]
kind = "tool"
tool = "read_file"
args = { path = "{{ inputs.path }}" }
next = "name"

[stages.name]
kind = "set"
values = { own = "session.id", size = "size(stages.read.content)" }
"""
ODD = 'one\r\ntwo """ \\ \x1b[2J \u202e\n'


def test_recordings_of_real_sessions_pass_until_the_policy_changes(home, model, played):
    home.write("config.toml", model.config())
    save_workflow(home, AGENT, top='inputs.note = { type = ["string", "null"] }')
    save_workflow(home, CHILD, id="child", top='inputs.path = { type = "string" }')
    save_workflow(home, CHILD, id="reads", top='inputs.path = { type = "string" }')

    rich = start(note=None)
    model.script(
        fail(500),
        calls(
            call("write_file", path=f"{rich.workspace}/a.txt", content="first"),
            call("edit_file", path="absent.txt", old="a", new="b"),
            call("write_file", path="b.txt", content="no"),
            call("made_up"),
            call("update_tasks", tasks=[{"title": "Write"}]),
        ),
        call("ask_human", question="More?"),
        call("edit_file", path="a.txt", old="two", new="2"),
        say("Done."),
    )
    first, second = rich.run().requests()
    rich.decide("reject", second, comment="Not that").decide(
        "approve", first, arguments={"path": "a.txt", "content": ODD}
    )
    rich.run().decide(comment="Yes").run().decide().run()
    with pytest.raises(CannotRecord, match="once it has ended"):
        record(operator(), rich.id)
    signals.send_signal(operator(), rich.id, "ci", SignalRequest(data={"url": None}))
    assert rich.run().decide().run().state.outputs["count"]["files"] == ["a.txt"]

    resumed = start("reads", path="late.txt").run()
    (resumed.workspace / "late.txt").write_text("here")
    resumed.resume().run()
    model.script(call("write_file", path="c.txt", content="c"))
    cancelled = start(note="").run().cancel()
    failed = start("reads", path="never.txt").run()

    cases = [record(operator(), session.id) for session in (rich, resumed, cancelled, failed)]

    assert played(*cases) == [""] * 4
    assert not {"\x1b", "\u202e"} & set(cases[0])
    expected = [tomllib.loads(case)["expect"] for case in cases]
    assert [each["status"] for each in expected] == ["completed", "completed", "cancelled", "failed"]
    assert expected[0]["path"] == ["work", "fan", "ci", "review", "count"]
    assert [(each.get("child"), each["verdict"]) for each in expected[0]["calls"][-3:]] == [
        (None, "asked"),
        ("fan.0", "allowed"),
        ("fan.1", "allowed"),
    ]
    home.write("policy.toml", '[[rules]]\ntool = "edit_file"\naction = "deny"')
    assert "got:      denied edit_file" in played(cases[0])[0]
