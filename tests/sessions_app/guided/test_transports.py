"""The real MCP client against `correx serve` and `correx mcp`."""

import json
import os
import re
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from uuid import UUID

import jsonschema
import pytest
import yaml
from mcp import MCPError

from correx_site.operations.first_start import EXAMPLES
from tests.sessions_app.streams.sockets import logged, opened
from tests.support import accounts, manual
from tests.support.guided import at_once, in_process, over_http, over_stdio
from tests.support.homes import tampering
from tests.support.server import Server, run_correx
from tests.support.services import missing

TOOLS = """discover list_workflows health_check start_session dispatch_child get_workflow next_activity
get_activity get_technique get_resource yield_checkpoint present_checkpoint respond_checkpoint
resume_checkpoint get_workflow_status inspect_session record_usage get_trace"""
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
ACCEPT = {"Accept": "application/json, text/event-stream"}
# The other scenarios call the suite's own sample tools, or test capabilities that the protocol does not have.
SCENARIOS = ["server-initialize", "ping", "tools-list", "resources-list", "dns-rebinding-protection"]


@pytest.fixture(scope="module")
def token(shared_server):
    return shared_server.token("operator", "operator", can_approve=False)


@pytest.fixture(scope="module")
def remote(shared_server, token):
    with over_http(shared_server.url, token) as agent:
        yield agent


def walk_the_example(agent):
    assert "# Walking a workflow" in agent.discover().text
    assert "review-change" in [workflow["id"] for workflow in agent.list_workflows().yaml]
    session = agent.start("review-change", user_request="Review it")
    session.go(session.get_workflow().yaml["initialActivity"])
    activity = session.get_activity(context_tokens=200_000)
    assert "unresolved" not in activity.bundle
    assert activity.meta["artifacts"] == [{"id": "review", "name": "review.md", "audience": "human"}]
    assert (activity.warnings, session.get_technique(step_id="find-faults").warnings) == ([], [])
    assert "## Questions" in session.get_resource(resource_id=activity.meta["resource_refs"][0]).text
    session.yield_checkpoint(checkpoint_id="fix-or-stop")
    session.respond_checkpoint(option_id=session.present_checkpoint().yaml["options"][1]["id"])
    session.resume_checkpoint()
    done = [{"step_id": step["id"], "output": "Done."} for step in activity.yaml["steps"]]
    assert session.go("complete", step_manifest=done, transition_condition="default").warnings == []
    assert session.status["status"] == "completed"
    return session


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_bundled_workflow_works_out_of_the_box_over_http(shared_server, token, mode):
    with over_http(shared_server.url, token, mode=mode) as agent:
        session_id = walk_the_example(agent).status["session_id"]
    events = shared_server.client("operator").get(f"/sessions/{session_id}/events").json()["results"]
    assert (events[0]["type"], events[0]["actor"]["name"]) == ("session.started", "operator")


def test_a_guided_session_is_followed_and_answered_on_the_stream(remote, shared_server):
    session = remote.start("review-change")
    session_id = session.status["session_id"]
    approver = shared_server.token("approver-1", "approver")
    session.go("review")
    session.yield_checkpoint(checkpoint_id="fix-or-stop")

    with opened(shared_server, "/stream", approver) as everything:
        snapshot = everything.next()
    assert session_id in [listed["id"] for listed in snapshot["sessions"]]
    [request] = [request for request in snapshot["approvals"] if request["session_id"] == session_id]
    with opened(shared_server, f"/sessions/{session_id}/stream", approver) as client:
        decision = {"decision": "approve", "digest": request["digest"], "option": "stop"}
        assert client.ask("approval_response", approval_id=request["id"], **decision)["type"] == "ack"
        assert session.respond_checkpoint(option_id="fix").json["resolved_option"] == "stop"
        session.go("complete")
        frames = client.passed + client.until_type("session.completed")

    assert frames == logged(session_id=UUID(session_id))[: len(frames)]


def test_all_tools_and_schemas_are_offered(remote):
    tools = {tool.name: tool for tool in remote.ask("list_tools").tools}
    assert list(tools) == TOOLS.split()
    for tool in tools.values():
        jsonschema.Draft202012Validator.check_schema(tool.input_schema)
    assert tools["get_activity"].input_schema["required"] == ["session_index", "context_tokens"]
    assert tools["next_activity"].input_schema["properties"]["step_manifest"]["items"]["required"] == [
        "step_id",
        "output",
    ]
    read = {
        resource.uri: json.loads(remote.ask("read_resource", resource.uri).contents[0].text)
        for resource in remote.ask("list_resources").resources
    }
    combined = read.pop("workflow-server://schemas")
    assert list(combined) == ["workflow", "activity", "condition", "technique", "state"]
    assert {f"workflow-server://schemas/{name}": schema for name, schema in combined.items()} == read
    for name, path in [("workflow", "workflow.yaml"), ("activity", "activities/01-review.yaml")]:
        jsonschema.validate(yaml.safe_load((EXAMPLES / "review-change" / path).read_text()), combined[name])
    with pytest.raises(MCPError, match="not found"):
        remote.ask("read_resource", "workflow-server://schemas/none")


def test_a_failure_is_a_plain_result_and_is_audited(remote, shared_server):
    said = remote.attempt("get_workflow", session_index="AAAAAA")
    assert said.is_error
    assert "session_index" not in (said.meta or {})
    assert "no tool" in remote.refused("get_everything")
    assert remote.health_check(unknown="dropped").json["status"] == "healthy"
    assert re.search("get_workflow.*unknown_session", shared_server.log)


def test_mcp_needs_an_operators_token_from_this_origin(shared_server):
    def status(client, **headers):
        return client.post("/mcp", json=PING, headers=ACCEPT | headers).status_code

    operator = shared_server.client("operator", "operator")
    assert status(operator) == 200
    assert status(shared_server.client()) == 401
    assert status(shared_server.client("approver-1", "approver")) == 403
    assert status(operator, Origin="http://elsewhere.example") == 403
    assert (
        operator.post("/mcp", content="{", headers=ACCEPT | {"Content-Type": "application/json"}).status_code
        == 400
    )


def test_twenty_parallel_writes_are_all_stored(remote):
    session = remote.start("review-change")
    with ThreadPoolExecutor(20) as threads:
        list(threads.map(lambda n: session.go("fix", variables_changed={f"v{n}": n}), range(20)))
    assert session.view("variables").items() >= {f"v{n}": n for n in range(20)}.items()
    assert session.view("identity")["seq"] == 20


def test_the_conformance_scenarios_that_apply_pass(shared_server, token, tmp_path):
    suite = os.environ.get("CORREX_CONFORMANCE")
    if not suite:
        missing("CORREX_CONFORMANCE does not name the MCP conformance suite's executable")

    class AddingTheToken(BaseHTTPRequestHandler):
        """The suite cannot send one."""

        def forward(self):
            upstream = HTTPConnection("127.0.0.1", shared_server.port, timeout=90)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            upstream.request(
                self.command, self.path, body, {**self.headers, "Authorization": f"Bearer {token}"}
            )
            with upstream.getresponse() as reply:
                self.send_response(reply.status)
                self.send_header("Content-Type", reply.getheader("Content-Type", "text/plain"))
                self.end_headers()
                self.wfile.write(reply.read())
            upstream.close()

        do_GET = do_POST = do_DELETE = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), AddingTheToken) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            for scenario in SCENARIOS:
                url = f"http://127.0.0.1:{relay.server_port}/mcp"
                command = [suite, "server", "--url", url, "--scenario", scenario]
                environment = {"PATH": os.environ["PATH"]}
                ran = subprocess.run(
                    command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=120
                )
                assert ran.returncode == 0, ran.stdout + ran.stderr
                assert re.search(r"Passed: ([1-9]\d*)/\1, 0 failed", ran.stdout), ran.stdout
        finally:
            relay.shutdown()


def test_stdio_needs_no_server_and_no_setup(tmp_path):
    from tests.support.homes import Home

    with over_stdio(Home(tmp_path), mode="legacy") as agent:
        walk_the_example(agent)
    audit = [json.loads(line) for line in (tmp_path / "mcp.log").read_text().splitlines() if line[0] == "{"]
    assert {line["outcome"] for line in audit} == {"ok"}
    assert "next_activity" in {line["name"] for line in audit}


def test_two_processes_on_postgresql_lose_no_write(postgres_home):
    with over_stdio(postgres_home) as agent:
        session = agent.start("review-change")
        both = [session, in_process(accounts.principal("operator", "operator")).on(session.index)]
        at_once(lambda n: both[n % 2].go("fix", variables_changed={f"v{n}": n}), 20)
        assert session.view("variables").items() >= {f"v{n}": n for n in range(20)}.items()


def test_the_manuals_client_configuration_is_right():
    blocks = manual.examples("reference/guided", "json")
    stdio, http = (json.loads(block)["mcpServers"]["correx"] for block in blocks)
    assert [stdio["command"], *stdio["args"]] == ["correx", "mcp"]
    assert (http["url"], list(http["headers"])) == ("http://127.0.0.1:8000/mcp", ["Authorization"])


def test_every_corpus_activity_technique_and_linked_resource_is_served(corpus, home):
    home.write("config.toml", f'[guided]\nworkflows_dir = "{corpus}"\n')
    installed = {path.parent.name for path in corpus.glob("*/workflow.yaml")}
    served = {"activities": 0, "techniques": 0, "resources": 0}

    def steps_in(parent):
        return [inner for step in parent.get("steps", []) for inner in (step, *steps_in(step))]

    with over_stdio(home) as agent:
        assert {workflow["id"] for workflow in agent.list_workflows().yaml} == installed - {"meta"}
        for workflow_id in sorted(installed):
            session = agent.start(workflow_id)
            workflow = session.get_workflow()
            texts = [workflow]
            assert "activity_load_errors" not in workflow.yaml
            assert len(workflow.yaml["activities"]) >= len(
                list(corpus.glob(f"{workflow_id}/activities/*.yaml"))
            )
            for activity in workflow.yaml["activities"]:
                session.go(activity["id"])
                texts.append(said := session.get_activity(context_tokens=200_000))
                assert "unresolved" not in workflow.bundle | said.bundle
                served["activities"] += 1
                for step in steps_in(said.yaml):
                    assert step["kind"] != "checkpoint" or step["options"]
                    if ref := step.get("technique"):
                        named, slash, _ = (ref["name"] if isinstance(ref, dict) else ref).partition("/")
                        if slash and named not in installed:
                            assert "Technique not found" in session.refused(
                                "get_technique", step_id=step["id"]
                            )
                            continue
                        texts.append(technique := session.get_technique(step_id=step["id"]))
                        assert technique.yaml["capability"]
                        served["techniques"] += 1
            everything = "".join(said.text for said in texts)
            assert not re.search(r"\]\([./\w-]*resources/[\w-]+\.md", everything)
            for ref in set(re.findall(r"\]\(([a-z][\w-]*(?:/[\w-]+)?(?:#[\w-]+)?)\)", everything)):
                if any(corpus.glob(f"*/resources/{re.split('[/#]', ref)['/' in ref]}.md")):
                    assert session.get_resource(resource_id=ref).text.split("\n\n", 1)[1]
                    served["resources"] += 1
    assert all(served.values())


def test_a_walk_from_meta_through_a_child_survives_a_restart(corpus, home):
    """The walk ends with a log that verifies and rebuilds, and is refused once that log is altered."""
    shutil.copytree(corpus, home.root / "checkout")
    home.write("config.toml", f'[guided]\ncheckpoints = "human"\nworkflows_dir = "{home.root}/checkout"\n')

    def do_activity(session, name):
        session.go(name)
        return session.get_activity(context_tokens=200_000, agent_id=f"worker-{name}").yaml

    def answer(option):
        inbox = server.client("approver-1", "approver")
        [request] = inbox.get("/approvals?status=pending").json()["results"]
        body = {
            "decision": "approve",
            "digest": request["digest"],
            "option": option or request["options"][0]["id"],
        }
        inbox.post(f"/approvals/{request['id']}/decision", json=body).raise_for_status()

    def pass_checkpoints(session, activity):
        for step in activity["steps"]:
            if step["kind"] == "checkpoint" and not {"when", "condition"} & set(step):
                if session.yield_checkpoint(checkpoint_id=step["id"]).json["status"] == "yielded":
                    answer(None)
                session.resume_checkpoint()

    with Server(home) as server:
        token = server.token("operator", "operator", can_approve=False)
        with over_http(server.url, token) as agent:
            assert (corpus / "meta/resources/bootstrap-protocol.md").read_text() in agent.discover().text
            meta = agent.start("meta", repo="acme/site", user_request="Make it lean")
            do_activity(meta, meta.get_workflow().yaml["initialActivity"])
            do_activity(meta, "initialize-session")
            dispatched = meta.dispatch_child(workflow_id="ponytail", planning_slug="lean").json
            pass_checkpoints(meta, do_activity(meta, "resolve-target"))
            do_activity(meta, "dispatch-client-workflow")
            child = agent.on(dispatched["session_index"])
            activity = do_activity(child, dispatched["workflow"]["initialActivity"])
            [gate] = [step for step in activity["steps"] if step["kind"] == "checkpoint"]
            child.yield_checkpoint(checkpoint_id=gate["id"])
            traced = meta.get_trace().json["events"]

        server.kill()
        shutil.rmtree(home.root / "checkout/ponytail")
        server.start()

        with over_http(server.url, token) as agent:
            meta, child = agent.on(meta.index), agent.on(child.index)
            assert meta.get_trace().json["events"] == traced
            assert "Only an approver" in child.refused(
                "respond_checkpoint", option_id=gate["options"][0]["id"]
            )
            answer(gate["options"][-1]["id"])
            assert child.respond_checkpoint().json["effect"] == gate["options"][-1]["effect"]
            while activity.get("transitions"):
                activity = do_activity(child, activity["transitions"][0]["to"])
                pass_checkpoints(child, activity)
                child.record_usage(activity=activity["id"], usage={"total_tokens": 5}, basis="delta")
            pass_checkpoints(meta, do_activity(meta, "end-workflow"))
            meta.record_usage(activity="end-workflow", usage={"total_tokens": 5})

            [summary] = meta.view("children")
            assert (summary["status"], summary["currentActivity"]) == ("completed", activity["id"])
            listed = server.client("operator").get("/sessions").json()["results"]
            assert [session["status"] for session in listed] == ["completed"] * 2
            copy = json.loads(Path(dispatched["planning_folder_path"], "session.json").read_text())
            assert copy["triggeredWorkflows"][0]["state"]["variables"] == child.view("variables")
            for command in ("verify", "rebuild"):
                ran = run_correx(home, command)
                assert ran.returncode == 0, ran.stdout + ran.stderr
            assert child.status["status"] == "completed"

            with tampering() as cursor:
                cursor.execute("UPDATE events SET payload = REPLACE(payload, 'Make it lean', 'Make it fat')")
            assert "fails its check" in child.refused("get_workflow")
