import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from uuid import UUID, uuid4

import pytest
from django.core.management import call_command
from django.db import connection

from approvals_app import inbox
from approvals_app.bodies import GrantRequest
from approvals_app.errors import OwnRequest
from correx_site.cases.recording import record
from events_app import store
from events_app.common.actors import local_principal
from sessions_app import selectors
from sessions_app.bodies import ForkRequest
from sessions_app.erasure.services import preview
from sessions_app.forks.services import fork_session
from sessions_app.services import WrongStatus
from sessions_app.tools.sandbox import journal
from tests.correx_site.cases.conftest import played as played
from tests.sessions_app.erasure.marked import erase
from tests.support import accounts
from tests.support.model import call, say
from tests.support.server import child_environment
from tests.support.services import wait_until
from tests.support.sessions import Hosted, operator, save_workflow, start

ALLOW_ALL = '[[rules]]\ntool = ["edit_file", "write_file"]\naction = "allow"\n'
SEED = '[stages.seed]\nkind = "tool"\ntool = "write_file"\nargs = { path = "log.txt", content = "." }\n'
# Not idempotent: each run adds an x.
MARK = (
    '[stages.mark]\nkind = "tool"\ntool = "edit_file"\nargs = { path = "log.txt", old = ".", new = "x." }\n'
)
REVIEW = '[stages.review]\nkind = "approval"\nmessage = "Go?"\n'


def setting(name, value="1"):
    return f'[stages.{name}]\nkind = "set"\nvalues = {{ value = "{value}" }}\n'


def chain(*stages):
    names = [stage.partition(".")[2].partition("]")[0] for stage in stages]
    return (
        "".join(f'{stage}next = "{to}"\n' for stage, to in zip(stages, names[1:], strict=False)) + stages[-1]
    )


def fork(source, stage=None, by=None):
    return Hosted(fork_session(by or operator(), source.id, ForkRequest(stage=stage)).session_id)


def about(session):
    return selectors.describe(local_principal(), session.id).fork


def test_a_mended_stage_runs_on_from_the_sources_outputs_in_a_copy_of_its_folder(any_home, model):
    any_home.write("config.toml", model.config())
    any_home.write("policy.toml", ALLOW_ALL)
    work = '[stages.work]\nkind = "agent"\nprompt = "Go"\ntools = ["write_file"]\n'
    save_workflow(any_home, chain(work, setting("late", "stages.work.txet")))
    model.script(call("write_file", path="a.txt", content="a"), say("Done."))
    source = start().run()
    before = [event.row.hash for event in source.events()]
    mended = "stages.work.text + session.changes[0].path + session.branch"
    save_workflow(any_home, chain(work, setting("late", mended)))
    client, body = accounts.api("operator", "operator"), {"stage": "late", "session_id": str(uuid4())}

    made, again = (client.post(f"/sessions/{source.id}/fork", json=body) for _ in range(2))
    forked = Hosted(UUID(made.json()["id"])).run()

    assert (made.status_code, again.status_code, source.row.status) == (201, 200, "failed")
    assert forked.state.outputs["late"] == {"value": f"Done.a.txtcorrex/{source.id}"}
    assert len(model.requests) == 2
    assert client.get(f"/sessions/{forked.id}").json()["fork"] == {
        "source_id": str(source.id),
        "stage": "late",
        "works_in": "copy",
        "reused": ["work"],
        "stopped_at": None,
        "stopped_because": None,
    }
    (forked.workspace / "a.txt").write_text("changed")
    assert (source.workspace / "a.txt").read_text() == "a"
    assert [event.row.hash for event in source.events()] == before


def test_what_cannot_be_forked_is_refused(home):
    save_workflow(
        home, chain('[stages.fan]\nkind = "workflow"\nworkflow = "child"\n', REVIEW, setting("end"))
    )
    save_workflow(home, setting("inner"), id="child")
    source = start().run()

    def refusal(session, client=None, **body):
        reply = (client or accounts.api("operator", "operator")).post(
            f"/sessions/{session.id}/fork", json=body
        )
        return reply.status_code, reply.json()["code"]

    assert refusal(source) == (409, "wrong_status")
    source.cancel()
    assert refusal(source, stage="end") == (400, "stage_not_reached")
    assert refusal(source, inputs={})[0] == 400
    assert refusal(source, session_id=str(source.id)) == (409, "session_id_taken")
    assert refusal(source.children[0]) == (409, "cannot_fork")
    assert refusal(source, accounts.api("approver-1", "approver"))[0] == 403
    call_command("erase", str(source.id), "--reason", "Asked for", "--yes")
    assert refusal(source) == (409, "erased")
    with pytest.raises(store.Erased):
        record(operator(), source.id)


def test_with_no_stage_a_mended_route_goes_on_and_a_loop_is_cut_at_its_latest_visit(home, capsys):
    count = setting("count", "has(stages.count) ? stages.count.value + 1 : 1")
    loop = '{ when = "stages.count.value < 3", to = "count" }'
    save_workflow(home, f'{count}next = [{loop}, {{ when = "false", to = "end" }}]\n{setting("end")}')
    source = start().run()
    save_workflow(home, f'{count}next = [{loop}, {{ to = "end" }}]\n{setting("end")}')

    call_command("session", "fork", str(source.id)[:8], "--json")
    whole = Hosted(UUID(json.loads(capsys.readouterr().out)["id"])).run()
    last = fork(whole, "count").run()

    assert (source.state.failure.reason, whole.row.status) == ("no_transition", "completed")
    assert (about(whole).reused, about(last).reused) == (("count",) * 3, ("count",) * 2)
    assert last.state.outputs == {"count": {"value": 3}, "end": {"value": 1}}


@pytest.mark.parametrize(
    ("now", "answer", "reused", "because"),
    [
        ([setting("a"), REVIEW, setting("b"), setting("c")], {}, "ab", None),
        ([setting("a"), REVIEW, setting("b"), setting("c")], {"comment": "But"}, "a", "The answer at review"),
        ([setting("a"), REVIEW, setting("b", "2"), setting("c")], {}, "a", "The definition of b has changed"),
        ([setting("a"), setting("x"), REVIEW, setting("b"), setting("c")], {}, "a", "routes now lead to x"),
    ],
)
def test_an_approval_stage_asks_again_and_reuse_stops_at_the_first_difference(
    home, now, answer, reused, because
):
    save_workflow(home, chain(setting("a"), REVIEW, setting("b"), setting("c")))
    source = start().run().decide().run()
    save_workflow(home, chain(*now))

    forked = fork(source, "c").run()
    assert (forked.row.status, forked.row.stage) == ("waiting", "review")
    forked.decide(**answer).run()

    assert (forked.row.status, "".join(about(forked).reused)) == ("completed", reused)
    assert because in about(forked).stopped_because if because else about(forked).stopped_at is None


def test_a_childs_approval_stage_and_a_changed_child_are_not_reused(home):
    for name, child in (("asks", REVIEW), ("sets", setting("inner"))):
        save_workflow(home, child, id=name)
        fan = f'[stages.fan]\nkind = "workflow"\nworkflow = "{name}"\n'
        save_workflow(home, chain(fan, setting("end")), id=f"runs-{name}")
    asking, setting_only = start("runs-asks").run(), start("runs-sets").run()
    asking.children[0].decide().run()

    assert fork(asking, "end").run().children[0].row.waiting_for == "approval"
    assert fork(setting_only, "end").run().children == []
    save_workflow(home, setting("inner", "2"), id="sets")
    assert fork(setting_only, "end").run().state.outputs["fan"]["outputs"]["inner"] == {"value": 2}


def test_a_caught_failure_keeps_its_route_and_an_unread_exit_code_is_not_passed_over(home):
    home.write("config.toml", '[tools]\nsandbox = "off"')
    home.write("policy.toml", '[[rules]]\ntool = "shell"\naction = "allow"')
    read = '[stages.read]\nkind = "tool"\ntool = "read_file"\nargs = { path = "none" }\non_error = "test"\n'
    test = '[stages.test]\nkind = "tool"\ntool = "shell"\nargs = { command = "exit 3" }\n'
    routed = 'next = [{ when = "stages.test.exit_code == 3", to = "end" }]\n'
    save_workflow(home, read + test + routed + setting("end"))
    source = start().run()

    assert about(fork(source, "end").run()).reused == ("read", "test")
    save_workflow(home, read + chain(test, setting("end")))
    assert "no route reads its exit code" in about(fork(source, "end").run()).stopped_because


def test_a_repeat_asks_first_whatever_allows_it_and_says_what_it_gave(home, played):
    home.write("policy.toml", ALLOW_ALL)
    save_workflow(home, MARK, id="child")
    save_workflow(home, chain(SEED, '[stages.fan]\nkind = "workflow"\nworkflow = "child"\n'))
    source = start().run()

    forked = fork(source, "fan").run()

    [child], [ran] = forked.children, source.children
    [request] = child.requests()
    assert f'in session {ran.id}, and gave `{{"bytes":2' in request.terms.verdict.reason
    assert (forked.workspace / "log.txt").read_text() == "x."
    child.decide(grant=GrantRequest(scope="workflow", duration="1h")).run()
    assert (forked.workspace / "log.txt").read_text() == "xx."
    assert played(record(operator(), forked.id)) == [""]
    # Writing is idempotent, so it does not ask.
    [third] = fork(forked, "seed").run().children
    assert f"in session {child.id}" in third.requests()[0].terms.verdict.reason
    call_command("erase", str(forked.id), "--reason", "Asked for", "--yes")
    assert "has been erased" in fork(source, "fan").run().children[0].requests()[0].terms.verdict.reason


@pytest.mark.parametrize(
    ("now", "asks"),
    [
        ('command = "touch made", timeout = 60', True),
        ('argv = ["touch", "made"], network = false', True),
        ('command = "touch other"', False),
    ],
)
def test_a_command_is_a_repeat_whatever_time_it_is_given(home, now, asks):
    home.write("config.toml", '[tools]\nsandbox = "off"')
    home.write("policy.toml", '[[rules]]\ntool = "shell"\naction = "allow"')
    stage = '[stages.deploy]\nkind = "tool"\ntool = "shell"\nargs = {{ {} }}'
    save_workflow(home, stage.format('command = "touch made"'))
    source = start().run()
    save_workflow(home, stage.format(now))

    forked = fork(source, "deploy").run()

    assert (source.row.status, forked.row.status) == ("completed", "waiting" if asks else "completed")


def test_siblings_and_a_resumed_source_learn_of_each_others_calls(home):
    home.write("policy.toml", '[[rules]]\ntool = "write_file"\naction = "allow"')
    save_workflow(home, chain(SEED, MARK))
    source = start().run().decide("reject").run()
    one, other = fork(source, "mark").run(), fork(source, "mark").run()

    one.decide().run()
    other.decide().run()
    home.write("policy.toml", ALLOW_ALL)
    source.resume().run()

    for late in (other, source):
        assert (late.workspace / "log.txt").read_text() == "."
        assert f"in session {one.id}" in late.requests()[0].terms.verdict.reason
    left = " ".join(preview(local_principal(), [one.id]).not_removed)
    assert f"to repeat the call: {source.id}, {other.id}." in left


def test_a_fork_that_is_refused_after_copying_leaves_no_copy(home):
    home.write("policy.toml", '[[rules]]\ntool = "write_file"\naction = "allow"')
    save_workflow(home, chain(SEED, MARK))
    source = start().run().decide("reject").run()
    folders = source.workspace.parent

    def forking():
        try:
            return fork(source, "mark")
        finally:
            connection.close()

    with ThreadPoolExecutor() as pool, journal.exclusively(source.workspace):
        refused = pool.submit(forking)
        wait_until(lambda: list(folders.glob(".forking-*/*")))
        source.resume()

    assert isinstance(refused.exception(), WrongStatus)
    assert list(folders.iterdir()) == [source.workspace]


KILLED = """
import os, sys, django
django.setup()
from django.core.management import call_command

def die(event, arguments):
    if event == sys.argv[2] and "/workspaces/." in str(arguments[0]):
        os.kill(os.getpid(), 9)

sys.addaudithook(die)
call_command("session", "fork", sys.argv[1], "--from", "mark")
"""


@pytest.mark.parametrize("moment", ["os.rename", "shutil.rmtree"])
def test_the_copy_of_a_fork_that_was_killed_while_starting_goes_with_its_source(home, moment):
    home.write("policy.toml", '[[rules]]\ntool = "write_file"\naction = "allow"')
    save_workflow(home, chain(SEED, MARK))
    source = start().run().decide("reject").run()
    folders, started = source.workspace.parent, fork(source, "mark")
    command = [sys.executable, "-c", KILLED, str(source.id), moment]
    env = child_environment(home, {"DJANGO_SETTINGS_MODULE": "correx_site.settings"})
    assert subprocess.run(command, env=env, check=False).returncode == -9
    assert len(list(folders.rglob("log.txt"))) == 3

    erase(source.id)

    assert list(folders.iterdir()) == [started.workspace]


def test_a_private_forks_result_is_not_told_to_its_public_sibling(home):
    home.write("policy.toml", '[[rules]]\ntool = "write_file"\naction = "allow"')
    save_workflow(home, chain(SEED, MARK))
    source = start().run().cancel()
    for name in ("operator", "approver-1"):
        accounts.join(name, "ops")
    public = fork(source, "mark")
    save_workflow(home, chain(SEED, MARK), top='team = "ops"')
    fork(source, "mark").run().decide().run()

    [again] = public.decide().run().requests()

    assert "only that session's team can see what it gave" in again.terms.verdict.reason


def test_a_fork_keeps_the_sources_history_starter_team_and_named_workspace(home, tmp_path):
    (site := tmp_path / "site").mkdir()
    home.write("config.toml", f'[workspaces.site]\npath = "{site}"')
    rule = 'tool = "list_dir"\nafter = { tool = "write_file" }\naction = "ask"\nself_approval = false'
    home.write("policy.toml", f"{ALLOW_ALL}[[rules]]\n{rule}")
    stages = chain(SEED, '[stages.look]\nkind = "tool"\ntool = "list_dir"\n')
    save_workflow(home, stages, top='team = "ops"\nworkspace = "site"')
    for name in ("operator", "second", "approver-1"):
        accounts.join(name, "ops")
    source = start().run().cancel()
    save_workflow(home, stages)

    forked = fork(source, "look", by=accounts.principal("second", "operator")).run()

    assert (forked.workspace, about(forked).works_in) == (site, "same_workspace")
    assert accounts.api("outsider", "operator").get(f"/sessions/{forked.id}").status_code == 404
    for starter in ("operator", "second"):
        with pytest.raises(OwnRequest):
            forked.decide(by=starter)
        assert not inbox.needing(accounts.principal(starter))
    assert forked.decide().run().row.status == "completed"
