"""A stage's result is whole, an error exit is a failure, and a resume repeats nothing unasked."""

import pytest

from events_app.common.errors import Conflict
from tests.support.sessions import save_workflow, start

ALLOW_ALL = '[[rules]]\naction = "allow"\ntool = ["shell", "write_file"]\n'
GATE = '[stages.gate]\nkind = "approval"\nmessage = "Go on?"\n'
END = '[stages.end]\nkind = "set"\n'


def shell(command, more="", name="run"):
    return f"[stages.{name}]\nkind = 'tool'\ntool = 'shell'\nargs.command = '''{command}'''\n{more}\n"


@pytest.fixture(autouse=True)
def allowed(home):
    home.write("policy.toml", ALLOW_ALL)


def times_run(session):
    return len(list(session.workspace.glob("ran*")))


@pytest.mark.parametrize(
    ("more", "status"),
    [
        ("next = 'end'", "failed"),
        ("""next = [{ when = "stages.run.stdout == ''", to = "end" }]""", "failed"),
        ("next = 'end'\ncheck = false", "completed"),
        ("next = [{ when = 'stages.run.exit_code == 1', to = 'end' }]", "completed"),
        ("""next = [{ when = "stages['run']['exit_code'] > 0", to = "end" }]""", "completed"),
    ],
)
def test_an_error_exit_fails_the_stage_unless_the_stage_expects_it(home, more, status):
    save_workflow(home, shell("ls missing || false", more) + END)
    session = start().run()

    assert session.row.status == status
    if status == "failed":
        assert session.row.failure_reason == "command_failed"
        assert "exited with 1.\nls: " in session.row.failure_message


def test_a_resume_asks_before_a_command_runs_again_but_a_retry_does_not(home):
    save_workflow(
        home, shell("mktemp -p . ranXXXX; echo PR-7; false", "retry = { attempts = 2, backoff = '1s' }")
    )
    session = start().run()
    assert times_run(session) == 2

    session.resume().run().decide("reject").run().resume().run()

    reason = session.requests()[0].terms.verdict.reason
    assert f"already ran at {session.events('tool.started')[-1].at:%Y-%m-%d %H:%M:%S} UTC" in reason
    assert "PR-7" in reason
    assert times_run(session) == 2
    session.decide().run()
    assert (times_run(session), session.row.failure_reason) == (4, "command_failed")


@pytest.mark.parametrize(
    "rest",
    [
        "next = [{ when = 'stages.run.stdot == 1', to = 'end' }]\n" + END,
        "next = [{ when = 'false', to = 'end' }]\n" + END,
        "next = 'end'\n" + END + "values.n = 'stages.run.stdot'",
        "next = 'gate'\n" + GATE.replace("Go on?", "{{ stages.run.stdot }}"),
    ],
)
@pytest.mark.parametrize("workflow", ["job", "parent"])
def test_a_resume_that_could_only_fail_the_same_way_is_refused(home, rest, workflow):
    save_workflow(home, shell("mktemp -p . ranXXXX", rest))
    save_workflow(home, '[stages.child]\nkind = "workflow"\nworkflow = "job"', id="parent")
    session = start(workflow).run()

    with pytest.raises(Conflict, match="could only fail the same way"):
        session.resume()

    assert (session.run().row.status, times_run(session)) == ("failed", 1)


@pytest.mark.parametrize("child", ["part", "middle"])
def test_a_cancelled_child_goes_on_from_where_it_stopped(home, child):
    save_workflow(home, shell("mktemp -p . ranXXXX", "next = 'gate'") + GATE, id="part")
    save_workflow(home, '[stages.child]\nkind = "workflow"\nworkflow = "part"', id="middle")
    save_workflow(home, f'[stages.child]\nkind = "workflow"\nworkflow = "{child}"')
    session = start().run()
    session.children[0].cancel()
    assert session.run().row.failure_reason == "child_cancelled"

    [resumed] = session.resume().run().children
    (resumed.children or [resumed])[0].decide().run()

    assert (session.row.status, times_run(session)) == ("completed", 1)


WRITE = """
[stages.write]
kind = "tool"
tool = "write_file"
args = { path = "out", content = "{{ stages.run.stdout }}" }
"""


def test_an_argument_gets_all_of_an_output_and_a_person_its_head_and_tail(home):
    gate = GATE.replace("Go on?", "{{ stages.run.stdout | length }} {{ stages.run.stdout }}")
    save_workflow(home, shell("seq 20000", "next = 'write'") + WRITE + "next = 'gate'\n" + gate)
    session = start().run()

    assert (session.workspace / "out").read_text().split() == [str(n) for n in range(1, 20001)]
    message = session.requests()[0].terms.message
    assert message.startswith("108894 1\n2\n")
    assert "[... 78,894 characters left out ...]" in message


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("head -c 6000000 /dev/zero | tr -c x x", "more than 5,242,880"),
        (r"printf 'Gr\366\337e'", "not UTF-8"),
    ],
)
@pytest.mark.parametrize(
    "reader", [WRITE, '[stages.write]\nkind = "set"\nvalues.n = "size(stages.run.stdout)"']
)
def test_a_value_that_is_not_exact_can_be_shown_but_not_computed_with(home, command, cause, reader):
    gate = GATE.replace("Go on?", "{{ stages.run.exit_code }} {{ stages.run.stdout }}") + "next = 'write'\n"
    save_workflow(home, shell(command, "next = 'gate'") + gate + reader)
    session = start().run()
    assert session.requests()[0].terms.message.startswith(("0 xxx", "0 Gr⟨0xF6⟩⟨0xDF⟩e"))

    session.decide().run()

    assert cause in session.row.failure_message
    assert not (session.workspace / "out").exists()
