import json
import shutil
from urllib.parse import urlsplit
from xml.etree import ElementTree

from correx_site.cases import suite
from correx_site.operations import validate
from correx_site.operations.first_start import EXAMPLES
from events_app import store
from sessions_app import stand_ins
from tests.support import manual
from tests.support.guided import save_guided
from tests.support.server import run_correx
from tests.support.services import free_port
from tests.support.sessions import save_workflow


def test_the_bundled_cases_and_the_manuals_pass_and_leave_the_installation_alone(home):
    home.write("workflows/repair.toml", manual.examples("reference/workflows", "toml")[0])
    manuals = home.write("tests/repair.toml", manual.examples("reference/testing", "toml")[0])
    before = store.last_id()

    reports = list(suite.run(suite.find([EXAMPLES / "tests", manuals])))

    assert [report for report in reports if not report.passed] == []
    assert {report.path.stem for report in reports} >= {
        "review-change",
        *(file.stem for file in EXAMPLES.glob("*.toml")),
    }
    assert validate.check_path(manuals)[0].faults == ()
    assert (store.last_id(), stand_ins.world) == (before, None)
    assert not (home.data_dir / "workspaces").exists()


def test_nothing_is_contacted_and_no_tool_runs(home, model, played, tmp_path):
    port = urlsplit(model.url).port
    (site := tmp_path / "site").mkdir()
    home.write(
        "config.toml",
        f"""{model.config()}
        [workspaces.site]
        path = "{site}"
        [mcp_servers.desk]
        command = ["touch", "{site}/started"]
        tools = {{ "look.up" = {{ tier = "T1" }} }}
        [credentials.local]
        hosts = ["127.0.0.1:{port}"]
        bearer_env = "NOT_SET_ANYWHERE"
        """,
    )
    home.write("policy.toml", '[[rules]]\ntool = ["shell", "http_request"]\naction = "allow"')
    top = f'workspace = "site"\nhosts = ["127.0.0.1:{port}"]'
    tools = '["shell", "http_request", "http_fetch", "desk__*"]'
    save_workflow(home, f'[stages.work]\nkind = "agent"\nprompt = "Go"\ntools = {tools}', top=top)
    url = f"http://127.0.0.1:{port}/v1/models"

    assert played(f"""
        results = [{{ tool = "shell" }}, {{ tool = "http_request" }}, {{ tool = "desk__look_up" }}]
        decisions = [{{ decision = "reject" }}]
        [[replies]]
        calls = [
            {{ tool = "shell", args = {{ command = "touch {site}/ran" }} }},
            {{ tool = "http_request", args = {{ method = "GET", url = "{url}", credential = "local" }} }},
            {{ tool = "desk__look_up" }},
            {{ tool = "desk__close" }},
        ]
        [[replies]]
        text = "Done."
        [expect]
        calls = [
            {{ tool = "shell", verdict = "allowed" }},
            {{ tool = "http_request", verdict = "allowed" }},
            {{ tool = "desk__look_up", verdict = "allowed" }},
            {{ tool = "desk__close", verdict = "asked" }},
        ]
    """) == [""]
    assert (list(site.iterdir()), model.requests, model.health_checks) == ([], [], 0)


def test_the_clock_passes_over_waits_and_each_failure_says_what_differs(home, played):
    home.write("policy.toml", '[[rules]]\npath = "*.pem"\naction = "deny"')
    save_workflow(
        home,
        """
        [stages.soak]
        kind = "wait"
        duration = "3d"
        next = "green"
        [stages.green]
        kind = "wait"
        signal = "ci"
        timeout = "1h"
        next = "review"
        [stages.review]
        kind = "approval"
        message = "Ship?"
        approvals = 2
        approvers = ["release"]
        self_approval = false
        next = "save"
        [stages.save]
        kind = "tool"
        tool = "write_file"
        args = { path = "{{ stages.green.data.file }}", content = "x" }
        on_error = "noted"
        [stages.noted]
        kind = "set"
        """,
    )
    signal = 'signals = [{ name = "ci", data = { file = "key.pem" }, after = "59m" }]\n'
    approve = 'decisions = [{ decision = "approve", after = "23h" }]\n'

    denied, late, waiting, own, wrong, unscripted, unused, misspelt = played(
        signal + approve + 'expect.calls = [{ tool = "write_file", verdict = "denied" }]',
        signal.replace("59m", "61m") + 'expect = { status = "failed", failure = "expired" }',
        signal + 'expect = { status = "waiting", path = ["soak", "green", "review"] }',
        signal
        + 'decisions = [{ decision = "approve", by = ["starter"] }]\nstarter_groups = ["release"]\n[expect]',
        signal + approve + '[expect]\npath = ["soak"]\noutputs.green.data.file = "a"\ncalls = []',
        signal.replace("key.pem", "a")
        + 'decisions = [{decision = "approve"}, {decision = "approve"}]\n[expect]',
        signal + approve + 'results = [{ tool = "shell" }]\n[expect]',
        "[expect]\npth = []",
    )

    assert (denied, late, waiting) == ("", "", "")
    assert "starter could not decide `Ship?`. You started this session" in own
    assert wrong.splitlines() == [
        "path differs",
        "  expected: soak",
        "  got:      soak > green > review > save > noted",
        "outputs.green.data.file differs",
        '  expected: "a"',
        '  got:      "key.pem"',
        "call 1 differs",
        "  expected: no more calls",
        '  got:      denied write_file {"content": "x", "path": "key.pem"}',
    ]
    # `on_error` must not catch a gap in the script.
    assert unscripted.startswith("No result is left for write_file")
    assert unused == "Number 1 of [[results]] was never used."
    assert "expect.pth: unknown key (did you mean 'path'?)" in misspelt


def test_a_call_that_is_interrupted_asks_what_became_of_it(home, played):
    home.write("policy.toml", '[[rules]]\ntool = "shell"\naction = "allow"')
    save_workflow(home, '[stages.deploy]\nkind = "tool"\ntool = "shell"\nargs = { command = "deploy" }')

    assert played("""
        results = [{ tool = "shell", interrupted = true }]
        decisions = [{ decision = "approve", option = "done" }]
        expect.outputs.deploy.treated_as_done = true
    """) == [""]


def test_a_guided_case_fails_on_a_move_that_the_workflow_lacks(home, played, tmp_path):
    home.write("config.toml", f'[guided]\nplanning_dir = "{tmp_path}/planning"')
    save_guided(
        home, "job", {"one": {"transitions": [{"to": "two", "isDefault": True}]}, "two": {}, "three": {}}
    )
    move = "[[replies]]\n"
    move += 'calls = [{ tool = "next_activity", args = { activity_id = "%s", step_manifest = [] } }]\n'

    right, wrong = played(
        *(move % "one" + move % to + '[expect]\nstatus = "waiting"' for to in ("two", "three"))
    )

    assert (right, "'one' has no transition to 'three'" in wrong) == ("", True)
    assert not (tmp_path / "planning").exists()


def test_the_command_needs_no_installation_and_reports_to_ci(home, tmp_path):
    save_workflow(home, '[stages.say]\nkind = "set"\nvalues = { text = "\'\\u001b<b>\'" }')
    home.write("tests/good.toml", '\ufeffworkflow = "job"\r\n[expect]\r\n')
    home.write("tests/more/bad.toml", 'workflow = "job"\ntitle = "Says & hi"\nexpect.outputs.say.text = "hi"')
    checkout = shutil.move(home.config_dir, tmp_path / "checkout")
    absent = f"127.0.0.1:{free_port()}"
    env = {
        "CORREX_DATA_DIR": str(tmp_path / "none"),
        "DATABASE_URL": f"postgres://nobody@{absent}/none",
        "REDIS_URL": f"redis://{absent}",
    }

    result = run_correx(home, "test", ".", "--junit", "out/report.xml", env=env, cwd=checkout)
    nothing = run_correx(home, "test", env=env)

    assert (result.returncode, result.stderr) == (1, "")
    assert result.stdout.splitlines()[-1] == "1 passed, 1 failed."
    good, bad = ElementTree.parse(checkout / "out/report.xml").iter("testcase")
    assert (good.get("name"), len(good), bad.get("name")) == ("good", 0, "Says & hi")
    assert json.dumps("\x1b<b>") in bad.find("failure").text
    assert (nothing.returncode, "Found no case" in nothing.stderr) == (1, True)
    assert not (tmp_path / "none").exists()
    assert not home.config_dir.exists()
