"""`correx run` as a real process, on pipes and on a terminal."""

import json
import os
import re
import select
import shlex
import signal
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from approvals_app import selectors as approvals
from approvals_app.bodies import Decision
from approvals_app.services import decide
from events_app.common.actors import local_principal
from sessions_app.models import Session
from tests.support import manual
from tests.support.accounts import principal
from tests.support.model import call, say
from tests.support.server import CORREX, Server, child_environment, run_correx
from tests.support.services import wait_until

ECHO = """
    id = "echo"
    start = "say"
    inputs = { name = { type = "string" }, sizes = { type = "array", default = [] } }
    stages.say = { kind = "set", values = { name = "inputs.name", sizes = "inputs.sizes" } }
"""
AGENT = """
    id = "agent"
    start = "work"
    stages.work = { kind = "agent", prompt = "Go.", tools = ["write_file", "ask_human"] }
"""
GATE = """
    id = "gate"
    start = "ship"
    [stages.ship]
    kind = "approval"
    message = "Ship it?"
    options = [{ id = "now", label = "At once" }, { id = "later", label = "Tonight" }]
"""
PARENT = """
    id = "parent"
    start = "each"
    stages.each = { kind = "workflow", workflow = "gate" }
"""


@pytest.fixture(autouse=True)
def workflows(home, model):
    for name, text in {"echo": ECHO, "agent": AGENT, "gate": GATE, "parent": PARENT}.items():
        home.write(f"workflows/{name}.toml", text)
    home.write("config.toml", model.config(prices={"input": 100, "output": 200}))


class Running:
    def __init__(self, process, descriptor):
        self.process, self.descriptor = process, descriptor
        self.seen, self.matched = b"", 0

    def expect(self, text):
        def appears():
            with suppress(OSError):
                while select.select([self.descriptor], [], [], 0)[0] and (
                    more := os.read(self.descriptor, 65536)
                ):
                    self.seen += more
            return text.encode() in self.seen[self.matched :]

        try:
            wait_until(appears, timeout=90)
        except TimeoutError:
            pytest.fail(f"{text!r} did not appear in:\n{self.seen.decode()}")
        self.matched = self.seen.index(text.encode(), self.matched) + len(text.encode())

    def type(self, line):
        os.write(self.descriptor, f"{line}\n".encode())


@contextmanager
def running(home, *arguments, terminal=True, env=None):
    ours, theirs = os.openpty() if terminal else os.pipe()
    process = subprocess.Popen(
        [*CORREX, "run", *arguments],
        env=child_environment(home, {"TERM": "xterm"} | (env or {})),
        stdin=theirs if terminal else subprocess.DEVNULL,
        stdout=theirs,
        stderr=theirs,
        start_new_session=True,
    )
    os.close(theirs)
    try:
        yield Running(process, ours)
    finally:
        process.kill()
        process.wait()
        os.close(ours)


def approve_elsewhere(**answer):
    [request] = wait_until(lambda: approvals.describe_all(approvals.pending(local_principal())))
    decision = Decision(decision="approve", digest=request.digest, **answer)
    decide(principal("approver-1", "approver"), request.id, decision)


def test_json_gives_every_event_and_then_the_result(home):
    """The command is the manual's."""
    [command] = re.findall(r"^correx (run .*--json.*)$", manual.page("reference/console"), re.MULTILINE)

    done = run_correx(home, *shlex.split(command))

    *events, result = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, done.stderr) == (0, "")
    assert [event["sequence"] for event in events] == list(range(1, len(events) + 1))
    assert (events[0]["actor"]["kind"], events[-1]["type"]) == ("local", "session.completed")
    assert (result["type"], result["outputs"]) == ("result", {"say": {"name": "007", "sizes": [1, 2]}})


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["ecko"], "echo"),
        (["echo", "--input", "sizes=3"], "name is required"),
        (["echo", "--input", "name=\udcff"], "UTF-8"),
    ],
)
def test_bad_arguments_get_one_line_and_start_nothing(home, arguments, said):
    done = run_correx(home, "run", *arguments)

    [line] = done.stderr.splitlines()
    assert (done.returncode, done.stdout, Session.objects.count()) == (1, "", 0)
    assert said in line


def test_a_named_workspace_is_the_sessions(home, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    home.write("config.toml", f'[workspaces.site]\npath = "{site}"')

    done = run_correx(home, "run", "echo", "--input", "name=x", "--workspace", "site")

    assert (done.returncode, Session.objects.get().workspace_path) == (0, str(site))


def test_a_failure_is_attributed_and_exits_1(home):
    home.write("config.toml", "")

    done = run_correx(home, "run", "agent")

    assert done.returncode == 1
    assert "provider_not_configured (operator)" in done.stdout


def test_a_form_is_filled_in_at_the_terminal(home):
    form = """fields = { count = { type = "integer" }, note = { type = "string", default = "none" } }"""
    home.write("workflows/gate.toml", f"{GATE}    {form}")
    with running(home, "gate") as run:
        for question, answer in (
            ("Choose", "now"),
            ("count:", "many"),
            ("count:", "3"),
            ("note [none]:", ""),
        ):
            run.expect(question)
            run.type(answer)
        run.expect("completed.")

    [request] = approvals.describe_all(approvals.requests(local_principal()))
    assert request.fields == {"count": 3, "note": "none"}


def test_calls_and_questions_are_decided_at_the_terminal_and_model_text_is_inert(home, model):
    model.script(
        call("write_file", path="a.txt", content="first\x1b[2J\n"),
        call("write_file", path="b.txt", content="second\n"),
        call("ask_human", question="Which colour?"),
        say("All \x1b]0;title\x07", "done\rApprove?\u202e"),
    )
    with running(home, "agent") as run:
        run.expect("+first⟨U+001B⟩[2J")
        run.expect("Approve?")
        run.type("")
        run.expect("not one of the answers")
        # The second line is typed before the second request is shown, so it must not answer that.
        run.type("y\ny")
        run.expect("+second")
        run.expect("Approve?")
        run.type("n Not that file")
        run.expect("Your answer")
        run.type("no colour")
        run.expect("completed. It used 40 tokens in, 20 out, $0.0080.")

        assert run.process.wait(60) == 0
    assert [path.name for path in Path(Session.objects.get().workspace_path).iterdir()] == ["a.txt"]
    assert "Not that file" in json.dumps(model.requests[2])
    assert "no colour" in json.dumps(model.requests[3])
    assert run.seen.count(b"done") == 1
    assert not any(code.encode() in run.seen for code in ("\x1b[2J", "\x1b]", "\x07", "done\r", "\u202e"))


def test_text_is_shown_as_it_is_written_and_ctrl_c_cancels(home, model):
    model.script(say("Thinking aloud").but(ending="hang"))
    with running(home, "agent") as run:
        run.expect("Thinking aloud")

        run.process.send_signal(signal.SIGINT)

        run.expect("cancelled")
        assert run.process.wait(60) == 130
    assert Session.objects.get().status == "cancelled"
    assert b"Traceback" not in run.seen


def test_a_childs_request_is_asked_here_and_the_question_ends_when_someone_else_answers(home):
    with running(home, "parent") as run:
        run.expect("later: Tonight")
        run.expect("Choose now, later")

        approve_elsewhere(option="later")

        run.expect("Approved by approver-1")
        assert run.process.wait(60) == 0


def test_stopping_at_a_question_withdraws_it(home):
    with running(home, "gate") as run:
        run.expect("Choose")

        run.process.terminate()

        run.expect("Withdrawn")
        assert run.process.wait(60) == 143
    assert approvals.describe_all(approvals.pending(local_principal())) == []


def test_beside_a_server_and_with_no_terminal_it_links_to_the_inbox_and_waits(home, model, server):
    model.script(call("write_file", path="a.txt", content="A"), say("Written ", "once."))
    with running(home, "agent", terminal=False) as run:
        run.expect("/ui/inbox/")

        approve_elsewhere()

        run.expect("Written once.")
        assert run.process.wait(60) == 0
    assert len(model.requests) == 2
    assert b"\x1b" not in run.seen


def test_with_redis_a_servers_text_is_shown_as_it_is_written(home, model, redis):
    subscribed = threading.Event()
    model.script(say("Thinking aloud").but(ending="hang", after=subscribed))
    variables = {"REDIS_URL": redis.url}
    with Server(home, env=variables), running(home, "agent", terminal=False, env=variables) as run:
        # A server subscribes only once it has a socket, so this is the command.
        wait_until(redis.subscribers)
        subscribed.set()

        run.expect("Thinking aloud")

        run.process.send_signal(signal.SIGINT)
        assert run.process.wait(60) == 130


def test_a_request_that_needs_someone_else_is_not_asked_here(home):
    home.write("workflows/gate.toml", GATE + "    self_approval = false")
    with running(home, "gate") as run:
        run.expect("by someone else")

        approve_elsewhere(option="now")

        run.expect("completed")
    assert b"Choose" not in run.seen


def test_it_runs_on_postgresql_with_no_worker(postgres_home):
    postgres_home.write("workflows/echo.toml", ECHO)

    done = run_correx(postgres_home, "run", "echo", "--input", "name=x")

    assert done.returncode == 0, done.stderr
    assert "Stage say (set)" in done.stdout
    assert '"name": "x"' in done.stdout
