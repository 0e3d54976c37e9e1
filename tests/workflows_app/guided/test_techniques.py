"""Techniques and resources: their markdown, and how a ref finds them."""

import json
import random

import pytest

from events_app.common.config.faults import FaultyFile
from tests.support.guided import technique_text
from workflows_app.guided.composition import Composer
from workflows_app.guided.file_set import File, Folder
from workflows_app.guided.resources import Resources
from workflows_app.guided.techniques import parse_technique


def library(**workflows):
    return {
        name: Folder(name, {path: File(text) for path, text in files.items()})
        for name, files in workflows.items()
    }


def with_rules(*names, capability="Does it."):
    return technique_text(
        capability, "## Rules\n\n" + "".join(f"### {name}\n\n{capability}\n\n" for name in names)
    )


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
