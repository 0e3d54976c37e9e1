"""Nothing that a session computes with, commits or pushes is partial, invented or forbidden."""

# Fixtures that are imported look unused, and then redefined.
# ruff: noqa: F811

import pytest

from sessions_app.hosted.rules.steps import End
from tests.sessions_app.hosted.rules import given
from tests.sessions_app.tools.builtin.test_git import git, remote, start_example  # noqa: F401
from tests.sessions_app.tools.conftest import bench, sandboxed  # noqa: F401
from tests.support.model import call, say
from tests.support.server import CHECKOUT
from tests.support.sessions import save_workflow, start

ALLOW_ALL = '[[rules]]\naction = "allow"\ntool = ["shell", "write_file", "edit_file", "git_push"]\n'
NO_ENV = '[[rules]]\naction = "deny"\npath = ".env"\n'


def test_a_stage_computes_with_every_line_of_a_long_output(home):
    home.write("policy.toml", ALLOW_ALL)
    save_workflow(
        home,
        """
        [stages.make]
        kind = "tool"
        tool = "shell"
        args.command = "ls"
        next = "list"
        [stages.list]
        kind = "tool"
        tool = "list_dir"
        next = "count"
        [stages.count]
        kind = "set"
        values.lines = 'size(stages.make.stdout.trim().split("\\n"))'
        values.entries = "size(stages.list.entries)"
        """,
    )

    session = start()
    for number in range(600):
        (session.workspace / f"{number:0200}").touch()

    assert session.run().state.outputs["count"] == {"lines": 600, "entries": 600}


def test_another_encoding_is_refused_and_no_preview_hides_a_changed_byte(bench):
    bench.write("size", "one\nGröße\n".encode("latin-1"))
    bench.write("pounds", "£5".encode("latin-1"))
    bench.write("yen", "¥5".encode("latin-1"))

    assert "line 2 has the byte 0xF6" in bench.failure("read_file", path="size")
    assert "-Gr⟨0xF6⟩⟨0xDF⟩e" in bench.inspect("write_file", path="size", content="one\nGr��e\n").preview
    assert "+⟨0xA3⟩5" in bench.inspect("copy_file", path="yen", source="pounds").preview


def test_a_push_is_judged_by_a_path_that_it_carries_even_if_that_was_removed_again(bench, remote):
    bench.home.write("policy.toml", ALLOW_ALL + NO_ENV)
    bench.write(".env", "PASSWORD=private")
    for words in ("add .env", "commit -m Add", "rm .env", "commit -m Remove"):
        git(bench.root, *words.split())
    save_workflow(bench.home, '[stages.push]\nkind = "tool"\ntool = "git_push"', top='workspace = "site"')

    assert start().run().row.failure_reason == "denied"
    assert not git(remote, "for-each-ref")


def test_fix_tests_commits_only_its_own_changes_on_its_own_branch(sandboxed, remote, model):
    sandboxed.configure(model.config())
    sandboxed.home.write("policy.toml", ALLOW_ALL + NO_ENV)
    sandboxed.write(".env", "PASSWORD=private")
    sandboxed.write("notes", "mine")
    base = git(sandboxed.root, "rev-parse", "main")
    model.script(call("shell", command="grep -r PASSWORD .; sed -i s/-/+/ sums.py"), say("Fixed."))

    session = start_example(sandboxed.home, "python3 -m unittest")

    while session.run().requests():
        session.decide()

    assert git(remote, "diff", "--name-only", base, f"correx/{session.id}") == "sums.py"
    assert git(sandboxed.root, "rev-parse", "HEAD") == base
    assert "=private" not in str(session.payloads("tool.completed"))


def test_a_decisions_number_is_not_reused_in_a_long_folder(home):
    example = CHECKOUT / "workflows_app/examples/decision-record.toml"
    home.write("workflows/decision-record.toml", example.read_text())
    session = start("decision-record")
    for number in range(1, 601):
        (session.workspace / f"decision-{number:04}.md").touch()

    [request] = session.run().decide(option="accepted").run().requests()

    assert request.terms.call.arguments["path"] == "decision-0601.md"


def test_a_command_that_is_taken_as_done_has_no_output_to_compute_with():
    stages = {
        "work": given.SHELL | {"next": "count"},
        "count": {"kind": "set", "values": {"size": "size(stages.work.stdout)"}},
    }
    session = given.session(stages).recorded().after(*given.running()).recorded()
    session = session.after(given.asked("unknown_outcome"), given.resolved("approved", option="done"))

    while not isinstance(step := session.step(), End):
        session = session.recorded()

    assert "its output was lost" in step.failure.message


@pytest.mark.parametrize(
    ("command", "named"),
    [("echo x >> .env", ".env"), ("rm -r deploy", "deploy/prod.yml"), ("touch deploy/new", "deploy/new")],
)
def test_with_no_sandbox_a_change_to_a_guarded_path_fails_the_call(bench, command, named):
    bench.configure('[tools]\nsandbox = "off"')
    bench.home.write("policy.toml", NO_ENV + '[[rules]]\naction = "ask"\npath = "deploy/**"\napprovals = 2')
    for name in (".env", ".gitignore", "deploy/prod.yml"):
        bench.write(name, ".env\n")

    assert bench.result("shell", command="cp deploy/prod.yml notes")["exit_code"] == 0
    assert f"changed while the command ran: {named}." in bench.failure("shell", command=command)
