"""The schema is complete, and the server keeps to it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from playwright.sync_api import expect

from correx_site.openapi.document import document
from correx_site.openapi.routes import addresses
from events_app import store
from events_app.payloads import PAYLOAD_TYPES
from tests.correx_site.test_guards import DOWNLOADS
from tests.support import sessions
from tests.support.server import CHECKOUT, Server, child_environment, run_correx

STAGES = """
[stages.write]
kind = "tool"
tool = "write_file"
args = { path = "note.txt", content = "Hello" }
next = "ship"

[stages.ship]
kind = "approval"
message = "Ship it?"
"""
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@pytest.fixture(scope="module")
def busy_server(shared_home):
    """With a completed, a failed and a waiting session, and a grant."""
    sessions.save_workflow(shared_home, STAGES)
    shared_home.write("workflows/broken.toml", "id = 1")
    grant = {"scope": "session", "duration": "1h"}
    sessions.start().run().decide(grant=grant).run().decide().run()
    sessions.start().run().decide("reject").run()
    waiting = sessions.start().run()
    with Server(shared_home) as server:
        server.known = {
            "session_id": waiting.id,
            "approval": waiting.requests()[0].approval_id,
            "grant": next(store.read_everything(types=["grant.created"])).data["grant_id"],
            "workflow_id": "job",
            "sha256": next(address for event in store.read_everything() for address in event.artifacts),
        }
        yield server


def violations(schema, reply):
    validator = Draft202012Validator(schema | {"components": document()["components"]})
    return [f"{error.json_path}: {error.message}" for error in validator.iter_errors(reply)]


def test_every_address_outside_the_pages_is_described():
    served = {address.path for address in addresses() if not address.path.startswith(("/ui", "/admin"))}

    assert served - {"/", *DOWNLOADS} == set(document()["paths"])
    for path, operations in document()["paths"].items():
        for operation in operations.values():
            assert operation.get("summary"), path
            assert any(status.startswith("2") for status in operation["responses"]), path


def test_every_event_payload_is_described_and_tied_to_its_type():
    schemas = document()["components"]["schemas"]
    described = schemas["EventPayloads"]["properties"]

    assert set(described) == set(PAYLOAD_TYPES)
    for name, payload in described.items():
        assert schemas[payload["$ref"].rpartition("/")[2]].get("description"), name
    event = {"type": "user.added", "payload": {"username": 1}}
    assert "$.payload.username: 1 is not of type 'string'" in violations(schemas["EventReply"], event)


def test_the_committed_schema_is_the_one_that_is_served(shared_home):
    served, committed = run_correx(shared_home, "schema").stdout, (CHECKOUT / "docs/openapi.json").read_text()

    is_current = json.loads(served) == json.loads(committed)
    assert is_current, "The API changed. If that is meant, run: correx schema > docs/openapi.json"


def test_real_replies_match_the_schema(busy_server):
    client, known = busy_server.client("admin", "admin"), busy_server.known
    paths = {
        path: operations["get"] for path, operations in document()["paths"].items() if "get" in operations
    }

    for path, operation in paths.items():
        item = known["grant" if path.startswith("/grants") else "approval"]
        query = {"scope": "session", "duration": "1h"} if path.endswith("grant-preview") else {}
        reply = client.get(path.format(**known, id=item), params=query)
        # A live session cannot be erased, and a call's id is its own agent's.
        status = 409 if path.endswith("/erase") else 404 if path == "/calls/{id}" else 200
        assert reply.status_code == status, path
        response = operation["responses"][str(status)]
        if shared := response.get("$ref"):
            response = document()["components"]["responses"][shared.rpartition("/")[2]]
        content = response["content"][reply.headers["Content-Type"].partition(";")[0]]
        assert not content or violations(content["schema"], reply.json()) == [], path
    for event in store.read_everything():
        assert violations({"$ref": "#/components/schemas/EventReply"}, event.as_json()) == []


def test_an_id_in_capitals_names_the_same_thing(busy_server):
    session_id = str(busy_server.known["session_id"])

    assert (
        busy_server.client("admin", "admin").get(f"/sessions/{session_id.upper()}").json()["id"] == session_id
    )


@pytest.mark.timeout(400)
def test_generated_requests_get_no_server_error_and_no_reply_outside_the_schema(busy_server, tmp_path):
    # A real session, so that its routes get past 404. `wait` is fixed, or a reply could be held for a minute.
    (tmp_path / "schemathesis.toml").write_text(
        f'[parameters]\n"path.session_id" = "{busy_server.known["session_id"]}"\n"query.wait" = 0\n'
    )
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{busy_server.url}/schema"),
        *("--header", f"Authorization: Bearer {busy_server.token('admin', 'admin')}", "--checks", CHECKS),
        *("--phases", "fuzzing", "--max-examples", "12", "--seed", "1", "--generation-database", "none"),
        *("--suppress-health-check", "all", "--warnings", "off", "--no-shrink", "--request-timeout", "90"),
    ]

    result = subprocess.run(
        command, cwd=tmp_path, env=child_environment(busy_server.home), capture_output=True, text=True
    )

    assert result.returncode == 0, result.stdout + result.stderr
    assert "Traceback" not in busy_server.log


def test_the_docs_page_works_offline_under_the_policy(busy_server, windows):
    page = windows.open(busy_server, "operator", "operator")
    requested = []
    page.on("request", lambda request: requested.append(request.url))

    page.goto("/docs")
    operation = page.locator("#operations-sessions-post_sessions")
    operation.locator("button").first.click()
    operation.get_by_role("button", name="Try it out").click()
    operation.locator("textarea").fill('{"workflow_id": "job"}')
    operation.get_by_role("button", name="Execute").click()

    expect(operation.locator(".live-responses-table tbody .response-col_status")).to_have_text("201")
    assert all(url.startswith((busy_server.url, "data:")) for url in requested)
