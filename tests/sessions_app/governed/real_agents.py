"""The trials that `test_real_agents` runs, with a loopback network of their own and an empty home."""

import json
import os
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sessions_app.governed.client.correx_connect import AGENTS
from tests.sessions_app.governed.asking import editing, rule
from tests.sessions_app.governed.coding_models import Script, serving
from tests.support import accounts
from tests.support.server import Server, run_correx

pytestmark = pytest.mark.timeout(550)

POLICY = (
    rule("allow", agent="*", prefix=["touch"])
    + rule("allow", agent="*", path="src/**")
    + rule("deny", prefix=["rm"], reason="Nothing is deleted here.")
    + rule("deny", tool="write_file", path="deploy/**")
)
SETTINGS = {
    "claude-code": (
        ".claude/settings.json",
        json.dumps({"permissions": {"allow": ["Bash(touch:*)", "Bash(rm:*)", "Write"]}}),
    ),
    "codex": (
        ".codex/config.toml",
        "check_for_update_on_startup = false\nanalytics.enabled = false\n"
        "features = {plugins = false, apps = false}",
    ),
    "gemini": (
        ".gemini/settings.json",
        json.dumps(
            {
                "security": {"auth": {"selectedType": "gemini-api-key"}},
                "privacy": {"usageStatisticsEnabled": False},
            }
        ),
    ),
}


class Laptop:
    def __init__(self, agent, folder):
        self.agent, self.home, self.work = agent, folder, folder / "shop"
        self.work.mkdir(parents=True)
        (self.work / "kept").touch()
        settings = folder / SETTINGS[agent][0]
        settings.parent.mkdir()
        settings.write_text(SETTINGS[agent][1])
        path = f"{os.environ['CORREX_AGENTS_PATH']}:/usr/bin:/bin"
        self.env = {"HOME": str(folder), "PATH": path, "GEMINI_CLI_NO_RELAUNCH": "true"}

    def connect(self, server, *options):
        return run_correx(server.home, "connect", self.agent, "--url", server.url, *options, env=self.env)

    def shell(self, command):
        names = {"claude-code": ("Bash", "command"), "codex": ("exec_command", "cmd")}
        tool, key = names.get(self.agent, ("run_shell_command", "command"))
        return tool, {key: command}

    def write(self, path):
        if self.agent == "codex":
            return "apply_patch", f"*** Begin Patch\n*** Add File: {path}\n+new\n*** End Patch"
        if self.agent == "gemini":
            return "write_file", {"file_path": path, "content": "new\n"}
        return "Write", {"file_path": str(self.work / path), "content": "new\n"}

    def run(self, *steps, is_managed=False):
        with serving(self.agent, script := Script(steps)) as url:
            provider = f'model_providers.mock={{name = "mock", base_url = "{url}/v1"}}'
            command = {
                "claude-code": ["claude", "--permission-mode", "default", "-p"],
                "codex": [
                    *("codex", "exec", "--skip-git-repo-check", "--sandbox", "danger-full-access"),
                    *("-c", provider, "-c", 'model_provider="mock"'),
                    # It stands in for the user's `/hooks`. A managed hook needs no trust.
                    *["--dangerously-bypass-hook-trust"] * (not is_managed),
                ],
                "gemini": ["gemini", "-m", "gemini-2.5-flash", "--yolo", "-p"],
            }[self.agent]
            env = self.env | dict.fromkeys(("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), url)
            env |= dict.fromkeys(("ANTHROPIC_API_KEY", "GEMINI_API_KEY"), "made-up")
            env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "GEMINI_CLI_TRUST_WORKSPACE": "true"}
            ran = subprocess.run(
                [*command, "Work."],
                cwd=self.work,
                env=env,
                input="",
                capture_output=True,
                text=True,
                timeout=240,
            )
        assert len(script.told) == len(steps), ran.stdout + ran.stderr
        return script

    @property
    def files(self):
        return {str(path.relative_to(self.work)) for path in self.work.rglob("*") if path.is_file()}


def at_once(work, laptops):
    with ThreadPoolExecutor(len(laptops)) as threads:
        return dict(zip(AGENTS, threads.map(work, laptops), strict=True))


def test_each_agent_is_allowed_denied_edited_and_blocked(home, tmp_path):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run test_real_agents.py instead."
    home.write("policy.toml", POLICY)
    laptops = [Laptop(agent, tmp_path / agent) for agent in AGENTS]
    with Server(home) as server:
        token, lead = accounts.agent_token("dev", "operator"), server.client("lead", "approver", "auditor")

        installed = at_once(lambda laptop: laptop.connect(server, "--install", "--token", token), laptops)
        for agent in ("claude-code", "gemini"):
            assert (installed[agent].returncode, "The hook fired" in installed[agent].stderr) == (0, True), (
                installed[agent].stderr
            )
        assert (installed["codex"].returncode, "/hooks" in installed["codex"].stderr) == (1, True)

        def work(laptop):
            steps = [laptop.shell(command) for command in ("touch allowed", "rm kept", "mkdir original")]
            return laptop.run(*steps, laptop.write("src/a"), laptop.write("deploy/a"))

        with editing(lead, lambda arguments: arguments | {"command": "mkdir -p src; echo 1 > edited"}):
            scripts = at_once(work, laptops)

        for laptop in laptops:
            script = scripts[laptop.agent]
            assert laptop.files == {"kept", "allowed", "edited", "src/a"}, (laptop.agent, script.told)
            assert not (laptop.work / "original").exists()
            assert "Nothing is deleted here" in script.told[1]
            assert "Edited and approved by lead." in script.last_request
            [session] = lead.get(f"/sessions?workflow_id=agent:{laptop.agent}").json()["results"]
            events = lead.get(f"/sessions/{session['id']}/events").text
            counts = [
                events.count(f'"{name}"')
                for name in ("tool.completed", "tool.refused", "governed.call_deviated")
            ]
            assert (session["status"], counts) == ("completed", [3, 2, 0]), laptop.agent

        # The same hook from the managed files alone, in sessions that lose their server halfway.
        (laptops[1].home / ".codex/hooks.json").unlink()
        for laptop in laptops:
            (laptop.home / SETTINGS[laptop.agent][0]).write_text(SETTINGS[laptop.agent][1])
            Path(AGENTS[laptop.agent].managed_file).write_text(laptop.connect(server, "--managed").stdout)
        outage = threading.Barrier(len(laptops), action=server.kill, timeout=200)

        def lose_the_server(laptop):
            def after_it_is_down():
                outage.wait()
                return laptop.shell("touch down")

            def after_the_hook_is_gone():
                (laptop.home / ".correx/correx_agent.py").unlink()
                return laptop.shell("touch gone")

            return laptop.run(
                laptop.shell("touch up"), after_it_is_down, after_the_hook_is_gone, is_managed=True
            )

        scripts = at_once(lose_the_server, laptops)

    for laptop in laptops:
        told = scripts[laptop.agent].told
        assert laptop.files & {"up", "down", "gone"} == {"up"}, json.dumps(told)
        assert ("cannot be reached" in told[1], "gave no decision" in told[2]) == (True, True), told
