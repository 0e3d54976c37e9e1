"""Each fault names its file and field, and suggests a fix."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from events_app.common.config.faults import FaultyFile
from events_app.common.config.toml import MAX_FILE_BYTES, read_text
from workflows_app.expressions import json_schema
from workflows_app.hosted import loader, reference_checks
from workflows_app.hosted.inputs import InvalidInputs, complete_inputs

GOOD = """
id = "job"
start = "test"

[inputs.task]
type = "string"

[inputs.tries]
type = "integer"
default = 2

[stages.test]
kind = "tool"
tool = "shell"
args = { command = "pytest -q" }
next = [{ when = "stages.test.exit_code == 0", to = "ship" }, { to = "fix" }]

[stages.fix]
kind = "agent"
prompt = "{{ inputs.task }}"
tools = ["read_file"]
output = { type = "object" }
checks = [{ that = "size(data) > 0" }]
next = "each"

[stages.each]
kind = "workflow"
workflow = "job"
for_each = "[1, 2]"
inputs = { task = "{{ item }} {{ index }}" }

[stages.ship]
kind = "approval"
message = "Ship?"
options = [{ id = "now", label = "Now" }, { id = "later", label = "Later" }]
on_reject = "fix"
"""


def faults(text):
    try:
        workflow = loader.load(text, "job.toml").workflow
    except FaultyFile as error:
        return list(error.faults)
    return reference_checks.faults_of(workflow, "job.toml", {"job": workflow})


def test_a_good_file_has_no_faults():
    assert faults(GOOD) == []


@pytest.mark.parametrize(
    ("old", "new", "field", "says"),
    [
        ("start =", "strat =", "strat", "unknown key (did you mean 'start'?)"),
        ("prompt =", "Prompt =", "stages.fix.Prompt", "did you mean 'prompt'?"),
        ('{ to = "fix" }', '{ too = "fix" }', "stages.test.next.1.too", "did you mean 'to'?"),
        ('message = "Ship?"', "", "stages.ship.message", "is required"),
        ('"agent"', '"agnet"', "stages.fix.kind", "did you mean 'agent'?"),
        ('kind = "agent"', "", "stages.fix.kind", "expected one of: agent, approval"),
        ('["read_file"]', '"read_file"', "stages.fix.tools", "must be a list, not a string"),
        ('on_reject = "fix"', "timeout = 30", "stages.ship.timeout", "a duration with a unit"),
        ('on_reject = "fix"', 'approvals = "2"', "stages.ship.approvals", "without quotes"),
        ('id = "job"', 'id = "a/b"', "id", "not a usable id"),
        ('id = "job"', 'id = "job"\nhosts = ["https://example.com"]', "hosts.0", "not a host name"),
        ('start = "test"', 'start = "tset"', "start", "did you mean 'test'?"),
        ('to = "ship"', 'to = "shop"', "stages.test.next.0.to", "did you mean 'ship'?"),
        ('next = "each"', 'next = "eech"', "stages.fix.next", "did you mean 'each'?"),
        ('on_reject = "fix"', 'on_expire = "fax"', "stages.ship.on_expire", "unknown stage 'fax'"),
        ('next = "each"', "", "stages.each", "unreachable"),
        ('{ to = "fix" }', '{ to = "fix" }, { to = "ship" }', "stages.test.next.2", "never tried"),
        ("ship", "ship-it", "stages.ship-it", "not a usable stage id"),
        ('"later"', '"now"', "stages.ship.options.1", "listed twice"),
        ('"later"', '""', "stages.ship.options.1", "empty id"),
        ("== 0", "= 0", "stages.test.next.0.when", "not valid CEL at column"),
        ('"[1, 2]"', '"{{ inputs.task }}"', "stages.each.for_each", "leave out {{ }}"),
        ("stages.test.exit", "stages.tests.exit", "stages.test.next.0.when", "did you mean 'test'?"),
        ("== 0", "== ok", "stages.test.next.0.when", "quote it if it is text"),
        ("size(data)", "size(item)", "stages.fix.checks.0.that", "unknown name 'item'"),
        ("inputs.task }}", "inputs.task }", "stages.fix.prompt", "not valid Jinja at line 1"),
        ("inputs.task }}", "inputs.task | uper }}", "stages.fix.prompt", "No filter named 'uper'"),
        ("inputs.task }}", "inputs['taks'] }}", "stages.fix.prompt", "did you mean 'task'?"),
        ("inputs.task }}", "task }}", "stages.fix.prompt", "did you mean 'inputs.task'?"),
        (
            'for_each = "[1, 2]"\ninputs = { task = "{{ item }} ',
            'inputs = { task = "',
            "stages.each.inputs.task",
            "index",
        ),
        ("pytest -q", "pytest {{ inputs.task }}", "stages.test.args.command", "use `argv`"),
        ("pytest -q", "{% if 1 %}x{% endif %}", "stages.test.args.command", "never templated"),
        ('command = "pytest -q"', "timeout = 5", "stages.test.args", "either `command` or `argv`"),
        ('-q"', '-q", argv = ["ls"]', "stages.test.args", "either `command` or `argv`"),
        ('tool = "shell"', 'tool = "shel"', "stages.test.tool", "did you mean 'shell'?"),
        ('"read_file"', '"readfile"', "stages.fix.tools.0", "did you mean 'read_file'?"),
        ("command =", "comand =", "stages.test.args.comand", "did you mean 'command'?"),
        ('-q"', '-q", timeout = "soon"', "stages.test.args", "timeout: 'soon'"),
        ('-q"', '-q", timeout = 2024-01-01', "stages.test.args.timeout", "put it in quotes"),
        ('"shell"\nargs = { command = "pytest -q" }', '"read_file"', "stages.test.args.path", "is required"),
        ('workflow = "job"', 'workflow = "jobs"', "stages.each.workflow", "did you mean 'job'?"),
        ("{ task =", "{ try = 1, task =", "stages.each.inputs.try", "is not an input of job"),
        ("{ task =", "{ tries =", "stages.each.inputs.task", "is required by job"),
        ('"string"', '"text"', "inputs.task", "not a valid JSON Schema"),
        ('"string"', '"string"\npattern = "("', "inputs.task", "not a valid JSON Schema"),
        ('"string"', '"string"\nrequired = true', "inputs.task.required", "unless it has a `default`"),
        ("default = 2", "defualt = 2", "inputs.tries.defualt", "did you mean 'default'?"),
        ("default = 2", 'default = "2"', "inputs.tries.default", "not of type 'integer'"),
        ("default = 2", "default = nan", "inputs.tries.default", "JSON cannot hold"),
        ('type = "object"', '"$ref" = "other.json"', "stages.fix.output", "nothing is fetched"),
        ('"Ship?"', "\u201cShip?\u201d", "", "use straight quotes"),
        ('"Ship?"', r'"C:\Users"', "", "single quotes"),
        ('id = "job"', 'id =\u00a0"job"', "", "hidden character"),
    ],
)
def test_one_mistake_is_one_fault(old, new, field, says):
    assert old in GOOD
    [fault] = faults(GOOD.replace(old, new))

    assert (fault.file, fault.field) == ("job.toml", field)
    assert says in str(fault)


@pytest.mark.parametrize("command", ["docker ps --format '{{.Names}}'", "echo ${#PATH}", "printf '{%s}' a"])
def test_braces_that_belong_to_the_command_are_no_placeholder(command):
    assert faults(GOOD.replace("pytest -q", command)) == []


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("a = " + "[" * 50_000, "nested more than"),
        ("a = " + "[" * 40 + "]" * 40, "nested more than"),
        ("a" + ".a" * 400_000 + " = 1", "nested more than"),
        ("a = " + "9" * 10_000, "not valid TOML"),
        (GOOD + "".join(f'[stages.s{n}]\nkind = "set"\n' for n in range(500)), "more than 500"),
        # Their faults do not show, since they are counted before any is checked.
        (GOOD + "".join(f'[triggers.t{n}]\ncron = "?"\n' for n in range(101)), "more than 100"),
        (GOOD + "".join(f"[stages.test.fields.f{n}]\n" for n in range(101)), "more than 100"),
    ],
    ids=["unclosed", "lists", "key", "number", "stages", "triggers", "fields"],
)
def test_a_file_past_a_limit_is_refused(text, says):
    [fault] = faults(text)

    assert says in fault.message


def test_what_is_not_a_small_text_file_is_a_fault(tmp_path):
    (tmp_path / "large").write_bytes(b" " * (MAX_FILE_BYTES + 1))
    (tmp_path / "utf-16").write_text(GOOD, encoding="utf-16")
    os.mkfifo(tmp_path / "pipe")

    for name, says in {
        "large": "larger than",
        "utf-16": "save it as UTF-8",
        "pipe": "ordinary",
        "gone": "read",
    }.items():
        with pytest.raises(FaultyFile, match=says):
            read_text(tmp_path / name)


_LINES = GOOD.splitlines()
_VALUES = [
    "1",
    '""',
    "true",
    "[]",
    "{}",
    "[1]",
    "[[{}]]",
    "1979-05-27",
    "inf",
    '"{{"',
    '{ "$ref" = "#" }',
    '"\\u0000"',
]
_VALUES += ['{ "$id" = 1 }', '{ "$ref" = "#/type", type = "object" }', '{ "$schema" = "x" }', "{ kind = [] }"]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.integers(0, len(_LINES) - 1), st.sampled_from(_VALUES), min_size=1, max_size=2))
def test_any_damaged_file_loads_or_has_faults_and_never_crashes(changes):
    lines = [
        f"{line.partition(' = ')[0]} = {changes[at]}" if at in changes and " = " in line else line
        for at, line in enumerate(_LINES)
    ]

    assert all(fault.file == "job.toml" and fault.message for fault in faults("\n".join(lines)))


def test_inputs_get_their_defaults():
    assert complete_inputs(loader.parse(GOOD, ""), {"task": "é"}) == {"task": "é", "tries": 2}


def test_bad_inputs_are_all_named():
    with pytest.raises(InvalidInputs) as refusal:
        complete_inputs(loader.parse(GOOD, ""), {"taks": "x", "tries": "x" * 100_000})

    for part in ("did you mean 'task'?", "task is required", "must be a whole number"):
        assert part in refusal.value.message
    assert len(refusal.value.message) < 1000


def test_a_reference_is_never_fetched(tmp_path):
    (tmp_path / "schema.json").write_text("{}")

    [violation] = json_schema.violations({"$ref": (tmp_path / "schema.json").as_uri()}, 1)

    assert "does not contain" in violation
