"""What each client frame does, and who may send it."""

import subprocess
import sys
from uuid import UUID, uuid4

import pytest
from websockets.exceptions import InvalidStatus

from correx_site.accounts import services as accounts
from correx_site.models import Token
from events_app import store
from events_app.common.actors import local_principal
from tests.sessions_app.streams.sockets import logged, opened
from tests.support import accounts as users
from tests.support import manual
from tests.support.server import Server
from tests.support.sessions import Hosted, save_workflow, start

ASKS = """
    [stages.ask]
    kind = "approval"
    message = "Ship it?"
"""


@pytest.fixture(scope="module")
def server(shared_server):
    save_workflow(shared_server.home, ASKS)
    save_workflow(shared_server.home, '[stages.child]\nkind = "workflow"\nworkflow = "job"', id="parent")
    return shared_server


@pytest.fixture(scope="module")
def admin(server):
    return server.token("all-roles", "admin")


def waiting():
    return start().wait_for("waiting")


def approval_of(session):
    [request] = session.requests()
    return {"approval_id": str(request.approval_id), "decision": "approve", "digest": request.terms.digest}


def live():
    return f"/stream?lastEventId={store.last_id()}"


def test_a_session_is_started_decided_and_followed_over_one_socket(server, admin):
    with opened(server, live(), admin) as client:
        started = client.ask("start_session", workflow_id="job")
        frames = client.until_type("session.suspended")
        frames = [frame for frame in frames if frame["session_id"] == started["session_id"]]
        [asked] = [frame["payload"] for frame in frames if frame["type"] == "approval.requested"]
        decided = client.ask(
            "approval_response",
            session_id=started["session_id"],
            approval_id=asked["approval_id"],
            decision="approve",
            digest=asked["terms"]["digest"],
        )
        frames += client.until_type("session.completed")

    assert (started["type"], started["created"], decided["approval"]["status"]) == ("ack", True, "approved")
    assert frames == logged(session_id=UUID(started["session_id"]))
    assert (
        frames
        == server.client("reader", "auditor")
        .get(f"/sessions/{started['session_id']}/events")
        .json()["results"]
    )


def test_a_start_is_acknowledged_before_any_of_its_events(server, admin):
    with opened(server, live(), admin) as client:
        for _ in range(10):
            session_id = client.ask("start_session", workflow_id="job")["session_id"]
            assert session_id not in {frame["session_id"] for frame in client.passed}


def test_a_session_goes_on_when_its_socket_drops_and_the_start_can_be_repeated(server, admin):
    request = {"workflow_id": "job", "session_id": str(uuid4())}
    with opened(server, live(), admin) as client:
        client.ask("start_session", **request)
        client.connection.close_socket()

    Hosted(UUID(request["session_id"])).wait_for("waiting").decide().wait_for("completed")
    with opened(server, live(), admin) as client:
        assert client.ask("start_session", **request)["created"] is False


@pytest.mark.parametrize(
    ("role", "can_approve", "allowed"),
    [
        ("operator", True, {"start_session", "cancel", "resume", "chat"}),
        ("approver", True, {"approval_response"}),
        ("approver", False, set()),
        ("auditor", True, set()),
        ("admin", True, {"start_session", "cancel", "resume", "chat", "approval_response"}),
        ("admin", False, {"start_session", "cancel", "resume", "chat"}),
    ],
)
@pytest.mark.parametrize("own_socket", [True, False], ids=["session", "all"])
def test_each_frame_needs_its_role(server, role, can_approve, allowed, own_socket):
    token = server.token(f"{role}-user", role, can_approve=can_approve)
    to_decide, to_cancel, failed = waiting(), waiting(), waiting().decide("reject").wait_for("failed")
    new_id = uuid4()
    attempts = {
        "chat": (to_cancel, {"text": "Carry on."}, lambda: to_cancel.events("message.received")),
        "cancel": (to_cancel, {}, lambda: to_cancel.events("session.cancelled")),
        "resume": (failed, {}, lambda: failed.events("session.resumed")),
        "approval_response": (to_decide, approval_of(to_decide), lambda: to_decide.events("approval.voted")),
        "start_session": (
            to_decide,
            {"workflow_id": "job", "session_id": str(new_id)},
            lambda: store.load(new_id),
        ),
    }
    for kind, (session, fields, effects) in attempts.items():
        address = {} if own_socket else {"session_id": str(session.id)}
        with opened(server, f"/sessions/{session.id}/stream" if own_socket else live(), token) as client:
            answer = client.ask(kind, **address | fields)
            assert client.ask("ping")["type"] == "pong"

        if kind in allowed:
            assert (answer["type"], effects()[0].actor.name) == ("ack", f"{role}-user"), answer
        else:
            is_barred_by_token = kind == "approval_response" and not can_approve
            code = "token_cannot_approve" if is_barred_by_token else "forbidden"
            assert (answer["type"], answer["code"], effects()) == ("error", code, []), answer


def test_a_frame_that_cannot_be_carried_out_changes_nothing(server, admin):
    session, other = waiting(), waiting()
    refused = [
        ("start_session", {"workflow_id": "nope"}, "unknown_workflow"),
        ("start_session", {"workflow_id": "job", "inputs": {"x": 1}}, "invalid_inputs"),
        ("cancel", {"session_id": str(other.id)}, "bad_input"),
        ("cancel", {"force": True}, "bad_input"),
        ("resume", {}, "wrong_status"),
        ("chat", {"text": " "}, "bad_input"),
        ("approval_response", approval_of(other), "not_found"),
        ("approval_response", approval_of(session) | {"approval_id": "7"}, "bad_input"),
        ("approval_response", approval_of(session) | {"actor": "someone"}, "bad_input"),
    ]
    before = session.events(), other.events()
    with opened(server, f"/sessions/{session.id}/stream", admin) as client:
        assert [client.ask(kind, **fields).get("code") for kind, fields, _ in refused] == [
            r[2] for r in refused
        ]
    with opened(server, live(), admin) as client:
        assert "session_id: is required" in client.ask("cancel")["message"]
        assert client.ask("cancel", session_id=str(uuid4()))["code"] == "not_found"

    assert (session.events(), other.events()) == before


def test_a_childs_request_can_be_decided_on_its_parents_socket(server, admin):
    parent = start("parent").wait_for("waiting")
    [child] = parent.children
    with opened(server, f"/sessions/{parent.id}/stream", admin) as client:
        assert client.ask("approval_response", **approval_of(child.wait_for("waiting")))["type"] == "ack"

    parent.wait_for("completed")


@pytest.mark.parametrize("how", ["revoke", "disable"])
def test_a_socket_closes_when_its_token_is_revoked_or_its_user_disabled(server, how):
    users.user(how, "approver")
    token, secret = accounts.create_token(local_principal(), how, can_approve=True)
    with opened(server, live(), secret) as client:
        client.ask("ping")
        if how == "revoke":
            accounts.revoke_token(local_principal(), token.id)
        else:
            accounts.set_enabled(local_principal(), how, enabled=False)
        later = start()
        frames, close_code = client.until_closed()

    assert (frames[-1]["code"], close_code) == ("unauthenticated", 4401)
    assert str(later.id) not in str(frames)


def test_a_token_that_ended_with_no_event_cannot_decide(server):
    """Expiry tells nobody, so it is the check on each frame that refuses."""
    session = waiting()
    users.user("expiring", "approver")
    token, secret = accounts.create_token(local_principal(), "expiring", can_approve=True)
    with opened(server, live(), secret) as client:
        client.ask("ping")
        Token.objects.filter(id=token.id).update(expiry=token.created)

        assert client.ask("approval_response", **approval_of(session))["code"] == "unauthenticated"
        assert client.until_closed()[1] == 4401
    assert session.events("approval.voted") == []


def test_a_browser_decides_until_it_signs_out(server):
    first, second, browser = waiting(), waiting(), users.signed_in("browser", "approver")
    headers = {"Cookie": f"correx_session={browser.cookies['correx_session'].value}", "Origin": server.url}
    with opened(server, live(), headers=headers) as client:
        assert client.ask("approval_response", **approval_of(first))["type"] == "ack"
        browser.logout()

        assert client.ask("approval_response", **approval_of(second))["code"] == "unauthenticated"
        assert client.until_closed()[1] == 4401


def test_the_manuals_client_follows_a_session_to_its_end(server, admin):
    [script] = manual.examples("reference/api", "python")
    save_workflow(server.home, '[stages.only]\nkind = "set"', id="quick")

    command = [sys.executable, "-c", script, server.ws_url, admin, "quick"]
    done = subprocess.run(command, env={}, capture_output=True, text=True, timeout=90)

    assert done.stdout.split() == ["session.started", "stage.started", "stage.completed", "session.completed"]


def test_a_users_sockets_and_frames_are_limited(server):
    limits = {"CORREX_SOCKETS_PER_USER": "1", "CORREX_REQUESTS_PER_MINUTE": "10"}
    with Server(server.home, "--no-worker", env=limits) as limited:
        token = limited.token("limited", "operator")
        with opened(limited, live(), token) as client:
            with pytest.raises(InvalidStatus, match="403"), opened(limited, live(), token):
                pass
            answers = [client.ask("ping").get("code") for _ in range(30)]

    assert (answers[0], "rate_limited" in answers) == (None, True)
