"""The README's two paths to a first approval, followed from a first start in a terminal."""

import html
import json
import os
import pty
import re
import select
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx2
import pytest

from tests.correx_site.test_serve import sign_in
from tests.support.homes import Home
from tests.support.pages import form_of
from tests.support.server import CHECKOUT, CORREX, child_environment
from tests.support.services import missing, wait_until

README = " ".join((CHECKOUT / "README.md").read_text().split())


class Newcomer:
    """A browser that follows and presses only what the README names in bold."""

    def __init__(self, client):
        self.client, self.page = client, client.get("/ui/")

    def follow(self, label):
        assert f"**{label}**" in README
        links = re.findall(r'<a [^>]*href="([^"]+)"[^>]*>(.*?)</a>', self.page.text, re.S)
        self.page = self.client.get(next(address for address, words in links if label in words))

    def press(self, label, **typed):
        assert f"**{label}**" in README
        self.page = self.client.post(self.page.url, data=form_of(self.page, label) | typed).raise_for_status()

    def open_the_waiting_request(self):
        def listed():
            self.follow("Inbox")
            return re.search(r'href="(/ui/inbox/[^"]+)"', self.page.text)

        self.page = self.client.get(wait_until(listed)[1])


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    home, (screen, theirs) = Home(tmp_path_factory.mktemp("newcomer")), pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    shown = bytearray()

    def lines():
        while select.select([screen], [], [], 0)[0]:
            shown.extend(os.read(screen, 4096))
        return shown.decode().splitlines()

    with subprocess.Popen(
        [*CORREX, "serve", "--port", "0"], env=child_environment(home), **streams
    ) as server:
        try:
            address = wait_until(
                lambda: re.search(r"Correx is at (\S+)/ui/", "\n".join(lines())), timeout=120
            )
            with httpx2.Client(
                base_url=address[1], trust_env=False, follow_redirects=True, timeout=90
            ) as client:
                sign_in(client, "admin", lines()[-2].split()[-1])
                yield SimpleNamespace(home=home, client=client, lines=lines)
        finally:
            server.kill()
            os.close(screen)
            os.close(theirs)


def test_a_first_start_prints_plain_lines_and_the_password_and_address_stay_last(started):
    assert "Get to your first approval" in started.client.get("/ui/").text

    *setup, gap, password, address = started.lines()

    assert [line for line in setup if not re.fullmatch(r"(Made|Setting|Wrote) [^{}=]+\.", line)] == []
    assert gap == ""
    assert re.fullmatch(r"Made the user admin\. Its password, shown only this once: \w{20}", password)
    assert address == f"Correx is at {started.client.base_url}/ui/"


def test_the_workflow_path_needs_no_model_and_ends_in_a_written_file(started):
    newcomer = Newcomer(started.client)

    newcomer.follow("Workflows")
    newcomer.follow("Record a decision")
    newcomer.press("Start session")
    newcomer.open_the_waiting_request()
    newcomer.press("Approve and continue", option="accepted")
    newcomer.open_the_waiting_request()
    newcomer.press("Approve and write")

    [record] = wait_until(lambda: list(started.home.data_dir.rglob("decision-0001.md")))
    assert "Status: accepted" in record.read_text()


def test_the_agent_path_holds_a_write_until_it_is_approved_and_can_be_undone(started, tmp_path):
    # Only what the line needs is on the PATH, so no agent of this machine's is started.
    (tmp_path / "curl").symlink_to(shutil.which("curl") or missing("curl is not installed"))
    (tmp_path / "python3").symlink_to(os.path.realpath(sys.executable))
    settings = tmp_path / ".claude/settings.json"
    settings.parent.mkdir()
    settings.write_text(json.dumps(own := {"hooks": {"PreToolUse": [{"hooks": [{"command": "mine"}]}]}}))

    def shell(line, given="", **variables):
        env = {"HOME": str(tmp_path), "PATH": str(tmp_path), **variables}
        ran = subprocess.run(
            line, shell=True, cwd=tmp_path, env=env, input=given, capture_output=True, text=True
        )
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    newcomer = Newcomer(started.client)
    newcomer.follow("Connect an agent")
    newcomer.press("Make the token")
    token, line = (
        re.search(each, newcomer.page.text)[0] for each in (r"crx_\w+", r"curl [^<]+ claude-code [^<]+")
    )
    shell(html.unescape(line), CORREX_TOKEN=token)

    hook = json.loads(settings.read_text())["hooks"]["PreToolUse"][-1]["hooks"][0]["command"]
    write = {
        "tool_name": "Write",
        "tool_input": {"file_path": str(tmp_path / "hello.txt"), "content": "Hello"},
    }
    with ThreadPoolExecutor() as agent:
        answer = agent.submit(
            shell, hook, json.dumps({"session_id": "1", "hook_event_name": "PreToolUse", **write})
        )
        newcomer.open_the_waiting_request()
        assert "hello.txt" in newcomer.page.text
        assert not answer.done()
        newcomer.press("Approve and write")
    assert json.loads(answer.result())["hookSpecificOutput"]["permissionDecision"] == "allow"

    undo = re.search(r"`([^`]+ --uninstall)`", README)[1]
    for said in ("The hook is out of", "There is no Correx hook"):
        assert said in shell(f"{undo} 2>&1")
        assert json.loads(settings.read_text()) == own
