"""The MCP gateway, between a real client and real servers."""

import asyncio
import json
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.sessions_app.governed.asking import decide, rule
from tests.support import accounts
from tests.support.server import Server
from tests.support.services import wait_until

SHOP = json.dumps([sys.executable, str(Path(__file__).with_name("upstream.py"))])
CONFIG = f"""
[mcp_servers.git]
command = {json.dumps([sys.executable, "-m", "mcp_server_git"])}
gateway = true
tools.git_status.tier = "T1"

[mcp_servers.shop]
command = {SHOP}
pass_env = ["SHOP_KEY"]
gateway = true
team = "finance"

[mcp_servers.inner]
command = {SHOP}
tier = "T0"
"""
POLICY = (
    rule("allow", tool="git__git_add")
    + rule("deny", tool="git__git_reset", reason="Leave the index alone.")
    + rule("allow", agent="mcp-gateway", tool="shop__chart")
)
# Without it, a held call's stream begins only with the first ping.
WITH_PROGRESS = {"_meta": {"progressToken": 1}}


@pytest.fixture(scope="module")
def server(shared_home):
    shared_home.write("config.toml", CONFIG)
    shared_home.write("policy.toml", POLICY)
    with Server(shared_home, env={"SHOP_KEY": "sk-shop-0123456789"}) as running:
        running.lead = running.client("lead", "approver")
        running.dev, running.treasurer = (
            accounts.agent_token(name, "agent") for name in ("dev", "treasurer")
        )
        accounts.join("treasurer", "finance")
        yield running


@pytest.fixture
def repository(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    for name in ("a", "b"):
        (tmp_path / name).touch()
    return {"repo_path": str(tmp_path)}


@pytest.fixture(params=["auto", "legacy"])
def mode(request):
    return request.param


@asynccontextmanager
async def connected(server, token, mode="auto"):
    headers = {"Authorization": f"Bearer {token}"}
    async with httpx2.AsyncClient(headers=headers, timeout=90, trust_env=False, verify=False) as http:
        transport = streamable_http_client(f"{server.url}/mcp/gateway", http_client=http)
        async with Client(transport, mode=mode) as client:
            yield client


async def held(client, tool, arguments):
    """The call as a task, and the id of its request, which its progress names."""
    told = asyncio.Queue()

    async def note(progress, total, message):
        if "/ui/inbox/" in message:
            told.put_nowait(message.rpartition("/")[2])

    task = asyncio.create_task(client.call_tool(tool, arguments, progress_callback=note))
    return task, await asyncio.wait_for(told.get(), 60)


def text(result):
    return "\n".join(part.text for part in result.content if part.type == "text")


def test_git_is_allowed_denied_and_edited(server, repository, mode):
    async def use():
        async with connected(server, server.dev, mode) as client:
            names = {tool.name for tool in (await client.list_tools()).tools}
            assert ("git__git_add" in names, {name.partition("__")[0] for name in names}) == (True, {"git"})
            denied = await client.call_tool("git__git_reset", repository)
            assert (denied.is_error, "Leave the index alone." in text(denied)) == (True, True)
            for tool, arguments in [("inner__chart", {}), ("shop__chart", {}), ("git__git_status", {})]:
                assert (await client.call_tool(tool, arguments)).is_error

            adding, request = await held(client, "git__git_add", repository | {"files": ["a"]})
            assert decide(server.lead, request, arguments={"files": 7}).status_code == 400
            decide(server.lead, request, arguments=repository | {"files": ["b"]})
            assert "Edited and approved by lead" in text(await adding)
            assert "new file:   b\n\nUntracked" in text(await client.call_tool("git__git_status", repository))

            adding, request = await held(client, "git__git_add", repository | {"files": ["a"]})
            decide(server.lead, request, "reject", comment="Not yet")
            assert ((await adding).is_error, text(await adding)) == (True, "Rejected by lead: Not yet")

    asyncio.run(use())


def test_a_call_that_its_client_gives_up_is_withdrawn(server, repository, mode):
    async def use():
        async with connected(server, server.dev, mode) as client:
            adding, request = await held(client, "git__git_add", repository | {"files": ["a"]})
            adding.cancel()
            settled = await asyncio.to_thread(server.lead.get, f"/approvals/{request}?wait=8")
            assert settled.json()["status"] == "withdrawn"

    asyncio.run(use())


def test_a_cancelling_notice_is_enough_and_a_session_ends_with_its_client(server, repository):
    client = server.client("operator", "operator")
    client.headers["Accept"] = "application/json, text/event-stream"

    def message(method, params, **more):
        return {"json": {"jsonrpc": "2.0", "method": method, "params": params, **more}}

    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
    opened = client.post("/mcp/gateway", **message("initialize", hello, id=0))
    client.headers["Mcp-Session-Id"] = opened.headers["Mcp-Session-Id"]
    call = {"name": "git__git_add", "arguments": repository | {"files": ["a"]}, **WITH_PROGRESS}
    with client.stream("POST", "/mcp/gateway", **message("tools/call", call, id=1)):
        [request] = wait_until(lambda: client.get("/approvals?status=pending").json()["results"])
        client.post("/mcp/gateway", **message("notifications/cancelled", {"requestId": 1}))
        assert client.get(f"/approvals/{request['id']}?wait=8").json()["status"] == "withdrawn"
    client.delete("/mcp/gateway")
    assert client.get(f"/sessions/{request['session_id']}").json()["status"] == "completed"
    assert server.client().post("/mcp/gateway", **message("tools/list", {}, id=2)).status_code == 401


def test_a_teams_result_is_passed_on_whole_but_for_its_credential(server):
    async def use():
        async with connected(server, server.treasurer) as client:
            return await client.call_tool("shop__chart", {})

    result = asyncio.run(use())

    assert (result.content[0].data, result.structured_content) == ("aGVsbG8=", {"total": 7})
    assert text(result) == "x" * 200_000 + "[secret:SHOP_KEY]"


def test_a_call_cut_off_by_a_crash_is_repeated_only_by_a_persons_choice(server, tmp_path):
    tally, chief = tmp_path / "tally", server.client("chief", "approver")
    accounts.join("chief", "finance")
    headers = {"Authorization": f"Bearer {server.treasurer}", "Accept": "application/json, text/event-stream"}
    params = {"name": "shop__charge", "arguments": {"tally": str(tally)}, **WITH_PROGRESS}
    call = {"headers": headers, "json": {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}}

    def pending():
        return chief.get("/approvals?status=pending").json()["results"]

    with server.client().stream("POST", "/mcp/gateway", **call):
        [request] = wait_until(pending)
        assert server.lead.get(f"/approvals/{request['id']}").status_code == 404
        decide(chief, request["id"])
        wait_until(tally.exists)
        server.kill()
    server.start()

    assert "may have taken effect" in server.client().post("/mcp/gateway", **call).text
    [question] = wait_until(pending)
    assert (question["kind"], tally.read_text()) == ("unknown_outcome", "x")
    assert "may have taken effect" in server.client().post("/mcp/gateway", **call).text
    decide(chief, question["id"], option="rerun")
    wait_until(lambda: chief.get(f"/approvals/{question['id']}").json()["outcome"]["status"] == "succeeded")
    assert tally.read_text() == "xx"
