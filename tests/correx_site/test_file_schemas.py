"""`correx schema KIND`, checked as an editor would use it."""

import json
import re
import tomllib

import pytest
from jsonschema import Draft7Validator

from correx_site.operations import file_schemas, first_start
from tests.correx_site.test_commands import correx
from tests.support import manual


@pytest.fixture(scope="module")
def editors():
    return {kind: Draft7Validator(json.loads(correx("schema", kind)[0])) for kind in file_schemas.KINDS}


def complaints(editor, text):
    return [error.message for error in editor.iter_errors(tomllib.loads(text))]


@pytest.mark.parametrize("kind", file_schemas.KINDS)
def test_every_key_has_a_description(editors, kind):
    schema = editors[kind].schema
    Draft7Validator.check_schema(schema)
    tables = {kind: schema} | schema["$defs"]

    assert [
        f"{name}.{key}"
        for name, table in tables.items()
        for key, about in table.get("properties", {}).items()
        if not about.get("description")
    ] == []


def test_each_starter_file_points_at_a_schema_that_accepts_it(home):
    first_start.write_starter_files(lambda line: None)
    (home.config_dir / "schemas/policy.json").write_text("of an older release")
    first_start.write_starter_files(lambda line: None)

    # That one is added to the end of a policy.
    files = [file for file in home.config_dir.rglob("*.toml") if file.name != "coding-agents.toml"]
    assert {file.parent.name for file in files} == {"config", "workflows", "tests"}
    for file in files:
        directive, pointed_at = file.read_text().partition("\n")[0].split()[:2]
        assert directive == "#:schema", file
        editor = Draft7Validator(json.loads((file.parent / pointed_at).read_text()))
        uncommented = re.sub(r"^# (?=\[|\w+ = )", "", file.read_text(), flags=re.M)
        assert complaints(editor, uncommented if file.parent == home.config_dir else file.read_text()) == []


def test_no_whole_file_in_the_manual_is_marked_as_wrong(editors):
    checked = set()
    for page in manual.HAND_WRITTEN:
        for text in manual.blocks(page.read_text(), "toml"):
            keys = tomllib.loads(text).keys()
            marks = {"workflow": {"id", "start"}, "policy": {"rules"}, "test": {"expect"}}
            kind = next((kind for kind, needed in marks.items() if needed <= keys), "config")
            if keys <= editors[kind].schema["properties"].keys():
                assert complaints(editors[kind], text) == [], page.name
                checked.add(kind)

    assert checked == set(file_schemas.KINDS)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("workflow", 'id = "a"\nstart = "s"\n[stages.s]\nkind = "agent"\npromt = "Go"'),
        ("policy", '[[rules]]\naction = "ask"\nprefix = "git status"'),
        ("config", '[tools]\ntimeout = "ten minutes"'),
        ("test", 'workflow = "a"\n[expect]\nstatus = "done"'),
    ],
)
def test_a_mistake_is_marked(editors, kind, text):
    assert complaints(editors[kind], text)
