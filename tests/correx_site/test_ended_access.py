"""A request that is held open ends with the token or the sign-in that it came with."""

import asyncio
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import httpx2
import pytest

from correx_site.accounts import services
from correx_site.models import Token
from events_app import store
from events_app.common.actors import SYSTEM, local_principal
from events_app.payloads.chat import MessageAnswered
from events_app.store import sql
from tests.events_app.admin.reading import EVENTS
from tests.sessions_app.governed.asking import Agent
from tests.sessions_app.governed.test_gateway import connected, held, text
from tests.support import accounts
from tests.support.server import Server
from tests.support.services import wait_until

GIT = f"[mcp_servers.git]\ncommand = {json.dumps([sys.executable, '-m', 'mcp_server_git'])}\ngateway = true"


@pytest.fixture(scope="module")
def server(shared_home):
    shared_home.write("config.toml", GIT)
    with Server(shared_home) as running:
        yield running


def last_asked():
    return sql.fetch("SELECT max(at) FROM governed_signs_of_life", [])


def revoke(name):
    services.revoke_token(local_principal(), Token.objects.get(user__username=name).id)


def disable(name):
    services.set_enabled(local_principal(), name, enabled=False)


@pytest.mark.parametrize("end", [revoke, disable])
def test_a_waiting_call_and_a_waiting_reader_are_refused_at_once(server, end):
    client = server.client(name := f"dev-{end.__name__}", "operator")
    call = Agent(client).bash("make deploy")
    first = last_asked()

    with ThreadPoolExecutor(2) as pool:
        reading = pool.submit(client.get, f"/approvals/{call.approval_id}?wait=60", timeout=30)
        asking = pool.submit(client.post, "/calls?wait=60", json=call.body, timeout=30)
        wait_until(lambda: last_asked() != first)
        end(name)

        assert (asking.result().status_code, reading.result().status_code) == (401, 401)


def test_a_call_that_the_gateway_holds_is_withdrawn(server, tmp_path):
    token, lead = accounts.agent_token("client", "agent"), server.client("lead", "approver")

    async def use():
        async with connected(server, token) as client:
            adding, request = await held(client, "git__git_add", {"repo_path": str(tmp_path), "files": ["a"]})
            await asyncio.to_thread(revoke, "client")
            assert "no longer good" in text(await asyncio.wait_for(adding, 20))
            return request

    assert lead.get(f"/approvals/{asyncio.run(use())}?wait=20").json()["status"] == "withdrawn"


def test_a_download_breaks_off(server):
    large = [MessageAnswered(text=f"{number:04}" * 2**18) for number in range(40)]
    store.append(uuid4(), large, actor=SYSTEM, after=0)
    client, cookies = server.client(), accounts.signed_in("auditor", "auditor").cookies
    client.cookies.update({key: each.value for key, each in cookies.items()})
    client.get(EVENTS)
    form = {"csrfmiddlewaretoken": client.cookies["csrftoken"]}

    with client.stream("POST", f"{EVENTS}export.jsonl", data=form) as reply:
        accounts.user("auditor", "operator")
        with pytest.raises(httpx2.TransportError):
            reply.read()
