"""The names, schemas and results of MCP servers that were not written with Correx in mind."""

import json
import re
import sys

import pytest
from jsonschema import Draft202012Validator

from sessions_app.inference.schemas import offered
from sessions_app.tools import registry
from sessions_app.tools.doctor import check_mcp_servers
from sessions_app.tools.mcp_client import connections, names
from tests.sessions_app.tools import odd_mcp_server
from tests.sessions_app.tools.odd_mcp_server import LONG, NAMES
from tests.support.services import npm_program
from workflows_app.expressions.json_schema import certain_violations
from workflows_app.expressions.spellings import as_meant


@pytest.fixture
def odd(bench):
    bench.configure(f"[mcp_servers.odd]\ncommand = {json.dumps([sys.executable, odd_mcp_server.__file__])}")
    yield bench
    connections.keep_only({})


@pytest.mark.parametrize("server", ["odd", "s" * 32])
def test_names_are_distinct_and_do_not_depend_on_order(server):
    tools = [*NAMES, "größe", "grüße", names.marked(server, "issue.list").partition("__")[2]]

    assigned = names.assigned(server, tools)

    assert assigned == names.assigned(server, tools[::-1])
    assert len(set(assigned.values())) == len(tools)
    assert all(
        re.fullmatch(rf"{server}__[\w-]+", name, re.ASCII) and len(name) <= 64 for name in assigned.values()
    )
    assert assigned["issue.close"] == f"{server}__issue_close"
    assert assigned[f"{LONG}delete"].endswith("_delete")


def test_each_name_runs_its_own_tool_and_an_ambiguous_one_runs_none(odd):
    ran = [odd.result(name)["text"] for name in registry.expand(["odd__*"]) if name != "odd__attachments"]

    assert sorted(ran) == sorted({*NAMES, "spell"} - {"attachments"})
    assert odd.result(names.marked("odd", "issue.close"))["text"] == "issue.close"
    assert "is ambiguous. Use odd__issue_list_" in odd.failure("odd__issue_list")


@pytest.mark.parametrize(
    ("in_rule", "called"),
    [
        ("odd__issue_list", names.marked("odd", "issue.list")),
        ("odd__*_list", names.marked("odd", "issue_list")),
        (names.plain("odd", f"{LONG}delete"), names.marked("odd", f"{LONG}delete")),
        (names.marked("odd", "issue.close"), "odd__issue_close"),
    ],
)
def test_a_rule_that_knows_a_tool_by_another_name_is_a_fault_and_is_not_slipped_past(odd, in_rule, called):
    odd.home.write("policy.toml", f'[[rules]]\ntool = "{in_rule}"\naction = "deny"')

    assert "until the policy is mended" in odd.failure(called)
    assert odd.result("odd__spell", word="a")["text"] == "spell"
    [finding] = check_mcp_servers()
    assert (finding.ok, called in finding.detail) == (False, True)


def test_a_rule_for_all_of_a_servers_tools_is_no_fault(odd):
    odd.home.write("policy.toml", '[[rules]]\ntool = "odd__*"\naction = "ask"')

    assert [finding.ok for finding in check_mcp_servers()] == [True]


def test_text_in_a_resource_reaches_the_model(odd):
    assert odd.result("odd__attachments")["text"].splitlines() == [
        *("As text.", "As a blob.", "[resource demo://c left out: it is not text]", "[Report](demo://d)")
    ]


def test_the_real_reference_servers_resources_reach_the_model(bench):
    bench.configure(f"[mcp_servers.all]\ncommand = {json.dumps([npm_program('mcp-server-everything')])}")
    try:
        assert "This is a plaintext resource" in bench.result("all__get-resource-reference")["text"]
        assert (
            "This is a base64 blob"
            in bench.result("all__get-resource-reference", resourceType="Blob")["text"]
        )
    finally:
        connections.keep_only({})


def test_a_unicode_pattern_is_checked_and_disables_nothing(odd):
    assert odd.result("odd__spell", word="Größe")["data"] == {"word": "Größe"}
    assert "does not match" in odd.failure("odd__spell", word="R2")


@pytest.mark.parametrize(
    ("part", "right", "wrong"),
    [
        ({"pattern": r"^\p{L}+$"}, "Größe", "R2"),
        ({"pattern": r"^(?<year>\d{4})$"}, "2024", "24"),
        ({"pattern": "^[[:alpha:]]+$"}, "ab", "a1"),
        ({"patternProperties": {r"^\p{Lu}": {}}, "additionalProperties": False}, {"É": 1}, {"é": 1}),
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, 0.5, 0),
        ({"type": "array", "items": [{"type": "string"}, {"type": "integer"}]}, ["a", 1], ["a", "b"]),
        ({"type": "string", "required": True}, "a", []),
        ({"type": "string", "nullable": True}, None, []),
        # Only the server can judge the rest.
        ({"pattern": r"^[^]\u{1F600}$"}, "a😀", ...),
        ({"patternProperties": {r"\u{1F600}": {}}}, {"😀": 1}, ...),
        ({"type": "int"}, 1, ...),
        ({"$ref": "#/definitions/lost"}, 1, ...),
        ({"anyOf": [{"type": "map", "required": 1}]}, {"a": 1}, ...),
    ],
)
def test_a_schemas_dialect_never_disables_a_tool(part, right, wrong):
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "type": "object",
        "properties": {"x": part},
    }

    assert certain_violations(schema, as_meant(schema, {"x": right})) == []
    assert wrong is ... or certain_violations(schema, {"x": wrong})
    # Vendors refuse a request with a schema that does not pass this check.
    Draft202012Validator.check_schema(
        offered({"name": "t", "description": "", "parameters": schema})["parameters"]
    )
