"""What an agent is served."""

import pytest
import yaml

from events_app import store
from events_app.payloads.workflows import GuidedFilePinned
from tests.support.guided import save_guided, technique_text

TOKENS = {"context_tokens": 200_000}


def is_marker(part):
    return isinstance(part, dict) and part.get("delivery") == "unchanged"


def test_the_workflow_comes_after_the_orchestrators_bundle(job):
    said = job.get_workflow()
    assert said.bundle["techniques"] == {"conduct": {"capability": "Behave."}}
    assert said.bundle["rules"] == [["careful", "Take care."]]
    assert "workflow-engine::dispatch-activity" in said.bundle["unresolved"]
    assert said.yaml["rules"] == ["Lead.", "Be honest."]
    assert said.yaml["activities"][0] == {
        "id": "plan",
        "name": "Plan",
        "required": True,
        "artifactPrefix": "01",
    }


def test_an_activity_is_served_as_written_between_its_header_and_its_batch(job):
    said = job.get_activity(**TOKENS)
    assert list(said.yaml)[:3] == ["session_index", "artifact_prefix", "activity_rules"]
    assert (said.yaml["session_index"], said.yaml["artifact_prefix"]) == (job.index, "01")
    assert said.yaml["steps"][0] == {"kind": "technique", "id": "draft", "technique": "draft"}
    assert said.yaml["batch"] == said.meta["batch"]
    assert said.meta["resource_refs"] == ["guide#form"]


def test_a_worker_is_advised_to_stop_after_three_activities_or_a_full_context(job):
    advice = []
    for activity in ("plan", "build", "complete"):
        job.go(activity)
        advice.append(job.get_activity(agent_id="worker-1", **TOKENS).meta)
    assert [meta["batch"]["may_continue"] for meta in advice] == [True, True, False]
    assert [meta["dispatch"] for meta in advice] == ["fresh", "resume", "resume"]
    assert job.get_activity(agent_id="worker-2", context_tokens=10).meta["batch"]["may_continue"] is False


def test_a_technique_is_found_by_its_step(agent, job):
    said = job.get_technique(step_id="draft", activity_id="plan")
    assert said.text.startswith("session_index: ")
    assert said.yaml["protocol"] == [{"steps": ["Use [it](guide#form)."]}]
    assert job.view("identity")["currentTechnique"] == "draft"
    assert "draft, confirm" in job.refused("get_technique", step_id="none")
    assert "no technique" in job.refused("get_technique", step_id="confirm")
    assert "declares no technique" in job.refused("get_technique")
    assert "current activity is 'plan'" in job.refused("get_technique", step_id="draft", activity_id="build")
    new = agent.start("job")
    assert new.get_technique().yaml["id"] == "conduct"
    assert "no current activity" in new.refused("get_technique", step_id="draft")


def test_a_resource_or_one_section_of_it_is_served_under_a_header(job, home):
    header, body = job.get_resource(resource_id="job/guide.md#form").text.split("\n\n", 1)
    expected = {
        "resource_id": "job/guide.md#form",
        "id": "guide",
        "version": "1.2.0",
        "session_index": job.index,
    }
    assert (yaml.safe_load(header), body) == (expected, "## Form\n\nShort.")
    assert "Section not found" in job.refused("get_resource", resource_id="guide#none")
    save_guided(home, "unlinked", {}, {"resources/note.md": "Noted."})
    assert job.get_resource(resource_id="unlinked/note").text.endswith("\n\nNoted.")


@pytest.mark.parametrize(
    "ref", ["../../private", "../private", "job/../../../private", "job/../workflow.yaml", "\0"]
)
def test_no_id_reaches_outside_the_definitions(job, home, ref):
    for path in ("private.md", "resources/private.md", "workflows/private.md"):
        home.write(path, "Private.")
    for spelling in (ref, str(home.config_dir / "private")):
        assert "Resource not found" in job.refused("get_resource", resource_id=spelling)


def test_dead_links_and_inputs_with_no_source_are_warned_about(agent, home):
    inputs = "## Inputs\n\n### bound\n\n### lost\n\n### spare\n\n*(optional)* [x](../resources/gone.md)\n"
    step = {"kind": "technique", "technique": {"name": "use", "inputs": {"bound": 1}}}
    save_guided(home, "odd", {"a": {"steps": [step]}}, {"techniques/use.md": technique_text(rest=inputs)})
    session = agent.start("odd")
    session.go("a")

    lost, gone = session.get_activity(**TOKENS).warnings

    assert "'lost'" in lost
    assert "'gone'" in gone
    assert session.get_technique(step_id="use").warnings == [lost]


def test_a_named_worker_is_not_sent_the_same_bundle_twice(job):
    def marked(**arguments):
        said = job.get_activity(**TOKENS, **arguments)
        parts = [said.bundle["techniques"]["conduct"], said.bundle["rules"], said.yaml["activity_rules"]]
        assert said.yaml["steps"]
        [all_alike] = {is_marker(part) for part in parts}
        return all_alike

    assert [marked(agent_id="worker-1"), marked(agent_id="worker-1"), marked(agent_id="worker-2")] == [
        False,
        True,
        False,
    ]
    assert not marked(agent_id="worker-1", bundle="full")
    assert [marked(), marked(), marked(bundle="reference")] == [False, False, True]


def test_a_persistent_session_gets_markers_until_it_resumes_fresh(agent):
    job = agent.start("job", context_mode="persistent", planning_folder="/fix")
    job.go("plan")

    def marked(**more):
        fetched = [job.get_technique(step_id="draft", **more), job.get_resource(resource_id="guide", **more)]
        return [said.meta.get("delivery") == "unchanged" and is_marker(said.yaml) for said in fetched]

    assert [marked(), marked(), marked(full=True)] == [[False] * 2, [True] * 2, [False] * 2]
    assert [is_marker(job.get_workflow().bundle) for _ in range(2)] == [False, True]
    agent.start("job", context_mode="fresh", planning_folder="/fix")
    assert marked(bundle="reference") == [False] * 2


def test_an_edit_adds_only_the_changed_file_to_the_log(agent, home):
    agent.start("job")
    before = store.last_id()
    home.write("workflows/job/resources/guide.md", "New.")

    assert agent.start("job").get_resource(resource_id="guide").text.endswith("New.")

    [pinned] = store.read(after=before, types=[GuidedFilePinned.type_name])
    assert pinned.payload.path == "job/resources/guide.md"


def test_a_secret_in_a_workflow_is_masked_in_what_is_pinned(agent, home, monkeypatch):
    monkeypatch.setenv("DEPLOY_KEY", "very-private-value")
    home.write("config.toml", '[secrets]\nenv = ["DEPLOY_KEY"]\n')
    home.write("workflows/job/resources/guide.md", "Use very-private-value.")
    assert agent.start("job").get_resource(resource_id="guide").text.endswith("Use [secret:DEPLOY_KEY].")


def test_a_borrowed_activity_brings_its_own_workflows_techniques(agent, home):
    save_guided(
        home, "lender", {"lent": {"techniques": ["own"]}}, {"techniques/own.md": technique_text("Lent.")}
    )
    folder = save_guided(home, "borrower", {})
    with (folder / "workflow.yaml").open("a") as manifest:
        manifest.write("activities: [lender/01-lent.yaml]\n")
    session = agent.start("borrower")
    session.go("lent")

    assert session.get_activity(context_tokens=1000).bundle["techniques"]["own"]["capability"] == "Lent."
