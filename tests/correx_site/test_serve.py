"""`correx serve` as a process: its first start, its refusals and its end."""

import json
import re
import signal
import socket

import psutil
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from events_app.common.web import links
from events_app.common.web.parsing import MAX_BYTES
from tests.support.homes import Home
from tests.support.server import Server, run_correx


def sign_in(client, name, password):
    client.get("/ui/sign-in")
    form = {"username": name, "password": password, "csrfmiddlewaretoken": client.cookies["csrftoken"]}
    return client.post("/ui/sign-in", data=form)


def test_a_first_start_sets_up_everything_and_a_second_changes_nothing(tmp_path):
    home = Home(tmp_path / "José's home")
    home.root.mkdir()
    with Server(home) as server:
        [password] = re.findall(r"shown only this once: (\S+)", server.log)
        browser = server.client()
        assert sign_in(browser, "admin", password).headers["Location"] == "/ui/"
        assert browser.get("/admin/").status_code == 200
        assert "[providers.local]" in (home.config_dir / "config.toml").read_text()
        (home.config_dir / "config.toml").write_text("# mine\n")

        assert server.stop(signal.SIGINT) == 0
        server.start()

        assert browser.get("/admin/").status_code == 200
        assert server.stop() == 0
    assert (home.config_dir / "config.toml").read_text() == "# mine\n"
    [plain] = [line for line in server.log.splitlines() if not line.startswith('{"at": ')]
    assert plain.endswith(password)
    assert "Traceback" not in server.log


@pytest.mark.parametrize(
    ("arguments", "address"), [((), "127.0.0.1"), (("--host", "127.0.0.2"), "127.0.0.2")]
)
def test_it_listens_on_one_address(home, arguments, address):
    with Server(home, *arguments) as server:
        sockets = psutil.Process(server.process.pid).net_connections()

        assert [each.laddr for each in sockets if each.status == "LISTEN"] == [(address, server.port)]


def test_links_that_other_processes_make_lead_to_the_servers_port(shared_server):
    assert links.public_url("/ui/inbox") == f"{shared_server.url}/ui/inbox"


def test_a_port_in_use_gets_one_line(shared_server):
    result = run_correx(shared_server.home, "serve", "--port", shared_server.port)

    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert f"port {shared_server.port}: address already in use" in line


def test_a_folder_that_cannot_be_made_gets_one_line(shared_home, tmp_path):
    (tmp_path / "file").touch()

    result = run_correx(shared_home, "serve", env={"CORREX_DATA_DIR": str(tmp_path / "file" / "data")})

    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert f"Cannot use {tmp_path}/file" in line


def test_static_files_are_served_with_nothing_collected(shared_server):
    client = shared_server.client()

    style = client.get("/static/admin/css/base.css")

    assert style.status_code == 200
    assert client.get(style.url, headers={"If-None-Match": style.headers["ETag"]}).status_code == 304
    assert client.get("/static/nothing.css").status_code == 404


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_over_the_limit_is_refused(shared_server, chunked):
    body = [b" " * MAX_BYTES] * 3

    reply = shared_server.client("operator", "operator").post(
        "/sessions", content=iter(body) if chunked else b"".join(body)
    )

    assert (reply.status_code, reply.json()["code"]) == (413, "too_large")


def test_each_call_is_one_json_line_in_the_log_without_the_token(shared_server):
    client = shared_server.client("logged", "operator")

    client.get("/workflows/not-there")

    lines = [json.loads(line) for line in shared_server.log.splitlines() if line.startswith("{")]
    [line] = [line for line in lines if line.get("name") == "GET /workflows/not-there"]
    assert (line["kind"], line["actor"], line["status"]) == ("rest", "logged", 404)
    assert line["duration_ms"] > 0
    assert client.headers["Authorization"].split()[1] not in shared_server.log


def opens(server, headers, origin=None):
    try:
        with connect(f"{server.ws_url}/stream", additional_headers=headers, origin=origin, proxy=None):
            return True
    except InvalidStatus:
        return False


def test_a_socket_needs_a_token_or_the_cookie_with_the_exact_origin(shared_server):
    browser = shared_server.client()
    sign_in(browser, "approver-1", shared_server.password("approver-1", "approver"))
    cookie = {"Cookie": f"correx_session={browser.cookies['correx_session']}"}

    assert opens(shared_server, {"Authorization": f"Bearer {shared_server.token('approver-1')}"})
    assert opens(shared_server, cookie, origin=shared_server.url)
    assert not opens(shared_server, cookie, origin=f"http://127.0.0.1:{shared_server.port + 1}")
    assert not opens(shared_server, cookie)
    assert not opens(shared_server, {"Authorization": "Bearer wrong"})
    assert not opens(shared_server, {}, origin=shared_server.url)


def test_it_stops_cleanly_with_a_connection_that_has_sent_half_a_request(server):
    with socket.create_connection(("127.0.0.1", server.port)) as idle:
        idle.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n")
        assert server.client().get("/health").status_code == 200

        assert server.stop() == 0

    assert "Traceback" not in server.log
