"""Events reach every socket, once and in order. This process writes; another serves."""

import asyncio
import json
from contextlib import ExitStack, suppress
from uuid import uuid4

import psutil
import pytest
from asgiref.testing import ApplicationCommunicator
from websockets.exceptions import ConnectionClosed, InvalidStatus

from correx_site.accounts import services as accounts
from events_app import store
from events_app.common.actors import Role, local_principal
from events_app.common.web.parsing import MAX_BYTES
from events_app.envelope import SYSTEM_STREAM
from tests.sessions_app.streams.sockets import PATIENCE, ids, logged, note, opened
from tests.support import accounts as users


@pytest.fixture(scope="module")
def token(shared_server):
    return shared_server.token("operator", "operator")


def live():
    return f"/stream?lastEventId={store.last_id()}"


def test_a_sessions_stream_starts_at_its_first_event_and_holds_no_others(shared_server, token):
    mine, other = uuid4(), uuid4()
    note(mine, 3, "é\0<b>" * 500)
    note(other)
    with opened(shared_server, f"/sessions/{mine}/stream", token) as client:
        frames = [client.next() for _ in range(3)]
        note(other)
        frames += client.through(note(mine))

    assert frames == logged(session_id=mine)


def test_a_cursor_from_another_session_resumes_in_the_right_place(shared_server, token):
    mine = uuid4()
    note(mine, 3)
    cursor = note(uuid4())
    last = note(mine, 2)
    with opened(shared_server, f"/sessions/{mine}/stream?lastEventId={cursor}", token) as client:
        assert ids(client.through(last)) == [last - 1, last]


def test_a_burst_reaches_a_slow_client_and_one_that_reconnects(shared_server, token):
    """The burst is larger than the kernel's buffers and the socket's mailbox together."""
    start, streams = store.last_id(), [uuid4(), uuid4()]
    with opened(shared_server, live(), token, slow=True) as slow:
        with opened(shared_server, live(), token) as leaving:
            for batch in range(50):
                last = note(streams[batch % 2], 100, "x" * 1500)
            first_half = leaving.through(start + 2500)
        with opened(shared_server, f"/stream?lastEventId={first_half[-1]['id']}", token) as returning:
            second_half = returning.through(last)
        slowly = slow.through(last)

    assert len(slowly) == 5000
    assert slowly == first_half + second_half == logged(start)


def test_a_client_that_reads_nothing_costs_the_server_little_memory(shared_server, token):
    stream, server = uuid4(), psutil.Process(shared_server.process.pid)
    with ExitStack() as sockets:
        stalled = [sockets.enter_context(opened(shared_server, live(), token, slow=True)) for _ in range(5)]
        reading = sockets.enter_context(opened(shared_server, live(), token))
        start, before = store.last_id(), server.memory_info().rss
        for _ in range(12):
            last = note(stream, 20, "x" * 100_000)
            # In step with a client that reads, so that the others are offered each event as it comes.
            reading.through(last)
        growth = server.memory_info().rss - before

        # Unbounded, the five would hold over 100 MB.
        assert growth < 60_000_000
        assert ids(stalled[0].through(last)) == list(range(start + 1, last + 1))


def test_a_client_that_sends_without_reading_is_made_to_wait(shared_server, token):
    ping = b'{"type":"ping","request_id":"' + b"x" * 200 + b'"}'
    # With a mask of zeros, a frame's payload goes as it is.
    burst = (b"\x81\xfe" + len(ping).to_bytes(2, "big") + bytes(4) + ping) * 1000
    flooding = shared_server.token("flooding", "operator")
    with opened(shared_server, live(), flooding, slow=True) as client:
        tcp, sent = client.connection.socket, 0
        tcp.settimeout(0.5)
        with suppress(TimeoutError):
            while sent < 60_000_000:
                tcp.sendall(burst)
                sent += len(burst)
        client.connection.close_socket()

    assert sent < 60_000_000


@pytest.mark.parametrize(
    ("frame", "code", "says"),
    [
        ("", "bad_input", "not valid JSON"),
        ("{", "bad_input", "not valid JSON"),
        (b"\xff", "bad_input", "not UTF-8"),
        ("[]", "bad_input", "JSON object"),
        ("{}", "bad_input", "type: is required"),
        ('{"type": ["ping"]}', "bad_input", "type: is required"),
        ('{"type": "cancle"}', "unknown_frame", "did you mean 'cancel'?"),
        ('{"type": "ping", "request_id": {}}', "bad_input", "request_id"),
        ('{"type": "chat", "text": "\\ud800"}', "bad_input", "lone surrogate"),
        ('{"type": "ping", "request_id": "\\ud800"}', "bad_input", "lone surrogate"),
        ('{"type": "chat", "text": NaN}', "bad_input", "finite"),
        pytest.param("[" * 100_000, "bad_input", "nested", id="deep"),
        pytest.param(" " * (MAX_BYTES + 1), "too_large", "at most", id="large"),
    ],
)
def test_a_bad_frame_gets_an_error_and_the_socket_stays_open(shared_server, token, frame, code, says):
    with opened(shared_server, live(), token) as client:
        client.connection.send(frame)
        error = client.next()

        assert (error["type"], error["code"]) == ("error", code)
        assert says in error["message"]
        assert client.ask("ping")["type"] == "pong"


def test_a_request_id_comes_back_even_from_a_frame_that_is_refused_unread(shared_server, token):
    with opened(shared_server, live(), token) as client:
        for request_id, text in [("a", "\ud83d"), (0.25, float("nan")), (7, "x" * MAX_BYTES)]:
            client.connection.send(json.dumps({"type": "chat", "text": text, "request_id": request_id}))
            error = client.next()

            assert (error["type"], error["request_id"]) == ("error", request_id)


def test_every_frame_but_a_ping_leaves_an_audit_line(shared_server):
    with opened(shared_server, live(), shared_server.token("audited", "operator")) as client:
        client.ask("ping")
        client.ask("nonsense")

    lines = [line for line in shared_server.log.splitlines() if "audited" in line]
    assert not any("ping" in line for line in lines)
    assert any("unknown_frame" in line for line in lines)


@pytest.mark.parametrize(
    ("path", "code", "close_code"),
    [
        ("/stream?lastEventId=soon", "bad_input", 4400),
        ("/stream?lastEventId=-1", "bad_input", 4400),
        ("/stream?lastEvent=1", "bad_input", 4400),
        (f"/stream?lastEventId={10**30}", "cursor_ahead", 4400),
        ("/sessions/11111111-1111-4111-8111-111111111111/stream", "not_found", 4404),
        (f"/sessions/{SYSTEM_STREAM}/stream", "forbidden", 4403),
    ],
)
def test_a_socket_that_cannot_be_served_is_told_why(shared_server, token, path, code, close_code):
    with opened(shared_server, path, token) as client:
        [error], closed_with = client.until_closed()

    assert (error["code"], closed_with) == (code, close_code)


@pytest.mark.parametrize("path", ["/stream", f"/sessions/{SYSTEM_STREAM}/stream"])
@pytest.mark.parametrize("given", [None, "crx_unknown"])
def test_someone_signed_out_gets_no_socket(shared_server, path, given):
    with pytest.raises(InvalidStatus, match="403"), opened(shared_server, path, given):
        pass


def test_only_an_auditor_is_sent_the_system_stream(shared_server, token):
    auditor_token, start = shared_server.token("auditor", "auditor"), store.last_id()
    users.user("made-before", "approver")
    path = f"/stream?lastEventId={start}"
    with (
        opened(shared_server, path, token) as operator,
        opened(shared_server, path, auditor_token) as auditor,
    ):
        auditor.next()
        users.user("made-after", "approver")
        last = note(uuid4())

        assert ids(operator.through(last)) == [last]
        assert auditor.through(last) == logged(start, with_system=True)[1:]


def test_an_auditor_who_loses_the_role_loses_the_system_stream(shared_server):
    token = shared_server.token("former-auditor", "auditor")
    path = f"/sessions/{SYSTEM_STREAM}/stream?lastEventId={store.last_id()}"
    with opened(shared_server, path, token) as system, opened(shared_server, live(), token) as everything:
        system.ask("ping"), everything.ask("ping")
        accounts.set_roles(local_principal(), "former-auditor", [Role.OPERATOR])
        last = note(uuid4())

        assert ids(everything.through(last)) == [last]
        frames, close_code = system.until_closed()
        assert (ids(frames), close_code) == ([], 4403)


def test_a_frame_far_too_large_closes_the_socket(shared_server, token):
    with opened(shared_server, live(), token) as client:
        with suppress(ConnectionClosed):
            client.connection.send(" " * (2 * MAX_BYTES + 1))

        assert client.until_closed()[0] == []


def test_sockets_come_and_go_without_a_complaint_from_the_server(shared_server, token):
    for _ in range(20):
        with opened(shared_server, "/stream", token) as client:
            client.connection.close_socket()
    with opened(shared_server, live(), token) as client:
        last = note(uuid4())
        assert ids(client.through(last)) == [last]

    assert "Traceback" not in shared_server.log


def test_the_streams_also_run_on_a_server_that_is_not_daphne(shared_server, token):
    from correx_site.asgi import application

    stream = uuid4()
    note(stream, 2)
    scope = {
        "type": "websocket",
        "path": f"/sessions/{stream}/stream",
        "query_string": b"",
        "headers": [(b"authorization", f"Bearer {token}".encode())],
    }

    async def converse():
        server = ApplicationCommunicator(application, scope)
        await server.send_input({"type": "websocket.connect"})
        sent = [await server.receive_output(PATIENCE) for _ in range(3)]
        await server.send_input({"type": "websocket.disconnect", "code": 1000})
        await server.wait(PATIENCE)
        return sent

    accepted, *frames = asyncio.run(converse())

    assert accepted["type"] == "websocket.accept"
    assert [json.loads(frame["text"]) for frame in frames] == logged(session_id=stream)
