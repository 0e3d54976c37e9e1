import ssl
import subprocess
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address, ip_network
from urllib.parse import unquote

import pytest

from events_app.payloads.workspaces import HostAllowed
from sessions_app.tools.network import requests
from sessions_app.tools.network.egress import AllowList, entry_for, is_public
from tests.support.services import running
from tests.support.sessions import save_workflow, start


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1"),
        *(
            "224.0.0.1",
            "255.255.255.255",
            "192.0.0.192",
            "::1",
            "::",
            "fe80::1",
            "fd00::1",
            "ff02::1",
            "fec0::1",
        ),
        *("::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::a00:1", "64:ff9b:1::1", "2002:a00:1::", "2001::1"),
    ],
)
def test_an_address_that_is_not_public_is_refused_whatever_names_are_listed(address):
    assert not AllowList({"example.com", "*.example.com"}).may_connect(ip_address(address), 443)


@pytest.mark.parametrize("address", ["93.184.216.34", "2606:2800:220:1::1", "::ffff:93.184.216.34"])
def test_a_public_address_is_public(address):
    assert is_public(ip_address(address))


@pytest.mark.parametrize(
    ("allowed", "address", "expected"),
    [
        (AllowList({"10.0.0.1"}), "10.0.0.1", True),
        (AllowList({"10.0.0.1"}), "10.0.0.2", False),
        (AllowList({"10.0.0.1:8080"}), "10.0.0.1", False),
        (AllowList({"[fd00::1]:80"}), "fd00:0::1", True),
        (AllowList({"localhost"}), "::1", True),
        (AllowList({"localhost"}), "10.0.0.1", False),
        (AllowList((), [ip_network("10.0.0.0/8")]), "::ffff:10.0.0.1", True),
    ],
)
def test_a_private_address_must_itself_be_listed(allowed, address, expected):
    assert allowed.may_connect(ip_address(address), 80) is expected


@pytest.mark.parametrize(
    ("entry", "host", "expected"),
    [
        ("Example.COM.", "example.com", True),
        ("example.com", "www.example.com", False),
        ("example.com", "badexample.com", False),
        ("*.example.com", "a.b.example.com", True),
        ("*.example.com", "badexample.com", False),
        ("*.example.com", "example.com", False),
        ("example.com:8443", "example.com", False),
        ("example.com:x", "example.com", False),
        ("bücher.example", "xn--bcher-kva.example", True),
        ("*.1", "10.0.0.1", False),
    ],
)
def test_a_host_is_listed_by_name_or_wildcard(entry, host, expected):
    assert AllowList({entry}).lists(host, 443) is expected


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "::1", "example.com"])
@pytest.mark.parametrize("port", [80, 8000])
def test_an_approved_host_is_listed_and_opens_no_other_private_port(host, port):
    allowed = AllowList({entry_for(host, port)})

    assert allowed.lists(host, port)
    assert not any(allowed.may_connect(ip_address(own), 5432) for own in ("127.0.0.1", "::1"))


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.headers["Host"], self.path))
        route, _, rest = self.path[1:].partition("/")
        status, headers, body = {
            "to": (302, {"Location": unquote(rest)}, b""),
            "loop": (302, {"Location": "/loop"}, b""),
            "latin": (404, {"Content-Type": "text/plain; charset=latin-1"}, b"caf\xe9"),
            "long": (200, {}, b"a" * 30_000 + b"end"),
            "huge": (200, {}, b"a" * (requests.LARGEST_BODY + 1)),
            "binary": (200, {}, b"\0\1"),
        }.get(route, (200, {}, b"hello"))
        if route == "hang":
            self.rfile.read(1)
            return
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(tls=None):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Pages)
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    server.seen, server.host = [], f"127.0.0.1:{server.server_port}"
    server.url = f"http://{server.host}"
    with running(server):
        yield server


@pytest.fixture
def site(bench):
    with serving() as server:
        bench.within(allowed_hosts=frozenset({server.host}))
        yield server


def test_a_listed_host_is_fetched_in_pages_and_an_error_status_is_a_result(bench, site):
    assert not bench.inspect("http_fetch", url=site.url).must_ask
    assert bench.result("http_fetch", url=f"{site.url}/long")["next_offset"] == 30_000
    assert bench.result("http_fetch", url=f"{site.url}/long", offset=30_000)["body"] == "end"
    result = bench.result("http_fetch", url=f"{site.url}/to//latin")
    assert (result["status"], result["body"], result["url"]) == (404, "café", f"{site.url}/latin")


def test_an_unlisted_private_address_is_never_contacted_however_it_is_spelled(bench, site):
    bench.within(allowed_hosts=frozenset({"127.1", "2130706433"}))
    for host in ("127.0.0.1", "[::ffff:127.0.0.1]", "localhost", "127.1", "2130706433"):
        assert "private address" in bench.failure("http_fetch", url=f"http://{host}:{site.server_port}")
    assert site.seen == []


def test_each_redirect_is_judged_again(bench, site):
    with serving() as other:
        hop = f"{site.url}/to/http://localhost:{other.server_port}"
        assert "is refused" in bench.failure("http_fetch", url=hop)

        bench.configure('[tools]\nprivate_addresses = ["127.0.0.1"]')
        assert "needs its own permission" in bench.failure("http_fetch", url=hop)

        bench.within(allowed_hosts=frozenset({site.host, f"localhost:{other.server_port}"}))
        bench.home.write("policy.toml", '[[rules]]\nhost = "localhost"\naction = "deny"')
        assert "needs its own permission" in bench.failure("http_fetch", url=hop)
        assert other.seen == []

        bench.home.write("policy.toml", "")
        assert bench.result("http_fetch", url=hop)["body"] == "hello"


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("SITE/loop", "more than 5 times"),
        ("SITE/huge", "larger than"),
        ("SITE/binary", "not text"),
        ("SITE/to/file:///a", "cannot be followed"),
        ("SITE/to/http://[", "failed"),
        ("file:///a", "must start with http"),
        ("example.com", "must start with http"),
        ("http://*.invalid", "must start with http"),
        ("http://a:b@127.0.0.1", "user name"),
        ("http://127.0.0.1:99999", "port"),
        ("http://a\0b", "not valid"),
    ],
)
def test_a_fetch_that_cannot_work_says_why(bench, site, url, expected):
    assert expected in bench.failure("http_fetch", url=url.replace("SITE", site.url))


def test_a_hanging_fetch_stops_on_cancel(bench, site):
    bench.within(is_cancelled=lambda: bool(site.seen))
    assert bench.failure("http_fetch", url=f"{site.url}/hang").startswith("cancelled")


def test_tls_is_checked_against_the_name_though_the_connection_is_to_the_address(
    bench, tmp_path, monkeypatch
):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    subprocess.run(
        [
            *("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=localhost"),
            *("-addext", "subjectAltName=DNS:localhost", "-keyout", key, "-out", certificate),
        ],
        check=True,
        capture_output=True,
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    bench.configure('[tools]\nprivate_addresses = ["127.0.0.1"]')
    with serving(tls) as server:
        assert bench.result("http_fetch", url=f"https://localhost:{server.server_port}")["body"] == "hello"
        assert "certificate was refused" in bench.failure("http_fetch", url=f"https://{server.host}")

    assert server.seen == [(f"localhost:{server.server_port}", "/")]


def test_an_unlisted_host_asks_once_despite_an_allow_rule_and_only_for_that_session(bench, site):
    bench.configure('[tools]\nprivate_addresses = ["127.0.0.1"]')
    bench.home.write("policy.toml", '[[rules]]\ntool = "http_fetch"\naction = "allow"')
    stage = f'kind = "tool"\ntool = "http_fetch"\nargs = {{ url = "{site.url}" }}'
    stages = f'[stages.one]\n{stage}\nnext = "two"\n[stages.two]\n{stage}'
    save_workflow(bench.home, stages)
    save_workflow(bench.home, stages, id="declaring", top='hosts = ["127.0.0.1"]')

    session = start().run()
    assert site.seen == []
    assert session.decide().run().row.status == "completed"
    assert session.payloads("egress.host_allowed") == [HostAllowed(host=site.host)]
    assert start().run().row.status == "waiting"
    assert start("declaring").run().row.status == "completed"
