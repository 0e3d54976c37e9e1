"""Pushing and fetching over HTTP, and the bundled workflow that does all of it."""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import workflows_app
from events_app.payloads.tools import Traffic
from sessions_app import services
from sessions_app.bodies import StartRequest
from sessions_app.tools.files import lfs
from tests.sessions_app.tools.builtin.test_git import branches, git
from tests.sessions_app.tools.network.servers import (
    PROXY_LOGIN,
    TOKEN,
    forge,
    package_index,
    takes_bearer,
    takes_password,
)
from tests.sessions_app.tools.network.test_requests import credential
from tests.support import manual
from tests.support.model import call, say
from tests.support.services import missing
from tests.support.sessions import Hosted, operator

EXAMPLE = (Path(workflows_app.__file__).with_name("examples") / "upgrade-dependency.toml").read_text()
NAMED = 'credential = "forge"'
AS_HEADER = 'header = "X-Key"\nvalue_env = "FORGE_TOKEN"'


def host_at(server, bench, remote, lets_in=takes_bearer):
    git(bench.root, "push", "-q", "origin", "main")
    git(remote, "symbolic-ref", "HEAD", "refs/heads/main")
    git(bench.root, "remote", "set-url", "origin", f"{server.url}/remote.git")
    server.answer = forge(remote.parent, lets_in)


@pytest.mark.parametrize(
    ("lets_in", "form"),
    [
        (takes_bearer, {}),
        (takes_password, {}),
        (lambda seen: seen.headers["X-Key"] == TOKEN, {"form": AS_HEADER}),
    ],
)
def test_a_workspaces_credential_fetches_and_pushes(bench, remote, site, lets_in, form):
    host_at(site, bench, remote, lets_in)
    assert "can name a `credential`" in bench.failure("git_push")

    bench.configure(credential(site, **form), workspace=f"worktree = true\nfetch = true\n{NAMED}")
    bench.begin()

    assert "with the credential forge" in bench.inspect("git_push").preview
    pushed = bench.result("git_push", branch="new")
    assert f"new {pushed['head']}" in branches(remote)
    files = [path for path in bench.context.root.rglob("*") if path.is_file()]
    assert not any(TOKEN.encode() in path.read_bytes() for path in files)


def commit_a_large_file(bench):
    if not lfs.is_installed():
        missing("git-lfs is not installed")
    git(bench.root, "lfs", "install", "--local", "--skip-repo")
    git(bench.root, "lfs", "track", "*.bin")
    bench.write("model.bin", "weights")
    git(bench.root, "add", "--all")
    git(bench.root, "commit", "-qm", "Add a large file")


@pytest.mark.parametrize("lets_in", [takes_bearer, takes_password])
def test_it_also_carries_git_lfs_content(bench, remote, site, lets_in):
    host_at(site, bench, remote, lets_in)
    commit_a_large_file(bench)
    bench.configure(credential(site), workspace=NAMED)

    bench.result("git_push", branch="main")

    assert b"weights" in [seen.body for seen in site.seen if seen.method == "PUT"]


@pytest.mark.parametrize("redirected", ["/objects/batch", "/content/"])
def test_git_lfs_leaves_it_behind_on_a_redirect_to_another_server(bench, remote, site, other, redirected):
    host_at(site, bench, remote)
    commit_a_large_file(bench)
    bench.configure(credential(site), workspace=NAMED)
    usual, other.answer = site.answer, forge(remote.parent, lambda seen: True)
    site.answer = lambda seen: (
        (307, {"Location": other.url + seen.path}, b"") if redirected in seen.path else usual(seen)
    )

    bench.result("git_push", branch="main")

    assert {seen.headers["Authorization"] for seen in other.seen} == {None}


def test_git_lfs_does_not_keep_trying_a_token_that_is_refused(bench, remote, site):
    host_at(site, bench, remote, lambda seen: False)
    commit_a_large_file(bench)
    bench.configure(f'[tools]\ntimeout = "30s"\n{credential(site)}', workspace=NAMED)

    assert "did not accept the credential 'forge'" in bench.failure("git_push", branch="main")
    assert sum(map(takes_password, site.seen)) == 1


def test_it_goes_to_no_other_host_and_follows_no_redirect(bench, remote, site, other, monkeypatch):
    host_at(site, bench, remote)
    bench.configure(credential(other), workspace=NAMED)
    assert f"is only for {other.host}" in bench.failure("git_push")
    assert not any(seen.headers["Authorization"] for seen in site.seen)

    bench.configure(credential(site, other), workspace=NAMED)
    monkeypatch.setenv("FORGE_TOKEN", "an-expired-token")
    assert "did not accept the credential 'forge'" in bench.failure("git_push")

    site.answer = lambda seen: (301, {"Location": other.url + seen.path}, b"")
    assert "follows no redirect" in bench.failure("git_push")
    assert other.seen == []


@pytest.mark.parametrize("is_in_config", [True, False])
def test_a_push_goes_through_the_configs_proxy_or_else_the_servers(
    bench, remote, secure, company, authority, monkeypatch, is_in_config
):
    host_at(secure, bench, remote)
    if not is_in_config:
        monkeypatch.setenv("HTTPS_PROXY", f"http://proxy-user:p%40ss%2Fword@{company.host}")
        monkeypatch.setenv("GIT_SSL_CAINFO", str(authority))
    bench.configure(company.table * is_in_config + credential(secure), workspace=NAMED)

    assert f"new {bench.result('git_push', branch='new')['head']}" in branches(remote)
    assert (company.seen[-1].path, company.seen[-1].headers["Proxy-Authorization"]) == (
        secure.host,
        f"Basic {PROXY_LOGIN}",
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("my.lib\n", "my.lib==2.0\n"),
        (
            "My_Lib[fast] >= 1, <2 ; python_version > '3'  # why",
            "My_Lib[fast]==2.0 ; python_version > '3'  # why",
        ),
        ("\ufeffmy-lib==1.0\r\nmy-lib-extras==1.0\r\n", "\ufeffmy-lib==2.0\r\nmy-lib-extras==1.0\r\n"),
        ("# my-lib==1.0\nmy-library==1.0\n", None),
    ],
)
def test_the_example_pins_only_the_package_that_it_is_given(tmp_path, before, after):
    (file := tmp_path / "requirements.txt").write_bytes(before.encode())
    script = tomllib.loads(EXAMPLE)["stages"]["pin"]["args"]["argv"][3]

    done = subprocess.run([sys.executable, "-I", "-c", script, file, "my-lib", "2.0"], capture_output=True)

    assert (file.read_bytes().decode(), done.returncode) == (after or before, 0 if after else 1)


def test_the_example_upgrades_a_dependency_with_one_approval(sandboxed, remote, site, other, model):
    bench, index, hub = sandboxed, site, other
    index.answer = package_index({"1.0": "def hello(): return 'hi'", "2.0": "def greet(): return 'hi'"})
    bench.write("requirements.txt", "greeter==1.0\n")
    bench.write("sums.py", "import greeter\n\ndef add(a, b):\n    return greeter.hello() and a + b\n")
    git(bench.root, "add", "--all")
    git(bench.root, "commit", "-qm", "Use greeter")
    host_at(hub, bench, remote, takes_password)
    # The manual's config and policy, with this test's servers in place of the real ones.
    config, policy = manual.examples("reference/network#Credentials", "toml")
    config = re.sub(r"hosts = .*", f'hosts = ["{hub.host}"]', config).replace("/srv/site", str(bench.root))
    bench.home.write("config.toml", f"{config}\n{model.config()}")
    bench.home.write("policy.toml", re.sub(r"host = .*", 'host = "127.0.0.1"', policy))
    listed = f'\nhosts = ["{index.host}", "{hub.host}"]'
    bench.home.write("workflows/upgrade-dependency.toml", re.sub(r"\nhosts = .*", listed, EXAMPLE))
    model.script(call("edit_file", path="sums.py", old="hello", new="greet"), say("It was renamed."))
    inputs = {"package": "greeter", "version": "2.0", "pulls_url": f"{hub.url}/pulls"}
    inputs |= {"index_url": f"{index.url}/simple", "index_hosts": [index.host]}
    inputs |= {"test_command": [".venv/bin/python", "-m", "unittest"]}
    request = StartRequest(workflow_id="upgrade-dependency", workspace="site", inputs=inputs)

    session = Hosted(services.start_session(operator(), request).session_id).run()
    [asked] = session.requests()
    assert (asked.terms.call.tool, len(branches(remote))) == ("git_push", 1)
    assert session.decide().run().row.status == "completed"

    branch = f"correx/{session.id}"
    assert session.state.outputs["opened"] == {"url": f"{hub.url}/pull/7"}
    [opened] = [json.loads(seen.body) for seen in hub.seen if seen.path == "/pulls"]
    assert (opened["title"], opened["head"], opened["base"]) == ("Upgrade greeter to 2.0", branch, "main")
    assert git(remote, "diff", "--name-only", "main", branch).split() == ["requirements.txt", "sums.py"]
    assert git(remote, "show", f"{branch}:requirements.txt") == "greeter==2.0"
    assert "has no attribute" in str(model.requests[0])
    traffic = [done.receipt.hosts for done in session.payloads("tool.completed") if done.receipt.hosts]
    assert traffic == [Traffic(reached=(index.host,))]
    allowed_by = [started.allowed_by for started in session.payloads("tool.started")]
    assert [how for how in allowed_by if how not in ("rule", "default")] == ["approval"]
    assert TOKEN not in f"{session.payloads()}{model.requests}"
