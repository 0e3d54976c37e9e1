"""Every socket and frame of the table, against a real server."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

from sessions_app.streams.consumer import KINDS
from sessions_app.streams.routing import websocket_urlpatterns
from tests.correx_site.access.scene import (
    FILES,
    PEOPLE,
    PRIVATE,
    Nowhere,
    Scene,
    filled,
    leaks,
    without_echoes,
)
from tests.correx_site.access.table import FRAMES, GATEWAY, SOCKETS
from tests.correx_site.access.test_routes import IN_TURN
from tests.sessions_app.streams.sockets import note, opened
from tests.support import accounts
from tests.support.model import say
from tests.support.server import CHECKOUT
from tests.support.services import wait_until
from tests.support.sessions import save_workflow, start


class Served(Scene):
    def settle(self, session):
        wait_until(lambda: session.events()[-1].type in ("session.suspended", "session.failed"))
        return session


@pytest.fixture(scope="module")
def scene(shared_server, shared_home):
    return Served(shared_home)


@pytest.fixture
def socket(shared_server):
    return lambda name, path="/stream": opened(shared_server, path, accounts.token(name))


def everything_so_far(client):
    """The frames up to an event that everyone sees, and that is committed only now."""
    return client.through(note(uuid4()))[:-1]


def test_the_table_has_every_socket_and_frame():
    paths = [filled(row.ask, Nowhere()).partition("?")[0].removeprefix("/") for row in SOCKETS]

    assert [route for route in websocket_urlpatterns if not any(map(route.pattern.match, paths))] == []
    assert {row.ask for row in FRAMES} == set(KINDS)


@pytest.mark.parametrize("row", SOCKETS, ids=lambda row: row.ask)
def test_each_socket_sends_what_the_table_says(scene, socket, row):
    for name, expected in zip(PEOPLE, row.answers, strict=True):
        path = filled(row.ask, scene)
        with socket(name, path) as client:
            frames = everything_so_far(client) if "lastEventId" in path else [client.next()]

        said = without_echoes(json.dumps(frames), row.ask, scene)
        first = frames[0] if frames else {"sequence": 0}
        assert (name, "events" if "sequence" in first else first.get("code", first["type"])) == (
            name,
            expected,
        )
        assert (name, leaks(name, said)) == (name, [])
        assert (filled(row.shows, scene) in json.dumps(frames)) >= (name in ("member", "auditor"))


@pytest.mark.parametrize("row", FRAMES, ids=lambda row: row.ask)
def test_each_frame_is_answered_as_the_table_says(scene, socket, row):
    expected = dict(zip(PEOPLE, row.answers, strict=True))
    for name in IN_TURN:
        fields = filled(row.body, scene)
        with socket(name) as client:
            answer = client.ask(row.ask, **fields)
            said = without_echoes(
                json.dumps([answer, client.passed, everything_so_far(client)]), row.body, scene
            )

        assert (name, answer.get("code", answer["type"]), leaks(name, said)) == (name, expected[name], [])
        if answer["type"] == "ack":
            scene.forget()


def test_the_gateway_offers_and_calls_a_teams_server_only_for_its_members(scene, shared_server, shared_home):
    command = json.dumps([sys.executable, str(CHECKOUT / "tests/sessions_app/tools/mcp_server.py")])
    shared_home.write(
        "config.toml", f'[mcp_servers.{PRIVATE}]\ncommand = {command}\ngateway = true\nteam = "finance"'
    )
    shared_home.write(
        "policy.toml",
        f'{FILES["policy.toml"]}\n[[rules]]\naction = "allow"\nagent = "*"\ntool = "{PRIVATE}__about"',
    )
    for row in GATEWAY:
        for name, expected in zip(PEOPLE, row.answers, strict=True):
            message = {"jsonrpc": "2.0", "id": 1, "method": row.ask, "params": row.body}
            accepted = {"Accept": "application/json, text/event-stream"}

            said = shared_server.client(name).post("/mcp/gateway", json=message, headers=accepted).text

            assert (name, expected in said) == (name, True), said


def test_a_named_approver_follows_that_request_and_nothing_else_of_its_session(scene, socket):
    with socket("named") as client:
        client.next()
        session = scene.start(path="named.txt")
        [request] = session.requests()
        client.ask(
            "approval_response",
            approval_id=str(request.approval_id),
            decision="approve",
            digest=request.terms.digest,
        )
        wait_until(lambda: session.events("tool.completed"))

        frames = [*client.passed, *everything_so_far(client)]

    types = [frame["type"] for frame in frames if frame["session_id"] == str(session.id)]
    assert types == ["approval.requested", "approval.voted", "approval.resolved"]


def test_a_models_text_streams_only_to_the_team(scene, socket, shared_home, model):
    shared_home.write("config.toml", model.config())
    save_workflow(
        shared_home, '[stages.one]\nkind = "agent"\nprompt = "Go."', id="talk", top='team = "finance"'
    )
    model.script(say("The ", PRIVATE))
    with socket("member") as member, socket("outsider") as outsider:
        outsider.next()
        member.ask("start_session", workflow_id="talk")

        assert "delta" in [frame["type"] for frame in member.until_type("session.completed")]
        assert everything_so_far(outsider) == []


def test_someone_who_leaves_the_team_while_waiting_is_not_told_the_outcome(scene, shared_server):
    accounts.user("waiter", "operator")
    accounts.join("waiter", "finance")
    session, client = scene.start(), shared_server.client("waiter")
    address = f"/approvals/{session.requests()[0].approval_id}"
    assert client.get(address).status_code == 200
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(client.get, f"{address}?wait=60")
        # Its round trip gives the first request the time to begin waiting.
        client.get(address)

        accounts.join("waiter")
        scene.decide(session, "reject")

        assert waiting.result().status_code == 404


def test_open_sockets_follow_a_change_of_membership_at_once(scene, socket):
    accounts.user("mover", "operator")
    session_id = scene.session

    def is_told(client):
        event_id = note(session_id)
        return event_id in [frame.get("id") for frame in everything_so_far(client)]

    with socket("mover") as everything:
        everything.next()
        assert not is_told(everything)
        accounts.join("mover", "finance")
        assert is_told(everything)
        with socket("mover", f"/sessions/{session_id}/stream") as one:
            one.through(note(session_id))
            accounts.join("mover")
            assert not is_told(everything)
            frames, code = one.until_closed()

    assert ([frame["type"] for frame in frames], code) == (["error"], 4404)


def test_a_running_server_takes_in_earlier_sessions_and_their_open_sockets(scene, socket, shared_home):
    stages = '[stages.one]\nkind = "set"'
    save_workflow(shared_home, stages)
    with socket("outsider") as everything:
        everything.next()
        earlier = start().wait_for("completed")
        with socket("outsider", f"/sessions/{earlier.id}/stream") as one:
            one.next()
            assert str(earlier.id) in json.dumps(everything_so_far(everything))

            save_workflow(shared_home, stages, top='team = "finance"')

            assert one.until_closed()[1] == 4404
        note(earlier.id)
        assert everything_so_far(everything) == []
