"""The examples in getting-started.md, commands.md, api.md and deployment.md, run as they are written."""

import json
import os
import re
import shlex
import shutil
import ssl
import subprocess
from pathlib import Path

import httpx2
import pytest
from django.core.management import get_commands, load_command_class
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from correx_site.openapi.document import document
from tests.correx_site.test_operations import figures
from tests.support import accounts
from tests.support.server import CHECKOUT, CORREX, Server, child_environment, run_correx
from tests.support.services import free_port, missing, wait_until


def page(name):
    return (CHECKOUT / "docs" / f"{name}.md").read_text()


def blocks(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page(name), re.M | re.S)


def program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or missing(f"{name} is not installed")


def run_script(home, script):
    result = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", f'correx() {{ {shlex.join(CORREX)} "$@"; }}\n{script}'],
        env=child_environment(home),
        cwd=home.root,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=150,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_first_workflow_runs_without_asking_under_its_rule(home):
    files = ("config.toml", "workflows/hello.toml", "policy.toml")
    for name, text in zip(files, blocks("getting-started", "toml"), strict=True):
        home.write(name, text)

    run_script(home, *blocks("getting-started", "sh"))

    [greeting] = home.data_dir.rglob("hello.txt")
    assert greeting.read_text() == "Hello, world!"


def test_the_command_examples_run(home):
    output = run_script(home, "".join(blocks("commands", "sh")))

    assert re.search(
        r"approver-1 +approver +active +yes +finance,legal\nrelease-bot +auditor,operator +active +no", output
    )


def test_the_api_example_completes_a_session(server):
    program("curl"), program("jq")
    [script] = blocks("api", "sh")

    output = run_script(server.home, script.replace("http://127.0.0.1:8000", server.url)).split()

    assert (output[:3], output[-1]) == (["approved", "approved", "session.started"], "session.completed")


def test_the_manual_names_every_route_command_variable_and_metric(home):
    def anonymous(text):
        return re.sub(r"\{\w+}", "{}", text)

    routes = {
        f"{method.upper()} {path}" for path, methods in document()["paths"].items() for method in methods
    }
    assert set(re.findall(r"`([A-Z]+ /[^`]*)`", anonymous(page("api")))) == set(map(anonymous, routes))
    ours = {name for name, app in get_commands().items() if app.endswith(("_app", "_site"))}
    assert ours <= set(re.findall(r"`([a-z-]+)", page("commands")))
    variables = set(
        re.findall(r'"(CORREX_\w+)"', "".join(map(Path.read_text, CHECKOUT.glob("correx_site/*.py"))))
    )
    assert variables == set(re.findall(r"CORREX_\w+", page("commands")))
    shown = {name for name, *_ in figures(accounts.api("auditor", "auditor"))}
    assert shown <= set(re.findall(r"correx_\w+", page("deployment")))


def test_the_units_settings_and_commands_are_accepted(home):
    variables, *units = blocks("deployment", "ini")
    given = dict(line.split("=", 1) for line in variables.splitlines())
    del given["DATABASE_URL"], given["REDIS_URL"]

    result = run_correx(home, "check", "--deploy", env=given | home.variables)

    assert result.stdout == "System check identified no issues (0 silenced).\n"
    for unit in units:
        name, *arguments = re.search(r"ExecStart=\S+ (.*)", unit)[1].split()
        load_command_class(get_commands()[name], name).create_parser("correx", name).parse_args(arguments)


@pytest.fixture
def behind_nginx(home, tmp_path):
    """The server, its public address, and a TLS context that trusts the proxy."""
    port, certificate, key = free_port(), tmp_path / "fullchain.pem", tmp_path / "key.pem"
    url = f"https://localhost:{port}"
    make_certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    options = ["-addext", "subjectAltName=DNS:localhost", "-out", certificate, "-keyout", key]
    subprocess.run([program("openssl"), *make_certificate.split(), *options], check=True, capture_output=True)
    with Server(home, env={"CORREX_PUBLIC_URL": url}) as server:
        [site] = blocks("deployment", "nginx")
        site = site.replace(":8000", f":{server.port}").replace("listen 443", f"listen 127.0.0.1:{port}")
        site = site.replace("/etc/ssl/correx", str(tmp_path))
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        scratch = "".join(f"{kind}_temp_path {tmp_path / kind};" for kind in kinds)
        (tmp_path / "nginx.conf").write_text(
            f"daemon off; master_process off; pid {tmp_path}/pid; events {{}}\n"
            f"http {{ access_log off; {scratch}\n{site}}}"
        )
        with subprocess.Popen([program("nginx"), "-c", tmp_path / "nginx.conf", "-e", "stderr"]) as nginx:
            try:
                wait_until(lambda: (tmp_path / "pid").exists() or nginx.poll() is not None)
                yield server, url, ssl.create_default_context(cafile=certificate)
            finally:
                nginx.kill()


def test_sign_in_csrf_and_sockets_work_through_the_documented_nginx(behind_nginx):
    server, url, tls = behind_nginx
    with httpx2.Client(base_url=url, verify=tls, trust_env=False, timeout=60) as browser:

        def csrf(origin):
            return {"Origin": origin, "X-CSRFToken": browser.cookies["csrftoken"]}

        browser.get("/ui/sign-in")
        form = {"username": "operator", "password": server.password("operator", "operator")}
        assert browser.post("/ui/sign-in", data=form, headers=csrf(url)).headers["Location"] == "/ui/"
        assert all(cookie.secure for cookie in browser.cookies.jar)

        start = {"workflow_id": "decision-record"}
        assert browser.post("/sessions", json=start, headers={"Origin": url}).status_code == 403
        assert browser.post("/sessions", json=start, headers=csrf("https://localhost:1")).status_code == 403
        for _ in range(2):
            assert browser.post("/sessions", json=start, headers=csrf(url)).status_code == 201
        assert browser.get("/sessions?limit=1").json()["next"].startswith(f"{url}/sessions?")
        assert browser.post("/sessions", content=b" " * 3_000_000).json()["code"] == "too_large"
        cookie = {"Cookie": f"correx_session={browser.cookies['correx_session']}"}

    def first_frame(origin):
        address = f"{url.replace('https', 'wss')}/stream"
        with connect(address, ssl=tls, origin=origin, additional_headers=cookie, proxy=None) as socket:
            return json.loads(socket.recv(timeout=60))

    assert first_frame(url)["type"] == "snapshot"
    with pytest.raises(InvalidStatus):
        first_frame(url.replace("https", "http"))
