"""Dispatching child sessions."""

import json
import re

import jsonschema

from sessions_app.guided import schemas
from tests.sessions_app.guided.conftest import save_job, save_open_ended, saved
from tests.support import accounts
from tests.support.guided import at_once, in_process, save_guided


def test_a_parent_that_closes_completes_the_children_that_did_their_last_activity(agent, home):
    save_open_ended(home, "line")
    parent = agent.start("line")
    done, arrived, midway = (parent.child("line") for _ in range(3))
    for child, activity in [(done, "last"), (arrived, "last"), (midway, "first")]:
        child.go(activity)
    for child in (done, midway):
        child.get_activity(context_tokens=1000)
    parent.go("first")
    assert done.status["status"] == "active"

    parent.go("last")

    assert [child["status"] for child in parent.view("children")] == ["completed", "running", "running"]
    assert parent.view("history")["byType"]["workflow_returned"] == 1


def test_a_child_has_its_own_bag_and_its_parent_sees_it_end(agent):
    started = agent.start_session(user_request="Do it").json
    assert started["repo_unbound"] is True
    assert "planning_folder_path" not in started
    meta = agent.on(started["session_index"])

    said = meta.dispatch_child(workflow_id="job", planning_slug="fix", repo="acme/site")
    child = agent.on(said.meta["session_index"])
    child.go("complete", variables_changed={"is_agreed": True})

    assert said.json["workflow"] == {"id": "job", "version": "1.0.0", "initialActivity": "plan"}
    assert child.status["parent"]["session_index"] == meta.index
    assert meta.view("variables") == {"user_request": "Do it"}
    assert meta.view("variables", child_index=0) == {"is_agreed": True, "user_request": "Do it"}
    assert meta.view("children")[0]["status"] == "completed"
    assert meta.view("history")["byType"]["workflow_returned"] == 1
    assert "out of range" in meta.refused("inspect_session", child_index=1)
    copy = saved(child)
    jsonschema.validate(copy, json.loads(schemas.read(f"{schemas.ROOT}/state")))
    [entry] = copy["triggeredWorkflows"]
    assert (copy["sessionIndex"], entry["status"], entry["state"]["repo"]) == (
        meta.index,
        "completed",
        "acme/site",
    )


def test_dispatching_onto_a_slug_in_use_reattaches_to_the_earlier_run(agent, home):
    earlier = agent.start("meta", repo="acme/site", user_request="Fix it").child("job", planning_slug="fix")
    earlier.go("build", variables_changed={"kept": 1})

    meta = agent.start("meta", user_request="Resume")
    said = meta.dispatch_child(workflow_id="job", planning_slug="fix").json

    assert (said["session_index"], said["current_activity"]) == (earlier.index, "build")
    assert meta.view("variables", child_index=0).items() >= {"kept": 1, "user_request": "Fix it"}.items()
    save_guided(home, "other", {"only": {}})
    other = agent.start("meta").child("other", planning_slug="fix")
    assert agent.start("meta").child("other", planning_slug="fix").index == other.index
    assert [entry["workflowId"] for entry in saved(meta)["triggeredWorkflows"]] == ["job", "other"]
    stranger = agent.start("meta", repo="acme/else")
    assert "in use for acme/site" in stranger.refused(
        "dispatch_child", workflow_id="job", planning_slug="fix"
    )


def test_runs_with_no_name_are_not_mistaken_for_each_other(agent):
    first, second = (agent.start("meta").dispatch_child(workflow_id="job").json for _ in range(2))
    assert first["session_index"] != second["session_index"]
    assert re.fullmatch(r"\d{4}-\d\d-\d\d-job", first["planning_slug"])
    assert second["planning_slug"] != first["planning_slug"]


def test_a_failed_dispatch_changes_nothing_but_the_trace(agent):
    meta = agent.start("meta")
    meta.refused("dispatch_child", workflow_id="none", planning_slug="fix", repo="acme/site")
    assert not {"repo", "planningFolderPath"} & set(meta.view("identity"))
    assert meta.get_trace().json["events"][-1]["s"] == "error"


def test_nesting_is_warned_about_and_then_refused(agent):
    session = agent.start("job")
    for depth in range(1, 17):
        said = session.dispatch_child(workflow_id="job")
        assert bool(said.warnings) == (depth > 5)
        session = agent.on(said.json["session_index"])
    assert "at most 16" in session.refused("dispatch_child", workflow_id="job")


def test_overlapping_calls_lose_nothing_and_children_get_distinct_indexes(any_home):
    save_job(any_home)
    save_guided(any_home, "meta", {"route": {}})
    agent = in_process(accounts.principal("operator", "operator"))
    meta = agent.start("meta")

    children = at_once(lambda _: meta.child("job", planning_slug="fix").index, 8)
    job = agent.on(children[0])
    at_once(lambda number: job.go("build", variables_changed={f"v{number}": number}), 20)
    resumed = at_once(lambda _: agent.start("job", planning_folder="/same").index, 4)

    assert len(set(children)) == len(meta.view("children")) == 8
    assert len(set(resumed)) == 1
    [copy] = [
        entry["state"] for entry in saved(meta)["triggeredWorkflows"] if entry["sessionIndex"] == job.index
    ]
    assert (
        job.view("variables") == copy["variables"] == {"is_agreed": False} | {f"v{n}": n for n in range(20)}
    )
