"""Loading a workflow from its folder."""

import random
import shutil

import pytest
import yaml

from correx_site.operations.first_start import EXAMPLES
from tests.support import accounts
from tests.support.guided import checkpoint_step, save_guided, technique_text
from workflows_app import registry
from workflows_app.guided import folders
from workflows_app.guided import registry as guided_registry

ACTIVITY = "id: a\nversion: 1.0.0\nname: A\n"


def test_fragments_and_borrowed_activities_resolve_in_their_home(home):
    question = {key: value for key, value in checkpoint_step("x").items() if key not in ("id", "kind")}
    loop = {
        "kind": "loop",
        "id": "each",
        "loopType": "while",
        "steps": [{"kind": "checkpoint", "id": "c", "ref": "ask"}],
    }
    save_guided(home, "meta", {}, fragments={"rules": {"base": ["One.", "Two."]}})
    save_guided(home, "lender", {"lent": {"steps": [loop]}}, fragments={"checkpoints": {"ask": question}})
    inline = {"id": "inline", "version": "1.0.0", "name": "Inline"}
    listed = {
        "activities": ["lender/01-lent.yaml", "01-own.yaml", inline],
        "rules": {"universal": [{"ref": "base"}, "Three."]},
    }
    folder = save_guided(home, "job", {"own": {}})
    (folder / "workflow.yaml").write_text(
        yaml.safe_dump({"id": "job", "version": "1.0.0", "title": "Job"} | listed)
    )

    definition = guided_registry.get("job")

    assert list(definition.activities) == ["own", "lent", "inline"]
    assert definition.worker_rules == ["One.", "Two.", "Three."]
    assert definition.activities["lent"].checkpoint("c#2").as_written() == checkpoint_step("c")


@pytest.mark.parametrize(
    ("path", "text", "field", "still_runs"),
    [
        ("workflow.yaml", "id: other\nversion: 1.0.0\ntitle: T", "id", False),
        ("workflow.yaml", "id: job\nversion: 1.0\ntitle: T", "version", False),
        ("workflow.yaml", "id: job\nversion: 1.0.0\ntitle: T\nrules: {activity: [{ref: x}]}", "rules", False),
        (
            "workflow.yaml",
            "id: job\nversion: 1.0.0\ntitle: T\nactivities: [../job/01-a.yaml]",
            "activities.0",
            False,
        ),
        ("workflow.yaml", "id: job\nversion: 1.0.0\ntitle: T\ninitialActivity: b", "initialActivity", True),
        ("workflow.yaml", "", "", False),
        ("activities/01-a.yaml", ACTIVITY + "step: []", "step", True),
        ("activities/01-a.yaml", ACTIVITY + "transitions: [{to: b}]", "transitions", True),
        (
            "activities/01-a.yaml",
            ACTIVITY + "steps: [{kind: checkpoint, id: c, ref: x}]",
            "steps.c.ref",
            True,
        ),
        ("activities/01-a.yaml", ACTIVITY + "steps: [{kind: checkpoint, id: c}]", "steps.0", True),
        (
            "activities/01-a.yaml",
            ACTIVITY + "steps: [{kind: action, id: c}, {kind: action, id: c}]",
            "",
            True,
        ),
        (
            "activities/01-a.yaml",
            ACTIVITY + "steps: [{kind: technique, technique: t}]",
            "steps.t.technique",
            True,
        ),
        ("activities/02-b.yaml", ACTIVITY, "id", True),
        ("techniques/t.md", technique_text(""), "capability", True),
    ],
)
def test_a_fault_names_its_file_and_field(home, path, text, field, still_runs):
    save_guided(home, "meta", {})
    save_guided(home, "job", {"a": {}})
    written = home.write(f"workflows/job/{path}", text)

    entry = registry.find("job")

    assert [(fault.file, fault.field) for fault in entry.faults] == [(str(written), field)]
    assert (entry.graph is not None) == still_runs


def test_any_damage_to_a_definition_gives_faults_and_no_crash(home):
    chance = random.Random(7)
    folder = shutil.copytree(EXAMPLES / "review-change", home.config_dir / "workflows/review-change")
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    values = [
        "",
        "null",
        "[]",
        "{}",
        "[1]",
        "1",
        "{a: 1}",
        "x",
        "'::'",
        "a/b",
        "!!str {}",
        "&a",
        "[{ref: '::'}]",
    ]
    faulty = 0
    for _ in range(150):
        path = chance.choice(files)
        original = path.read_text()
        lines = original.splitlines()
        at = chance.randrange(len(lines))
        lines[at] = chance.choice(["", f"{lines[at].partition(':')[0]}: {chance.choice(values)}"])
        path.write_text("\n".join(lines))
        faulty += bool(guided_registry.entry_at(folder).faults)
        path.write_text(original)
    assert 30 < faulty < 150


def test_a_file_as_windows_saves_it_gives_the_same_version(home):
    folder = save_guided(home, "job", {"a": {}}, {"techniques/t.md": technique_text("Déjà vu.")})
    clean = guided_registry.get("job").hash
    for path in [*folder.rglob("*.yaml"), *folder.rglob("*.md")]:
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert guided_registry.get("job").hash == clean

    (folder / "techniques/t.md").write_text(technique_text("Déjà vu."), encoding="utf-16")
    assert [fault.message for fault in registry.find("job").faults] == ["is not UTF-8 text"]


def test_a_link_out_of_the_folder_and_a_huge_file_are_not_read(home):
    folder = save_guided(home, "job", {"a": {}}, {"resources/big.md": "x" * (folders.MAX_FILE_BYTES + 1)})
    (folder / "resources/out.md").symlink_to(home.write("private.md", "Private."))
    (folder / "resources/all").symlink_to(home.config_dir)

    big, out = registry.find("job").faults

    assert "larger than" in big.message
    assert "leads out" in out.message
    assert not any("Private" in file.text for file in guided_registry.get("job").folder.files.values())


def test_a_workflow_is_parsed_once_until_it_changes(home):
    save_guided(home, "job", {"a": {}})
    first = guided_registry.get("job")
    assert guided_registry.get("job") is first
    save_guided(home, "job", {"a": {"name": "B"}})
    assert guided_registry.get("job").activities["a"].activity.name == "B"


def test_a_workflows_dir_that_is_missing_is_a_fault(home):
    home.write("config.toml", '[guided]\nworkflows_dir = "nowhere"\n')
    assert [fault.field for entry in registry.entries() for fault in entry.faults] == ["guided.workflows_dir"]


def test_a_guided_workflow_is_listed_and_drawn_like_any_other(home):
    ready = {"type": "not", "condition": {"type": "simple", "variable": "x", "operator": "exists"}}
    save_guided(home, "job", {"plan": {"transitions": [{"to": "build", "condition": ready}]}, "build": {}})

    [edge] = registry.find("job").graph.edges

    assert (edge.source, edge.target, edge.label) == ("plan", "build", "NOT (x exists)")
    assert accounts.api("operator", "operator").get("/workflows/job").json()["kind"] == "guided"
    assert "<svg" in accounts.signed_in("operator").get("/ui/workflows/job").text


def test_every_corpus_workflow_loads_with_no_fault(corpus, home):
    home.write("config.toml", f'[guided]\nworkflows_dir = "{corpus}"\n')
    entries = registry.entries()
    assert {entry.id for entry in entries} == {path.parent.name for path in corpus.glob("*/workflow.yaml")}
    assert [fault for entry in entries for fault in entry.faults] == []
    assert all(entry.graph.nodes for entry in entries)


def test_a_default_of_another_type_is_kept_and_noticed(home):
    defaults = {"quoted": "0", "plain": 0, "unset": None}
    declared = [{"name": name, "type": "number", "defaultValue": value} for name, value in defaults.items()]

    entry = guided_registry.entry_at(save_guided(home, "job", {"a": {}}, variables=declared))

    [notice] = entry.notices
    assert "'quoted' is declared as number" in notice.message
    assert (entry.faults, guided_registry.get("job").defaults) == ((), defaults)
