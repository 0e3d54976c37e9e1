"""Servers on loopback that stand in for a package index, a forge, a web site and a company's proxy."""

import base64
import io
import json
import os
import ssl
import subprocess
import tarfile
import zipfile
from contextlib import contextmanager
from dataclasses import dataclass
from email.message import Message
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.support.services import relay, running

TOKEN = "forge-4f9a1c7e22b8d305"
PROXY_LOGIN = base64.b64encode(b"proxy-user:p@ss/word").decode()


@dataclass
class Seen:
    method: str
    path: str
    headers: Message
    body: bytes


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        seen = Seen(self.command, self.path, self.headers, self.read_body())
        self.server.seen.append(seen)
        answer = self.server.answer(seen)
        self.close_connection |= answer is None
        if answer:
            status, headers, body = answer
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def do_CONNECT(self):
        self.server.seen.append(seen := Seen(self.command, self.path, self.headers, b""))
        self.send_response(200 if is_signed_in_to_proxy(seen) else 407)
        self.send_header("Proxy-Authenticate", 'Basic realm="company"')
        self.send_header("Connection", "close")
        self.end_headers()
        self.close_connection = True
        if is_signed_in_to_proxy(seen):
            relay(self.connection, int(self.path.rpartition(":")[2]))

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, request, client_address):
        """Clients hang up, and refuse certificates, on purpose."""


@contextmanager
def serving(answer, certificate=None):
    """`answer` takes a `Seen`, and gives a status, headers and a body, or None to hang up."""
    server = Server(("127.0.0.1", 0), Handler)
    if certificate:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, certificate.with_name("key.pem"))
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    server.answer, server.seen, server.host = answer, [], f"127.0.0.1:{server.server_port}"
    server.url = f"{'https' if certificate else 'http'}://{server.host}"
    with running(server):
        yield server


def hello(seen):
    return 200, {}, b"hello"


def is_signed_in_to_proxy(seen):
    return seen.headers["Proxy-Authorization"] == f"Basic {PROXY_LOGIN}"


def company_proxy(seen):
    """Whatever name it is asked for, it connects to that port of loopback."""
    if not is_signed_in_to_proxy(seen):
        return 407, {"Proxy-Authenticate": 'Basic realm="company"'}, b""
    url, dropped = urlsplit(seen.path), ("proxy-authorization", "transfer-encoding")
    headers = {name: value for name, value in seen.headers.items() if name.lower() not in dropped}
    onward = HTTPConnection("127.0.0.1", url.port)
    onward.request(seen.method, url._replace(scheme="", netloc="").geturl(), seen.body or None, headers)
    response = onward.getresponse()
    answer = response.status, dict(response.getheaders()), response.read()
    onward.close()
    return answer


def package_index(releases):
    """The package `greeter`, for pip and for npm. `releases` has each version's Python source."""

    def answer(seen):
        name = seen.path.rpartition("/")[2]
        if seen.path == "/simple/greeter/":
            wheels = (f"greeter-{version}-py3-none-any.whl" for version in releases)
            return (
                200,
                {"Content-Type": "text/html"},
                "".join(f'<a href="/{w}">{w}</a>' for w in wheels).encode(),
            )
        if name.endswith(".whl"):
            return 200, {}, wheel(version := name.split("-")[1], releases[version])
        if name == "greeter":
            tarball = f"http://{seen.headers['Host']}/greeter-%s.tgz"
            versions = {v: {"name": name, "version": v, "dist": {"tarball": tarball % v}} for v in releases}
            return 200, {}, json.dumps({"name": name, "dist-tags": {}, "versions": versions}).encode()
        if name.endswith(".tgz"):
            return 200, {}, npm_package(name.removeprefix("greeter-").removesuffix(".tgz"))
        return 404, {}, b""

    return answer


def wheel(version, source):
    about = f"greeter-{version}.dist-info"
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("greeter.py", source)
        archive.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: greeter\nVersion: {version}\n")
        archive.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{about}/RECORD", "greeter.py,,\n")
    return data.getvalue()


def npm_package(version):
    content = json.dumps({"name": "greeter", "version": version}).encode()
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        entry = tarfile.TarInfo("package/package.json")
        entry.size = len(content)
        archive.addfile(entry, io.BytesIO(content))
    return data.getvalue()


def takes_bearer(seen):
    return seen.headers.get_all("Authorization") == [f"Bearer {TOKEN}"]


def takes_password(seen):
    scheme, _, login = (seen.headers["Authorization"] or "").partition(" ")
    return scheme == "Basic" and base64.b64decode(login).decode().endswith(f":{TOKEN}")


def forge(folder, lets_in=takes_bearer):
    """Git's own HTTP server over the repositories in `folder`, with Git LFS and pull requests."""
    large_files = {}

    def answer(seen):
        if seen.path == "/pulls":
            opened = json.dumps({"number": 7, "html_url": f"http://{seen.headers['Host']}/pull/7"}).encode()
            return (201, {}, opened) if takes_bearer(seen) else (401, {}, b"Bad credentials")
        if not lets_in(seen):
            return 401, {"WWW-Authenticate": 'Basic realm="forge"'}, b""
        if seen.path.endswith("/objects/batch"):
            asked, store = json.loads(seen.body), f"http://{seen.headers['Host']}/content/"
            objects = [
                o | {"actions": {asked["operation"]: {"href": store + o["oid"]}}} for o in asked["objects"]
            ]
            return (
                200,
                {"Content-Type": "application/vnd.git-lfs+json"},
                json.dumps({"objects": objects}).encode(),
            )
        if seen.path.startswith("/content/"):
            content = large_files.setdefault(seen.path, seen.body)
            return 200, {}, content if seen.method == "GET" else b""
        return git_backend(folder, seen)

    return answer


def git_backend(folder, seen):
    path, _, query = seen.path.partition("?")
    env = {"PATH": os.environ["PATH"], "GIT_PROJECT_ROOT": str(folder), "GIT_HTTP_EXPORT_ALL": "1"}
    env |= {"REQUEST_METHOD": seen.method, "PATH_INFO": path, "QUERY_STRING": query, "REMOTE_USER": "bot"}
    env |= {
        "CONTENT_TYPE": seen.headers["Content-Type"] or "",
        "GIT_PROTOCOL": seen.headers["Git-Protocol"] or "",
    }
    output = subprocess.run(["git", "http-backend"], input=seen.body, env=env, capture_output=True).stdout
    head, _, body = output.partition(b"\r\n\r\n")
    headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
    return int(headers.pop("Status", "200")[:3]), headers, body
