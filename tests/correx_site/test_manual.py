"""The guides and the examples of the API, followed as they are written."""

import json
import os
import re
import shlex
import shutil
import ssl
import subprocess
import sys
from uuid import UUID

import httpx2
import pytest
from django.core.management import get_commands, load_command_class
from django.test import Client
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from sessions_app.models import Session
from tests.correx_site.test_operations import figures
from tests.support import accounts, manual
from tests.support.server import CHECKOUT, CORREX, Server, child_environment, run_correx
from tests.support.services import free_port, missing, wait_until
from tests.support.sessions import Hosted, save_workflow, start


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


def test_the_guide_to_automating_a_job(home):
    workflow, policy, case, trigger, config = manual.examples("guides/automate-a-job", "toml")
    home.write("workflows/hello.toml", workflow + trigger)
    home.write("policy.toml", policy)
    home.write("tests/hello.toml", case)
    home.write("config.toml", config)
    # The last script needs a model and a remote, and the tests of git run it.
    *scripts, _ = manual.examples("guides/automate-a-job", "sh")

    output = run_script(home, "".join(scripts))

    [greeting] = home.data_dir.rglob("hello.txt")
    assert greeting.read_text() == "Hello, world!"
    assert "nightly" in output
    assert "1 passed" in output


def test_the_guide_to_setting_up_a_team(home):
    workflow, policy, *config = manual.examples("guides/set-up-a-team", "toml")
    home.write("workflows/refund.toml", workflow)
    home.write("policy.toml", policy)
    home.write("config.toml", "".join(config))

    token = run_script(home, "".join(manual.examples("guides/set-up-a-team", "sh"))).split()[-1]

    bot = Client(headers={"Authorization": f"Bearer {token}"})
    started = bot.post("/sessions", {"workflow_id": "refund"}, content_type="application/json").json()
    Hosted(UUID(started["id"])).run()
    lead = accounts.api("lead", "approver")
    assert started["teams"] == ["finance"]
    assert lead.get(f"/sessions/{started['id']}").status_code == 404
    assert [found["message"] for found in lead.get("/approvals").json()["results"]] == ["Pay the refund?"]


def test_the_guide_to_governing_a_coding_agent(server):
    program("curl"), program("python3")
    server.password("admin", "admin")
    [rules] = manual.examples("guides/govern-a-coding-agent", "toml")
    server.home.write("policy.toml", rules)
    script = "".join(manual.examples("guides/govern-a-coding-agent", "sh"))
    script = re.sub(r"http://127.0.0.1:8000|https://correx.example.com", server.url, script)

    # Installing starts the agent, which the tests with real agents do. Without it, the settings are printed.
    output = run_script(server.home, script.replace(" --install", ""))

    assert re.findall(r"^(allow|ask|deny) ", output, re.M) == ["allow", "ask"]
    assert output.count('"PreToolUse"') == 2


def test_the_guide_to_answering_an_audit(home):
    save_workflow(home, '[inputs.about]\ntype = "string"\n[stages.only]\nkind = "set"')
    session = start(about="customer-4711").run()
    script = "".join(manual.examples("guides/answer-an-audit", "sh"))
    script = script.replace("--public-key KEY", '--public-key "$KEY"')
    script = script.replace("correx attest --public-key", "KEY=$(correx attest --public-key)")

    output = run_script(home, script.replace("SESSION", f"{session.id} --yes"))

    assert output.count("OK: ") == 3
    assert "customer-4711" not in (home.root / "log.jsonl").read_text()


def test_the_python_client_example_reports_an_allowed_call(server):
    server.home.write("policy.toml", '[[rules]]\nagent = "billing"\ntool = "refund"\naction = "allow"')
    [example] = manual.examples("reference/governed", "python")
    given = f"url, token = {server.url!r}, {server.token('bot', 'agent', can_approve=False)!r}"

    done = subprocess.run(
        [sys.executable, "-c", f"{given}\nrefund = lambda amount: print(amount)\n{example}"],
        env={"PYTHONPATH": str(CHECKOUT / "sessions_app/governed/client")},
        capture_output=True,
        text=True,
        timeout=90,
    )

    assert (done.stdout, done.stderr) == ("20\n", "")
    assert Session.objects.get().status == "completed"


def test_the_api_example_completes_a_session(server):
    program("curl"), program("jq")
    [script] = manual.examples("reference/api", "sh")

    output = run_script(server.home, script.replace("http://127.0.0.1:8000", server.url)).split()

    assert (output[:3], output[-1]) == (["approved", "approved", "session.started"], "session.completed")


def test_the_manual_names_every_metric(home):
    shown = {name for name, *_ in figures(accounts.api("auditor", "auditor"))}
    assert shown <= set(re.findall(r"correx_\w+", manual.page("reference/operations")))


def test_the_units_settings_and_commands_are_accepted(home):
    variables, unit, cluster = manual.examples("guides/run-in-production", "ini")
    given = dict(line.split("=", 1) for line in variables.splitlines())

    result = run_correx(home, "check", "--deploy", env=given | home.variables)

    assert result.stdout == "System check identified no issues (0 silenced).\n"
    name, *arguments = re.search(r"ExecStart=\S+ (.*)", unit)[1].split()
    load_command_class(get_commands()[name], name).create_parser("correx", name).parse_args(arguments)
    assert re.findall(r"^(\w+)=", cluster, re.M) == ["DATABASE_URL", "REDIS_URL"]


@pytest.fixture
def behind_nginx(home, tmp_path):
    """The server, its public address, and a TLS context that trusts the proxy."""
    port, certificate, key = free_port(), tmp_path / "fullchain.pem", tmp_path / "key.pem"
    url = f"https://localhost:{port}"
    make_certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    options = ["-addext", "subjectAltName=DNS:localhost", "-out", certificate, "-keyout", key]
    subprocess.run([program("openssl"), *make_certificate.split(), *options], check=True, capture_output=True)
    with Server(home, env={"CORREX_PUBLIC_URL": url}) as server:
        [site] = manual.examples("guides/run-in-production", "nginx")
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
