"""Every route, field and frame, taken past its limit on a real server.

The routes and frames are those of the access table, which must have them all, and the fields are those of the
API's schema. So a new one is tried here at once, and fails unless it has a limit.
"""

import json

import pytest
from django.urls import resolve

from events_app.common.web.parsing import MAX_BYTES, MAX_DEPTH, MAX_FORM_FIELDS, MAX_HEAD_BYTES, MAX_VALUES
from sessions_app.governed.services import MOST_NAMED
from tests.correx_site.access.scene import Nowhere, filled
from tests.correx_site.access.table import API, FRAMES, PAGES
from tests.sessions_app.governed.asking import Agent, rule
from tests.sessions_app.streams.sockets import opened
from tests.support import accounts
from tests.support.server import CHECKOUT, Server

SCHEMA = json.loads((CHECKOUT / "docs/openapi.json").read_text())
WRITES = {filled(row.ask, Nowhere()): row for row in API if row.ask.startswith("POST")}
# A webhook's body is read only if its trigger exists.
WORKFLOW = f"""
    id = "{Nowhere()["workflow"]}"
    start = "one"
    triggers.{Nowhere()["trigger"]} = {{ verify = "bearer", secret_env = "HOOK_SECRET" }}
    stages.one.kind = "set"
"""

# A value past each limit on JSON, with the status and the words of its refusal.
TOO_MUCH = {
    "large": ("a" * MAX_BYTES, 413, f"at most {MAX_BYTES:,} bytes"),
    "deep": (json.loads("[" * MAX_DEPTH + "1" + "]" * MAX_DEPTH), 400, f"at most {MAX_DEPTH} levels"),
    "many": ([0] * MAX_VALUES, 400, f"at most {MAX_VALUES:,} values"),
}
# What callers fill with anything they like, so that only the limits above hold it.
FREE = {"arguments", "body", "data", "error", "fields", "inputs", "result"}
# Filters in an address, which are only compared.
UNSTORED = {"after", "target", "workflow_id"}
BOUNDS = ("maxLength", "maxProperties", "maximum", "maxItems")
FIXED = {"enum", "const", "format", "pattern"}


@pytest.fixture(scope="module")
def server(shared_home):
    shared_home.write("workflows/hook.toml", WORKFLOW)
    shared_home.write("policy.toml", rule("deny", path="secrets/**"))
    # One bearer token then serves for the API and for the webhook.
    token = accounts.token("root", "admin")
    with Server(shared_home, env={"HOOK_SECRET": token}) as running:
        running.root_token, running.root = token, running.client()
        running.root.headers["Authorization"] = f"Bearer {token}"
        yield running


def fields_of(schema, name=""):
    """Each value that a request can hold, by its dotted name."""
    if "$ref" in schema:
        yield from fields_of(SCHEMA["components"]["schemas"][schema["$ref"].rpartition("/")[2]], name)
    elif "anyOf" in schema:
        for choice in schema["anyOf"]:
            yield from fields_of(choice, name)
    elif "properties" in schema:
        for key, inner in schema["properties"].items():
            yield from fields_of(inner, f"{name}.{key}".lstrip("."))
    elif schema.get("type") not in ("null", "boolean"):
        yield name, schema


def fields():
    """The operation, whether the field is in its query, and the field's name and schema."""
    for path, operations in SCHEMA["paths"].items():
        for method, operation in operations.items():
            for parameter in operation.get("parameters", ()):
                if parameter["in"] == "query":
                    found = fields_of(parameter["schema"], parameter["name"])
                    yield from ((method, path, True, *field) for field in found)
            for content in operation.get("requestBody", {}).get("content", {}).values():
                yield from ((method, path, False, *field) for field in fields_of(content["schema"]))


def past(schema, limit):
    """The smallest value of this type that is over the limit."""
    if schema["type"] == "object":
        return {f"/{number}": "/" for number in range(limit + 1)}
    if schema["type"] == "array":
        return [f"a{number}" for number in range(limit + 1)]
    return "a" * (limit + 1) if schema["type"] == "string" else limit + 1


def test_every_field_has_a_limit():
    unbounded = [
        (method, path, name)
        for method, path, in_query, name, schema in fields()
        if not schema.keys() & {*BOUNDS, *FIXED} and name not in (UNSTORED if in_query else FREE)
    ]
    assert unbounded == []


def test_every_field_is_refused_just_past_its_limit_with_its_name_and_the_figure(server):
    bodies = {resolve(ask.split()[1]).route: filled(row.body, Nowhere()) for ask, row in WRITES.items()}
    unclear = []
    for method, path, in_query, name, schema in fields():
        if limit := next((int(schema[bound]) for bound in BOUNDS if bound in schema), None):
            address, given = filled(path, Nowhere()), {name: past(schema, limit)}
            body = bodies[resolve(address).route] | ({} if in_query else given) if method == "post" else None
            reply = server.root.request(method, address, params=given if in_query else None, json=body)
            if reply.status_code == 404 and name in ("cursor", "limit"):
                # The list of a thing that is not there. Every list pages through one function.
                continue
            problems = reply.json().get("message", "").split("; ")
            if not any(said.startswith(f"{name}: ") and f"at most {limit:,}" in said for said in problems):
                unclear.append((method, path, name, reply.text[:200]))
    assert unclear == []


@pytest.mark.parametrize("kind", TOO_MUCH)
def test_every_route_refuses_too_much_json(server, kind):
    value, status, words = TOO_MUCH[kind]
    content, unclear = json.dumps({"data": value}), []
    for address in [*(ask.split()[1] for ask in WRITES), "/mcp/gateway"]:
        reply = server.root.post(address, content=content)
        if reply.status_code != status or words not in reply.text:
            unclear.append((address, reply.text[:200]))
    assert unclear == []


def test_every_form_refuses_a_large_body(server):
    value, status, words = TOO_MUCH["large"]
    forms = {filled(row.ask, Nowhere()).split()[1] for row in PAGES if row.ask.startswith("POST")}
    for address in (*forms, "/mcp"):
        reply = server.root.post(address, data={"text": value})
        assert (address, reply.status_code, words in reply.text) == (address, status, True)


@pytest.mark.parametrize("address", ["/calls", "/triggers/{workflow}/{trigger}", "/mcp/gateway"])
def test_a_large_body_is_refused_even_if_it_states_no_length(server, address):
    value, status, words = TOO_MUCH["large"]
    reply = server.root.post(filled(address, Nowhere()), content=iter([b" ", value.encode()]))
    assert (reply.status_code, words in reply.text) == (status, True)


@pytest.mark.parametrize("sizes", [[MAX_HEAD_BYTES], [MAX_HEAD_BYTES // 2] * 2], ids=["one", "together"])
def test_long_headers_get_an_answer(server, sizes):
    reply = server.root.get("/health", headers={f"X-{at}": "a" * size for at, size in enumerate(sizes)})
    assert (reply.status_code, f"at most {MAX_HEAD_BYTES:,} bytes" in reply.text) == (431, True)
    assert server.root.get("/health", headers={"X": "a" * (MAX_HEAD_BYTES - 1000)}).status_code == 200


def test_a_query_has_a_most_fields(server):
    reply = server.root.get("/sessions", params={f"a{number}": "" for number in range(MAX_FORM_FIELDS + 1)})
    assert (reply.status_code, f"at most {MAX_FORM_FIELDS:,} fields" in reply.text) == (400, True)


def test_the_gateway_refuses_a_long_name_without_repeating_it(server):
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "a" * 201}}
    accepted = {"Accept": "application/json, text/event-stream"}
    said = server.root.post("/mcp/gateway", json=call, headers=accepted).text
    assert ("at most 200 characters" in said, "a" * 100 in said) == (True, False)


def test_every_frame_refuses_too_much_json_and_the_socket_stays_open(server):
    with opened(server, "/stream", server.root_token) as client:
        for kind in {row.ask for row in FRAMES}:
            for value, _, words in TOO_MUCH.values():
                client.connection.send(json.dumps({"type": kind, "data": value}))
                assert words in client.until_type("error")[-1]["message"]
        assert client.ask("ping")["type"] == "pong"


@pytest.mark.parametrize(
    ("name", "tool", "key", "line"),
    [
        ("codex", "apply_patch", "command", "*** Add File: {}.txt\n"),
        ("codex", "Bash", "command", "*** Add File: {}.txt\n"),
        ("gemini", "web_fetch", "prompt", "https://{}.example.com "),
    ],
)
def test_a_governed_call_is_judged_up_to_its_most_paths_and_refused_past_them(server, name, tool, key, line):
    agent, lines = Agent(server.root, name=name), [line.format(number) for number in range(MOST_NAMED + 1)]

    assert agent.ask(tool, {key: "".join(lines[1:])}).status == "pending"
    refusal = server.root.post("/calls", json=agent.body(tool, {key: "".join(lines)}))
    assert (refusal.status_code, f"at most {MOST_NAMED:,} paths" in refusal.text) == (400, True)
