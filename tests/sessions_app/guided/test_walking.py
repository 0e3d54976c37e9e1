"""Starting, moving through and looking at a session."""

import re
import shutil
from pathlib import Path

import pytest

from events_app import store
from sessions_app import services
from sessions_app.guided import state_as_json
from sessions_app.models import Session
from tests.sessions_app.guided.conftest import id_of, save_job, save_open_ended, saved
from tests.support import accounts
from tests.support.guided import checkpoint_step, in_process, save_guided

DONE = [{"step_id": "draft", "output": "Drafted."}, {"step_id": "confirm", "output": "Asked."}]


def test_a_session_starts_with_its_defaults_and_is_listed_like_any_other(agent):
    said = agent.start_session(workflow_id="job", repo="git@example.com:acme/site.git", user_request="Do it")

    index = said.json["session_index"]
    assert re.fullmatch("[A-Z2-7]{6}", index)
    assert said.meta == {"session_index": index, "validation": {"status": "valid", "warnings": []}}
    assert said.json["repo"] == "acme/site"
    assert agent.on(index).view("variables") == {"is_agreed": False, "user_request": "Do it"}
    assert agent.on(index).view("identity")["seq"] == 0
    agent.start("job")
    api = accounts.api("operator", "operator")
    [listed] = api.get(f"/sessions?session_index={index}").json()["results"]
    assert api.get(f"/sessions/{listed['id']}").json()["session_index"] == index
    assert (listed["id"], listed["kind"], listed["status"]) == (said.json["session_id"], "guided", "running")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"workflow_id": "jbo"}, "did you mean 'job'"),
        ({"workflow_id": "../workflows/job"}, "not found"),
        ({"planning_folder": "plans/one"}, "absolute"),
        ({"planning_folder": "/plans/.."}, "slug"),
        ({"planning_folder": "/plans/a\0b"}, "slug"),
        ({"repo": "site"}, "owner/name"),
        ({"workflow": "job"}, "unknown key"),
        ({"user_request": "\ud800"}, "surrogate"),
        ({"user_request": "x" * 5_000_000}, "at most"),
    ],
)
def test_a_bad_start_names_its_cause_and_changes_nothing(agent, arguments, cause):
    before = store.last_id()
    assert cause in agent.refused("start_session", **arguments)
    assert store.last_id() == before


def test_only_an_operator_may_call_and_only_on_a_known_index(job):
    assert "operator role" in in_process(accounts.principal("approver-1", "approver")).refused("discover")
    assert "session_index" in job.on("abc").refused("get_workflow")
    assert "no session" in job.on("AAAAAA").refused("get_workflow")


def test_the_caller_never_chooses_where_the_planning_folder_is(agent, home, tmp_path):
    def folder(slug, **more):
        hint = str(tmp_path / "elsewhere" / slug)
        return agent.start_session(workflow_id="job", planning_folder=hint, **more).json[
            "planning_folder_path"
        ]

    assert folder("one") == str(home.data_dir / "planning/one")
    home.write(
        "config.toml", f'[guided]\nplanning_dir = "plans"\ncheckouts."acme/site" = "{tmp_path}/site"\n'
    )
    assert folder("two") == str(home.config_dir / "plans/two")
    assert folder("three", repo="acme/site") == str(tmp_path / "site/.engineering/artifacts/planning/three")
    assert not (tmp_path / "elsewhere").exists()


def test_a_planning_folder_that_cannot_be_written_is_a_warning(agent, home, tmp_path):
    (home.data_dir / "planning").mkdir()
    (home.data_dir / "planning/one").symlink_to(tmp_path)

    [warning] = agent.start_session(workflow_id="job", planning_folder="/one").warnings

    assert "session.json could not be written" in warning
    assert not (tmp_path / "session.json").exists()


def test_a_known_slug_resumes_its_session(agent):
    first = agent.start("job", planning_folder="/a/fix", repo="acme/site", user_request="One")
    first.go("plan")

    again = agent.start("meta", planning_folder="/b/fix/", user_request="Two", agent_id="second")

    assert again.index == first.index
    assert again.view("identity").items() >= {"workflowId": "job", "agentId": "second"}.items()
    assert again.status["variables"]["user_request"] == "Two"
    assert "already bound" in agent.refused("start_session", planning_folder="/fix", repo="acme/other")


def test_a_session_finishes_on_its_pinned_version(agent, job, home):
    folder = save_job(home, version="2.0.0", rules={"activity": ["Changed."]})
    said = job.get_activity(context_tokens=1000)
    assert said.yaml["activity_rules"] == ["Work.", "Be honest."]
    assert "2.0.0" in said.warnings[0]

    shutil.rmtree(folder)

    assert "Short." in job.get_resource(resource_id="guide").text
    assert job.go("complete").json["name"] == "Complete"


def test_resuming_takes_up_a_new_version_and_its_new_defaults(agent, home):
    job = agent.start("job", planning_folder="/fix")
    job.go("plan", variables_changed={"is_agreed": True})
    declared = [{"name": name, "type": "boolean", "defaultValue": False} for name in ("is_agreed", "is_new")]
    save_job(home, version="2.0.0", variables=declared)

    assert agent.start_session(planning_folder="/fix").json["workflow"]["version"] == "2.0.0"
    assert job.view("variables") == {"is_agreed": True, "is_new": False}


@pytest.mark.parametrize("last", ["complete", "__terminal__"])
def test_a_finished_session_reports_completed(job, last):
    assert (job.status["status"], job.status["completed_activities"]) == ("active", [])

    job.go(last)

    assert (job.status["status"], job.status["completed_activities"]) == ("completed", ["plan"])
    assert Session.objects.get().status == state_as_json(id_of(job))["status"] == "completed"
    assert job.attempt("get_activity", context_tokens=1000).is_error == (last == "__terminal__")
    assert state_as_json(id_of(job), until=3)["currentActivity"] == ""


@pytest.mark.parametrize(("option", "status"), [("close", "completed"), ("back", "active")])
def test_the_usage_of_the_last_activity_completes_a_session_that_owes_nothing(agent, home, option, status):
    back = {"id": "back", "label": "Back", "effect": {"transitionTo": "first"}}
    save_open_ended(home, "line", checkpoint_step("end", options=[{"id": "close", "label": "Close"}, back]))
    line = agent.start("line")

    def after_usage(activity="last"):
        line.record_usage(activity=activity, usage={})
        return line.status["status"]

    assert "__terminal__" in line.go("last").json["note"]
    line.get_activity(context_tokens=1000)
    assert after_usage() == "active"
    line.yield_checkpoint(checkpoint_id="end")
    assert after_usage() == "blocked"
    line.respond_checkpoint(option_id=option)
    assert after_usage("first") == "active"

    assert after_usage() == after_usage() == status
    is_completed = status == "completed"
    assert (saved(line)["status"] == Session.objects.get().status == "completed") == is_completed
    assert line.view("history")["byType"].get("workflow_completed", 0) == is_completed


def test_a_repeated_move_is_a_retry_until_work_is_done(job):
    def entries():
        return job.view("history")["byType"]["activity_entered"]

    job.go("build", step_manifest=DONE)
    job.go("build", step_manifest=DONE)
    assert (entries(), job.status["completed_activities"]) == (2, ["plan"])

    job.get_activity(context_tokens=1000)
    job.go("build", step_manifest=DONE)
    assert entries() == 3


def test_what_an_agent_reports_is_kept(job):
    outcome = {"activity_id": "plan", "outcome": "Planned."}
    job.go("build", variables_changed={"new": {"a": ["{b}", None, "\0"]}}, activity_manifest=[outcome])
    job.go("plan", activity_manifest=[outcome | {"outcome": "Later."}], progress_published=False)

    assert job.view("variables", variable="new") == {"a": ["{b}", None, "\0"]}
    assert job.view("summary")["activities"] == {
        "completed": ["plan", "build"],
        "skipped": [],
        "current": "plan",
        "outcomes": [{"activity": "plan", "outcome": "Planned."}],
        "progress_mark_unpublished": ["plan"],
        "progress_mark_unreported": ["build"],
    }


def test_variables_have_a_limit(job):
    job.go("build", variables_changed={"one": "x" * 600_000})
    assert "at most 1,000,000" in job.refused(
        "next_activity", activity_id="plan", variables_changed={"two": "x" * 600_000}
    )


@pytest.mark.parametrize(
    ("arguments", "warning"),
    [
        ({}, None),
        ({"transition_condition": "is_agreed == true"}, None),
        ({"activity_id": "complete", "transition_condition": "default"}, None),
        ({"variables_changed": {"is_agreed": "{later}", "undeclared": 1}}, None),
        ({"transition_condition": "default"}, "which is 'is_agreed == true'"),
        ({"step_manifest": None}, "without a step_manifest"),
        ({"step_manifest": DONE[:1]}, "missing steps of 'plan': confirm"),
        ({"step_manifest": DONE[::-1]}, "out of order"),
        ({"step_manifest": [*DONE, {"step_id": "x", "output": "y"}]}, "unknown steps: x"),
        ({"step_manifest": [DONE[0], {"step_id": "confirm", "output": " "}]}, "empty output for: confirm"),
        ({"agent_id": "another"}, "not fetched: draft"),
        ({"activity_manifest": []}, "is empty"),
        ({"activity_manifest": [{"activity_id": "x", "outcome": "y"}]}, "unknown activity"),
        ({"activity_manifest": [{"activity_id": "plan", "outcome": ""}]}, "empty outcome"),
        (
            {"activity_manifest": [{"activity_id": "plan", "outcome": "y", "transition_condition": "z"}]},
            "does not have",
        ),
        ({"variables_changed": {"no_default": True}}, "declared as number"),
        ({"variables_changed": {"is_agreed": None}}, "of type null"),
        (
            {"artifacts_produced": [{"id": "a", "name": "a.md", "path": "../a.md"}]},
            "outside the planning folder",
        ),
    ],
)
def test_a_doubtful_move_takes_effect_with_a_warning(job, arguments, warning):
    job.get_technique(step_id="draft")
    job.yield_checkpoint(checkpoint_id="confirm")
    job.respond_checkpoint(option_id="yes")

    said = job.next_activity(**{"activity_id": "build", "step_manifest": DONE} | arguments)

    assert [warning in text for text in said.warnings] == ([True] if warning else [])
    assert job.status["completed_activities"] == ["plan"]


def test_an_unexpected_route_or_file_is_warned_about(agent, home):
    save_guided(home, "line", {"a": {"transitions": [{"to": "b"}]}, "b": {}, "c": {}})
    line = agent.start("line")
    assert "initialActivity" in line.go("b").warnings[0]
    assert line.go("a", step_manifest=[]).warnings == []
    assert "no transition to 'c'" in line.go("c", step_manifest=[]).warnings[0]
    for name in ("01-plan.md", "stray.md"):
        Path(line.view("identity")["planningFolderPath"], name).touch()
    [warning] = line.go("a", step_manifest=[], artifacts_produced=[{"id": "p", "name": "plan.md"}]).warnings
    assert warning.endswith("artifact: stray.md.")
    assert "Activity not found" in line.refused("next_activity", activity_id="d")


def test_a_cancelled_session_can_be_read_but_not_moved(agent):
    meta = agent.start("meta")
    child = meta.child("job")
    child.go("plan")
    child.yield_checkpoint(checkpoint_id="confirm")

    services.cancel_session(accounts.principal("operator", "operator"), id_of(meta))

    assert child.status["status"] == "aborted"
    assert "cancelled" in child.refused("respond_checkpoint", option_id="yes")
    assert accounts.api("operator").get("/approvals").json()["results"][0]["status"] == "withdrawn"


def test_only_delta_usage_is_summed(job):
    for basis, tokens in [("delta", 10), ("delta", 5), ("cumulative", 70), ("cumulative", 90), (None, 1000)]:
        usage = {"input_tokens": tokens, "output_tokens": "many"}
        said = job.record_usage(activity="plan", usage=usage, basis=basis, agent_id="worker-1")
    job.go("build")
    job.go("complete")

    view = job.view("usage")

    assert said.json["usage_events"] == 5
    assert view["totals"] == {"input_tokens": 15}
    assert view["cumulative_latest_by_agent"]["worker-1"]["input_tokens"] == 90
    assert (view["unstated_basis"], view["activities_without_usage"]) == (1, ["build"])
    assert view["rows"][0]["wall_clock_ms"] <= view["elapsed_ms"]
    assert job.view("usage", agent_id="worker-2")["rows"] == []


def test_trace_tokens_carry_each_call_once_and_cannot_be_forged(agent):
    job = agent.start("job")
    first = job.go("plan").meta["trace_token"]
    job.refused("get_activity", context_tokens=0)
    job.get_resource(resource_id="guide", agent_id="worker-1")
    assert job.status
    second = job.go("build").meta["trace_token"]
    foreign = agent.start("job").go("plan").meta["trace_token"]

    trace = job.get_trace(trace_tokens=[first, second, f"A{first}", foreign, "é"]).json

    calls = [(event["name"], event["s"]) for event in trace["events"]]
    assert calls == [
        ("start_session", "ok"),
        ("next_activity", "ok"),
        ("get_activity", "error"),
        ("get_resource", "ok"),
    ]
    assert len(trace["token_errors"]) == 3
    assert "another session" in trace["token_errors"][1]
    assert job.get_trace().json["events"][:4] == trace["events"]
    assert job.get_trace(agent_id="worker-1").json["event_count"] == 1


def test_with_no_meta_discover_gives_correxs_own_instructions(home):
    agent = in_process(accounts.principal("operator", "operator"))
    assert "# Walking a workflow" in agent.discover().text
    protocol = "---\nname: bootstrap-protocol\n---\nBegin here.\n"
    save_guided(home, "meta", {"route": {}}, {"resources/bootstrap-protocol.md": protocol})
    assert agent.discover().text.endswith(f"start_session\n\n{protocol}")


def test_the_list_leaves_out_meta_and_names_what_does_not_load(agent, home):
    listed = [{"id": "job", "title": "Job", "version": "1.0.0"}]
    assert agent.list_workflows().yaml == listed
    path = home.write("workflows/broken/workflow.yaml", "id: broken\n")
    said = agent.list_workflows().yaml
    assert said["workflows"] == listed
    assert str(path).endswith(said["load_errors"][0]["file"])
