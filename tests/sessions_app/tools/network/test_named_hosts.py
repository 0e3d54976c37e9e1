"""Commands that reach only the hosts that their call names."""

import hashlib
import json
import random
import shutil
import threading

import psutil
import pytest

from events_app.payloads.tools import Traffic
from events_app.payloads.workspaces import HostAllowed
from sessions_app.tools.network import proxy
from sessions_app.tools.network.egress import AllowList
from tests.sessions_app.tools.builtin.test_git import git
from tests.sessions_app.tools.network.servers import PROXY_LOGIN, forge, package_index
from tests.support.server import run_correx
from tests.support.services import free_port, missing, wait_until
from tests.support.sessions import save_workflow, start


def run(bench, command, *servers, **more):
    return bench.outcome("shell", command=command, network=[server.host for server in servers], **more)


def printed(bench, command, *servers):
    result = run(bench, command, *servers).result
    assert result["exit_code"] == 0, result
    return result["stdout"]


def test_a_command_reaches_the_hosts_that_it_names_and_its_receipt_lists_both_kinds(sandboxed, site, other):
    script = f"""
        curl -s {site.url}/plain {other.url}/on-the-same-connection
        curl -s --proxytunnel {site.url}/tunnel; curl -s --proxytunnel {other.url}; echo " $?"
        curl -s --noproxy '*' {site.url}/direct; echo $?
    """
    done = run(sandboxed, script, site)

    refusal = f"{other.host} was refused, as the call's `network` does not name it."
    assert done.result["stdout"] == f"hello{refusal}\nhello 56\n7\n"
    assert done.result["stderr"] == f"[{refusal}]\n"
    assert done.receipt.hosts == Traffic(reached=(site.host,), refused=(other.host,))
    assert ([seen.path for seen in site.seen], other.seen) == (["/plain", "/tunnel"], [])
    assert sandboxed.outcome("shell", command="true", network=[]).receipt.hosts is None


def test_bodies_pass_whole_both_ways_and_a_request_cannot_claim_another_host(sandboxed, site):
    site.answer = lambda seen: (200, {}, seen.body)
    sent = sandboxed.write("sent", random.Random(1).randbytes(3_000_000)).read_bytes()
    options = ("", "--proxytunnel", "-H Transfer-Encoding:chunked", "-H Host:localhost")
    script = "\n".join(f"curl -s {each} --data-binary @sent {site.url} | sha256sum" for each in options)

    assert printed(sandboxed, script, site) == f"{hashlib.sha256(sent).hexdigest()}  -\n" * 4
    assert {seen.headers["Host"] for seen in site.seen} == {site.host}


def test_more_connections_than_the_proxy_serves_at_once_wait_their_turn(sandboxed, site):
    script = f"""if True:
        import http.client, os
        port = int(os.environ["http_proxy"].rpartition(":")[2])
        many = range({proxy.MOST_CONNECTIONS + 20})
        clients = [http.client.HTTPConnection("127.0.0.1", port) for _ in many]
        for client in clients:
            client.request("GET", "{site.url}")
        for client in clients:
            print(client.getresponse().read().decode())
            client.close()
    """
    result = sandboxed.result("shell", argv=["python3", "-c", script], network=[site.host])

    assert result["stdout"].split() == ["hello"] * (proxy.MOST_CONNECTIONS + 20)


def test_pip_npm_and_git_work_through_it(sandboxed, site, secure, remote, authority, tmp_path):
    sandboxed.within(allowed_hosts=frozenset({site.host, secure.host}))
    npm = shutil.which("npm") or missing("npm is not installed")
    git(sandboxed.root, "push", "-q", "origin", "main")
    secure.answer = forge(remote.parent, lambda seen: True)
    site.answer = package_index({"1.0.0": "VERSION = 1"})
    # As Windows saves it.
    (saved := tmp_path / "company.crt").write_text(authority.read_text(), "utf-8-sig", newline="\r\n")
    sandboxed.configure(f'[tools]\nca_file = "{saved}"\nread_only = ["{npm.removesuffix("/bin/npm")}"]')
    script = f"""set -e
        python3 -m venv /tmp/env
        /tmp/env/bin/pip install -q --disable-pip-version-check --index-url {site.url}/simple greeter
        /tmp/env/bin/python -c 'import greeter; print(greeter.VERSION)'
        npm install --silent --no-audit --no-update-notifier --registry {site.url} --prefix . greeter@1.0.0
        git clone -q --branch main {secure.url}/remote.git clone
    """

    assert printed(sandboxed, script, site, secure) == "1\n"
    assert (
        json.loads((sandboxed.root / "node_modules/greeter/package.json").read_text())["version"] == "1.0.0"
    )
    assert (sandboxed.root / "clone/sums.py").exists()


def test_a_command_that_is_stopped_keeps_its_receipt_and_no_connection(sandboxed, site):
    is_over = threading.Event()
    site.answer = lambda seen: is_over.wait() and None
    sandboxed.within(is_cancelled=lambda: len(site.seen) == 2)

    stopped = run(sandboxed, f"curl -s {site.url} & curl -s --proxytunnel {site.url}", site)

    assert (stopped.reason, stopped.receipt.hosts) == ("cancelled", Traffic(reached=(site.host,)))
    ports = (site.server_port, 61080)
    wait_until(lambda: not any(c.raddr and c.raddr.port in ports for c in psutil.Process().net_connections()))
    is_over.set()


def test_a_command_that_reached_a_host_is_never_run_again(sandboxed, site):
    sandboxed.write("folder/file", "")
    rename = """python3 -c 'import os; os.rename("folder", "moved")'"""

    run(sandboxed, f"curl -s -d once {site.url}; {rename}", site)

    assert [seen.body for seen in site.seen] == [b"once"]


def test_a_name_that_leads_to_a_private_address_is_refused_and_a_dead_host_is_explained(sandboxed, site):
    name, dead = f"127.1:{site.server_port}", f"127.0.0.1:{free_port()}"
    sandboxed.within(allowed_hosts=frozenset({name, dead}))
    fetch = "python3 -c 'import sys, urllib.request as u; u.urlopen(sys.argv[1])' 2>/dev/null"

    done = sandboxed.outcome(
        "shell", command=f"{fetch} http://{name}; {fetch} http://{dead}", network=[name, dead]
    )

    assert done.receipt.hosts == Traffic(refused=(name,))
    assert f"Port {site.server_port} of 127.1 is refused" in done.result["stderr"]
    assert "Connection refused" in done.result["stderr"]
    assert site.seen == []


def test_a_companys_proxy_stands_behind_it_and_its_login_stays_outside(
    sandboxed, site, secure, other, company
):
    sandboxed.configure(f'{company.table}no_proxy = ["{other.host}"]')
    script = f"curl -s {site.url}/a {secure.url} {other.url}; env | rev"

    output = printed(sandboxed, script, site, secure, other)

    assert output.startswith("hello" * 3)
    assert PROXY_LOGIN[::-1] not in output
    assert [seen.path for seen in company.seen] == [f"{site.url}/a", secure.host]
    assert not any(seen.headers["Proxy-Authorization"] for seen in (*site.seen, *secure.seen, *other.seen))

    sandboxed.configure(f'[tools]\nproxy = "{company.url}"')
    assert run(sandboxed, script, site, secure).result["stderr"].count("the proxy answered 407") == 2


@pytest.mark.parametrize(
    ("listed", "named", "expected"),
    [
        ({"example.com"}, "example.com", [None]),
        ({"*.example.com"}, "a.example.com:8443", [8443]),
        ({"example.com:8443"}, "example.com", [8443]),
        ((), "example.com", [None]),
        ((), "localhost", [443, 80]),
    ],
)
def test_a_host_with_no_port_means_the_ports_that_are_listed(listed, named, expected):
    assert [port for _, port in AllowList(listed).meant_by(named)] == expected


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("http://HOST/", "with no scheme"),
        ("", "expected a host"),
        ("localhost:0", "expected a host"),
        ("a@HOST", "expected a host"),
        ("*.localhost", "no wildcard"),
        ("HOST", "private address"),
    ],
)
def test_a_list_that_cannot_work_is_refused_with_the_reason(bench, site, entry, expected):
    bench.within(allowed_hosts=frozenset())
    assert expected in bench.failure("shell", command="true", network=[entry.replace("HOST", site.host)])


def test_with_no_sandbox_named_hosts_always_ask(bench, site):
    bench.configure('[tools]\nsandbox = "off"')
    assert "nothing holds the command" in bench.inspect("shell", command="true", network=[site.host]).must_ask


def test_it_runs_unasked_only_under_a_host_rule_and_once_the_host_is_on_the_list(sandboxed, site):
    def waits(rule, workflow):
        sandboxed.home.write("policy.toml", f'[[rules]]\ntool = "shell"\naction = "allow"\n{rule}')
        return start(workflow).run().row.status == "waiting"

    sandboxed.configure('[tools]\nprivate_addresses = ["127.0.0.1"]')
    stage = (
        f'kind = "tool"\ntool = "shell"\nargs = {{ command = "curl {site.url}", network = ["{site.host}"] }}'
    )
    stages = f'[stages.one]\n{stage}\nnext = "two"\n[stages.two]\n{stage}'
    save_workflow(sandboxed.home, stages)
    save_workflow(sandboxed.home, stages, id="declaring", top=f'hosts = ["{site.host}"]')

    assert waits("", "declaring")
    assert waits('host = "localhost"', "declaring")
    assert site.seen == []
    assert not waits('host = "127.0.0.1"', "declaring")

    session = start().run()
    call = session.requests()[0].terms.call
    assert (call.intent.hosts, call.summary) == (("127.0.0.1",), f"Run a command that can reach {site.host}")
    assert session.decide().run().row.status == "completed"
    assert session.payloads("egress.host_allowed") == [HostAllowed(host=site.host)]

    arguments = json.dumps({"command": "true", "network": [site.host]})
    checked = run_correx(sandboxed.home, "policy", "check", "--workflow", "declaring", "shell", arguments)
    assert checked.stdout.startswith("allow")
