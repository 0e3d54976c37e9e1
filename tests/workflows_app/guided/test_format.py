"""The folder format: YAML, activities, techniques and resources."""

import json
import random
import shutil

import pytest
import yaml

from correx_site.operations.first_start import EXAMPLES
from events_app.common.config.faults import FaultyFile
from tests.support import accounts
from tests.support.guided import checkpoint_step, save_guided, technique_text
from workflows_app import registry
from workflows_app.guided import folders
from workflows_app.guided import registry as guided_registry
from workflows_app.guided.composition import Composer
from workflows_app.guided.file_set import File, Folder
from workflows_app.guided.resources import Resources
from workflows_app.guided.techniques import parse_technique
from workflows_app.guided.yaml_text import dump_yaml, parse_yaml

ACTIVITY = "id: a\nversion: 1.0.0\nname: A\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


def library(**workflows):
    return {
        name: Folder(name, {path: File(text) for path, text in files.items()})
        for name, files in workflows.items()
    }


def with_rules(*names, capability="Does it."):
    return technique_text(
        capability, "## Rules\n\n" + "".join(f"### {name}\n\n{capability}\n\n" for name in names)
    )


def test_yaml_is_read_as_version_1_2():
    text = "a: [no, on, 010, 0x1F, 2024-01-02, 1:30, 1e3, .inf, ~, True]\nno: &x {1: b}\nc: *x\n"
    scalars = ["no", "on", 10, 31, "2024-01-02", "1:30", 1000.0, ".inf", None, True]
    assert parse_yaml(text, "f") == {"a": scalars, "no": {"1": "b"}, "c": {"1": "b"}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BOMB, "aliases expand"),
        ("[" * 100_000, "nest"),
        ("a: &a " + "[" * 60 + "]" * 60 + "\nb: [[[[[[*a]]]]]]", "nested more than 64"),
        ("a: &a [*a]", "alias"),
        ("a: 1\na: 2", "line 2: .*'a' appears twice"),
        ("a: !!binary aGk=", "tags"),
        ("[a]: 1", "must be text"),
        ("a: \0", "control characters"),
        ("é:\n\tb: 1", "line 2: .*not tabs"),
        ("a: 1\nb:\xa0c\nd: 2", "no-break space on line 2"),
    ],
    ids=range(10),
)
def test_yaml_that_is_unsafe_or_ambiguous_is_refused_with_its_cause(text, cause):
    with pytest.raises(FaultyFile, match=cause):
        parse_yaml(text, "f")


def test_what_is_written_reads_back_the_same_in_either_yaml_version():
    chance = random.Random(7)
    bits = [
        "08",
        "no",
        "1e3",
        "0o7",
        "\n",
        "\n\n---\n\n",
        " ",
        "é",
        "#",
        ": ",
        "...",
        "\t",
        "\x85",
        "😀",
        "a",
    ]
    for _ in range(500):
        data = {key: "".join(chance.choices(bits, k=chance.randrange(5))) for key in "ab"}
        text = dump_yaml(data) + dump_yaml({"c": 1})
        assert parse_yaml(text, "f") == yaml.safe_load(text) == data | {"c": 1}
        assert "\n\n---\n\n" not in text


def test_a_technique_is_cut_at_its_headings():
    rest = (
        "## INPUTS\n\n### depth\n\nHow far.\n\n#### default\n\n`3`\n\n#### unit\n\nLevels.\n\n"
        "## Outputs\n\n### report\n\n#### artifact\n\n`{name}-report.md`\n\n#### audience\n\n`human`\n\n"
        "## Protocol\n\n### 1. Look\n\nFirst read.\n\n- One\n  and more\n  1. Nested\n\n"
        "```\n## Rules\n- code\n```\n\n"
        "### 2. Think\n\nOnly prose.\n\n## Notes\n\nIgnored.\n"
    )
    assert parse_technique("t", technique_text(rest=rest), "f").model_dump(exclude_defaults=True) == {
        "id": "t",
        "version": "1.0.0",
        "capability": "Does it.",
        "inputs": [
            {"id": "depth", "description": "How far.", "components": {"unit": "Levels."}, "default": "3"}
        ],
        "protocol": [
            {"title": "Look", "steps": ["First read.", "One and more", "Nested\n```\n## Rules\n- code\n```"]},
            {"title": "Think", "steps": ["Only prose."]},
        ],
        "outputs": [{"id": "report", "artifact": {"name": "{name}-report.md"}, "audience": "human"}],
    }


@pytest.mark.parametrize(
    ("text", "field"),
    [
        ("## Capability\n\nDoes it.", "metadata.version"),
        (technique_text(""), "capability"),
        (technique_text(rest="## Output(s)\n"), "Output(s)"),
        (technique_text(rest="## Outputs\n### a\n#### artifact\n../a.md"), "outputs.0.artifact.name"),
    ],
)
def test_an_invalid_technique_names_its_field(text, field):
    with pytest.raises(FaultyFile) as raised:
        parse_technique("t", text, "f")
    assert raised.value.faults[0].field == field


def test_any_markdown_gives_a_technique_or_a_fault_and_loses_no_step():
    chance = random.Random(7)
    shapes = [
        "### {}",
        "#### {}",
        "- {}",
        "  1. {}",
        "{}",
        "",
        "```",
        "    {}",
        "| {} |",
        "> {}",
        "---",
        "<b>{}",
    ]
    for _ in range(300):
        lines = [chance.choice(shapes).format(f"w{number}w") for number in range(chance.randrange(14))]
        parsed = parse_technique("t", technique_text(rest="## Protocol\n" + "\n".join(lines)), "f")
        kept = json.dumps(parsed.model_dump())
        assert all(
            f"w{n}w" in kept for n, line in enumerate(lines) if "w" in line and not line.startswith("### ")
        )


def test_a_ref_is_looked_for_in_its_group_then_its_workflow_then_meta():
    places = {
        "job": ["plan/draft", "draft", "git/push"],
        "meta": ["draft", "shared", "git/TECHNIQUE", "git/pull"],
    }
    files = {
        name: {f"techniques/{path}.md": technique_text(f"{name} {path}") for path in paths}
        for name, paths in places.items()
    }
    files["job"]["techniques/shared.md"] = "Invalid, so not found."
    composer = Composer(library(**files), reader="job")

    def found(ref, activity="build"):
        result = composer.find_for_step(ref, activity, "job")
        return result and result.technique.capability

    assert [found("draft", "plan"), found("draft"), found("shared")] == [
        "job plan/draft",
        "job draft",
        "meta shared",
    ]
    assert [found("git::push"), found("git::pull"), found("git")] == [
        "job git/push",
        "meta git/pull",
        "meta git/TECHNIQUE",
    ]
    assert [found("meta/draft"), found("meta::git::pull")] == ["meta draft", "meta git/pull"]
    assert [found("job::git::pull"), found("../meta/draft"), found("job/../../meta/techniques/draft")] == [
        None
    ] * 3


def test_a_technique_inherits_from_the_contracts_of_its_own_workflow():
    def contract(name):
        rest = f"## Inputs\n### shared\n{name}\n### {name}\n"
        rest += f"## Protocol\n### Initial\n{name}\n### Final\n{name}\n"
        return technique_text(rest=f"{rest}## Rules\n### rule\n{name}")

    pull = technique_text(rest="## Inputs\n### root\nOwn [x](../../resources/guide.md#a)\n## Protocol\nPull.")
    meta = {"techniques/TECHNIQUE.md": contract("root"), "techniques/git/TECHNIQUE.md": contract("group")}
    folders = library(
        job={"techniques/TECHNIQUE.md": contract("job")}, meta=meta | {"techniques/git/pull.md": pull}
    )
    composer = Composer(folders, reader="job")

    composed = composer.compose(composer.find("git::pull", "job"))

    assert composed["inputs"] == [{"id": "root", "description": "Own [x](meta/guide#a)"}]
    assert composed["inherited_inputs"]["items"] == [
        {"id": "shared", "description": "group"},
        {"id": "group"},
    ]
    assert [block["steps"][0] for block in composed["protocol"]] == [
        "root",
        "group",
        "Pull.",
        "group",
        "root",
    ]
    assert composed["rules"] == {"rule": "group"}


def test_a_bundle_brings_named_rules_first_and_only_the_matches_of_a_prefix():
    job = {"techniques/TECHNIQUE.md": with_rules("root"), "techniques/git/push.md": with_rules("push")}
    meta = {
        "techniques/conduct.md": with_rules("care-a", "care-b", "other"),
        "techniques/style.md": with_rules("rest", "named"),
    }
    refs = ["git::push", "conduct::care", "style::named", "none", "git::push"]

    bundle = Composer(library(job=job, meta=meta), reader="job").bundle(refs, "job")

    assert bundle.techniques == {"job/git::push": {"capability": "Does it."}}
    assert [name for name, _ in bundle.rules] == ["care-a", "care-b", "named", "push", "root", "rest"]
    assert bundle.unresolved == ["none"]


def test_an_anchor_selects_a_section_and_code_hides_no_heading():
    text = "---\nname: handbook\n---\n```\n## A: b_c\n```\n## A:  b_c!\nOne\n### Inner\nTwo\n## Next\n"
    resource = Resources(library(job={"resources/guide.md": text})).get("handbook#a-b_c", "job")
    assert (resource.id, resource.text) == ("handbook", "## A:  b_c!\nOne\n### Inner\nTwo")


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
