"""Providers, MCP servers and notifications behind a private authority and a proxy, with added headers."""

import os
import ssl
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

import pytest

from approvals_app.notifications import targets, transports
from events_app.common import masking
from events_app.common.network import MAX_CA_FILE_BYTES, NetworkMisconfigured, NetworkSettings
from sessions_app import secrets
from sessions_app.inference.base import ProviderError
from sessions_app.tools.mcp_client import connections
from tests.approvals_app.receiver import Receiver
from tests.approvals_app.test_notifications import SECRET
from tests.sessions_app.inference.asking import KINDS, ask, provider_on
from tests.support.model import say
from tests.support.services import free_port, is_listening, relay, running, wait_until

HEADERS = {"X-Team": "${TEAM}", "Proxy-Authorization": "Basic ${PROXY_LOGIN}"}


class Proxy(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        is_known = self.headers["Proxy-Authorization"] == "Basic a-long-login"
        self.send_response(200 if is_known else 407)
        self.end_headers()
        if is_known:
            self.server.tunnels.append(self.path)
            relay(self.connection, int(self.path.rpartition(":")[2]))

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_error(403)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def proxy(monkeypatch):
    monkeypatch.setenv("TEAM", "the-platform-team")
    monkeypatch.setenv("PROXY_LOGIN", "a-long-login")
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    with running(ThreadingHTTPServer(("127.0.0.1", 0), Proxy)) as server:
        server.url, server.tunnels = f"http://127.0.0.1:{server.server_port}", []
        yield server


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    certificate = tmp_path_factory.mktemp("tls") / "certificate.pem"
    request = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=company"]
    files = ["-keyout", certificate.with_name("key.pem"), "-out", certificate]
    subprocess.run(
        [*request, "-addext", "subjectAltName=IP:127.0.0.1", *files], check=True, capture_output=True
    )
    return certificate


@contextmanager
def behind_tls(port, certificate):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, certificate.with_name("key.pem"))

    class Front(BaseRequestHandler):
        def handle(self):
            with suppress(OSError), tls.wrap_socket(self.request, server_side=True) as secured:
                relay(secured, port)

    with running(ThreadingTCPServer(("127.0.0.1", 0), Front)) as server:
        yield f"https://127.0.0.1:{server.server_address[1]}"


@pytest.mark.parametrize("kind", KINDS)
def test_a_provider_takes_an_authority_a_proxy_and_headers(model, proxy, authority, kind, monkeypatch):
    def failure(**keys):
        with pytest.raises(ProviderError) as caught:
            ask(provider_on(model, kind, base_url=f"{url}/v1", **keys))
        return str(caught.value)

    model.script(say("One."), say("Two."))
    with behind_tls(urlsplit(model.url).port, authority) as url:
        assert "a private authority needs ca_file" in failure()
        assert "407" in failure(proxy=proxy.url)
        assert "NOT_SET" in failure(headers={"X-Team": "${NOT_SET}"})
        keys = {"ca_file": str(authority), "proxy": proxy.url, "headers": HEADERS}
        assert ask(provider_on(model, kind, base_url=f"{url}/v1", **keys)).text == "One."
        monkeypatch.setenv("SSL_CERT_FILE", str(authority))
        assert ask(provider_on(model, kind, base_url=f"{url}/v1")).text == "Two."

    assert proxy.tunnels == [url.removeprefix("https://")]
    assert model.headers[0]["x-team"] == "the-platform-team"
    assert "proxy-authorization" not in model.headers[0]


def test_a_variable_in_a_providers_header_is_masked(home, model, proxy):
    home.write("config.toml", model.config(headers=HEADERS))

    assert masking.clean("a-long-login") == "[secret:PROXY_LOGIN]"


@pytest.fixture
def mcp_port():
    port = free_port()
    with subprocess.Popen([sys.executable, Path(__file__).with_name("mcp_server.py"), str(port)]) as process:
        try:
            wait_until(lambda: is_listening(port), timeout=60)
            yield port
        finally:
            connections.keep_only({})
            process.kill()


def test_an_mcp_server_takes_the_same(bench, proxy, authority, mcp_port, monkeypatch):
    def configure(address, *lines):
        bench.configure("\n".join([f'[mcp_servers.own]\nurl = "{address}/mcp"', *lines]))

    through = f'proxy = "{proxy.url}"'
    with behind_tls(mcp_port, authority) as url:
        for address, line, cause in [
            (url, "", "a private authority needs ca_file"),
            (url, through, "407"),
            (url, 'headers.X-Team = "${NOT_SET}"', "NOT_SET"),
            (proxy.url, "", "HTTP 403"),
        ]:
            configure(address, line)
            assert cause in bench.failure("own__authorization")

        headers = 'headers = { Authorization = "Team ${TEAM}", Proxy-Authorization = "Basic ${PROXY_LOGIN}" }'
        configure(url, through, headers, f'ca_file = "{authority}"')
        assert bench.result("own__authorization")["text"] == "Team [secret:TEAM]"
        assert set(proxy.tunnels) == {url.removeprefix("https://")}

        monkeypatch.setenv("SSL_CERT_FILE", str(authority))
        configure(url, 'headers.Authorization = "Plain"')
        assert bench.result("own__authorization")["text"] == "Plain"


@pytest.mark.filterwarnings("ignore:'imghdr' is deprecated:DeprecationWarning")
@pytest.mark.parametrize("kind", ["notifications", "webhooks"])
def test_a_notification_target_takes_the_same_and_nothing_from_the_environment(
    home, proxy, authority, kind, monkeypatch, tmp_path
):
    def send(address, *lines):
        if kind == "webhooks":
            lines += ('secret_env = "HOOK_SECRET"',)
        monkeypatch.setenv("TARGET", address if kind == "webhooks" else address.replace("http", "json"))
        home.write("config.toml", "\n".join([f"[{kind}.own]", 'url_env = "TARGET"', *lines]))
        [target] = targets.configured().values()
        transports.post(target, "id", {}) if kind == "webhooks" else transports.notify(target, "A", "B")
        return {name.lower(): value for name, value in receiver.posts[-1].headers.items()}

    (tmp_path / "netrc").write_text("machine 127.0.0.1 login ambient password ambient")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("HOOK_SECRET", SECRET)
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, proxy.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)

    with closing(Receiver()) as receiver, behind_tls(int(receiver.address.split(":")[1]), authority) as url:
        assert "authorization" not in send(f"http://{receiver.address}")
        with pytest.raises(targets.Undelivered):
            send(url)

        headers = 'headers = { X-Team = "${TEAM}", Proxy-Authorization = "Basic ${PROXY_LOGIN}" }'
        got = send(url, f'proxy = "{proxy.url}"', f'ca_file = "{authority}"', headers)

    assert (got["x-team"], "proxy-authorization" in got) == ("the-platform-team", False)
    assert proxy.tunnels == [url.removeprefix("https://")]
    assert {"TARGET", "TEAM", "PROXY_LOGIN"} <= set(secrets.variables())


def test_a_ca_file_that_is_too_large_or_has_no_end_is_refused_unread(tmp_path):
    (tmp_path / "large").write_bytes(b"\n" * (MAX_CA_FILE_BYTES + 1))
    os.mkfifo(tmp_path / "pipe")

    for name, cause in [("large", "is larger than 4,194,304 bytes"), ("pipe", "not an ordinary file")]:
        with pytest.raises(NetworkMisconfigured, match=cause):
            NetworkSettings(ca_file=tmp_path / name).route()
