"""The hook as an agent runs it, and `connect`. No agent's program is on the PATH here."""

import ast
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest

from sessions_app.governed.client import correx_connect
from sessions_app.governed.models import SignOfLife
from tests.sessions_app.governed.asking import Agent, decide, rule
from tests.support import accounts
from tests.support.services import free_port, wait_until

POLICY = (
    rule("allow", agent="*", prefix=["ls"])
    + rule("deny", path="secrets/**")
    + rule("deny", tool="my_db__drop")
)


class Laptop:
    def __init__(self, server, home, agent="claude-code"):
        self.server, self.home, self.agent = server, home, agent
        self.env, self.config = (
            {"HOME": str(home), "PATH": str(home / "no programs")},
            home / ".correx/hook.json",
        )
        self.settings = home / (".gemini" if agent == "gemini" else ".claude") / "settings.json"
        self.settings.parent.mkdir(parents=True)

    def install(self, token=None):
        """As the console's line does it: with the downloaded file, and a Python that has no packages."""
        argv = [sys.executable, "-IS", "-", self.agent, "--url", self.server.url, "--install"]
        source, env = (
            self.server.client().get("/correx_connect.py").text,
            {"CORREX_TOKEN": token or self.server.dev},
        )
        return subprocess.run(argv, input=source, env=self.env | env, capture_output=True, text=True)

    def start(self, event, tool, arguments, **more):
        [*_, group] = json.loads(self.settings.read_text())["hooks"][event]
        given = {"session_id": self.home.parent.name, "cwd": str(self.home), "hook_event_name": event, **more}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        hook = subprocess.Popen(
            group["hooks"][0]["command"], shell=True, cwd=self.home, env=self.env, text=True, **pipes
        )
        return hook, json.dumps(given | {"tool_name": tool, "tool_input": arguments})

    def fire(self, event, tool, arguments, **more):
        hook, given = self.start(event, tool, arguments, **more)
        printed, complaint = hook.communicate(given)
        return {"blocked": complaint} if hook.returncode == 2 else json.loads(printed or "{}")

    def refusal(self, tool="Bash", arguments=None):
        """Why the call is blocked, as the model reads it."""
        answer = self.fire("PreToolUse", tool, arguments or {"command": "ls"})
        said = answer.get("hookSpecificOutput", {})
        return answer.get("blocked") or (
            said.get("permissionDecision") == "deny" and said["permissionDecisionReason"]
        )

    def configure(self, **changes):
        self.config.write_text(json.dumps(json.loads(self.config.read_text()) | changes))


@pytest.fixture(scope="module")
def server(shared_server):
    shared_server.home.write("policy.toml", POLICY)
    shared_server.dev = accounts.agent_token("dev", "operator")
    shared_server.lead = shared_server.client("lead", "approver", "auditor")
    return shared_server


@pytest.fixture
def laptop(server, tmp_path):
    laptop = Laptop(server, tmp_path / "Zoë's home")
    assert (installed := laptop.install()).returncode == 0, installed.stderr
    return laptop


def last_events(server):
    session = server.lead.get("/sessions").json()["results"][0]
    return server.lead.get(f"/sessions/{session['id']}/events").text


def test_installing_keeps_the_users_settings_and_can_be_repeated(server, tmp_path):
    laptop, theirs = Laptop(server, tmp_path / "home"), {"hooks": [{"type": "command", "command": "lint"}]}
    kept = tmp_path / "dotfiles.json"
    kept.write_text(json.dumps({"model": "é", "hooks": {"PreToolUse": [theirs]}}), encoding="utf-8-sig")
    laptop.settings.symlink_to(kept)

    assert [laptop.install().returncode for _ in range(2)] == [0, 0]

    settings = json.loads(kept.read_text())
    assert (settings["model"], settings["hooks"]["PreToolUse"][:-1]) == ("é", [theirs])
    assert (server.dev in kept.read_text(), laptop.config.stat().st_mode & 0o777) == (False, 0o600)


def test_installing_changes_nothing_if_it_cannot_be_right(server, tmp_path):
    laptop = Laptop(server, tmp_path / "home")
    assert "agent role alone" in laptop.install(server.token("dev")).stderr
    assert "not known" in laptop.install("made-up").stderr
    laptop.settings.write_text("// mine\n{}")
    assert "comments" in laptop.install().stderr
    assert (laptop.settings.read_text(), laptop.config.exists()) == ("// mine\n{}", False)


@pytest.mark.parametrize(
    "theirs",
    [
        '// Mine.\n{\n\t"a": {"hooks": "https://b/*"}, /* "hooks": { */\n\t"c": 1\n}',
        '{\n\t"hooks" : {"BeforeTool": []}, // Mine.\n\t"c": 1\n}',
    ],
)
def test_geminis_settings_keep_their_comments_and_layout(server, tmp_path, theirs):
    laptop = Laptop(server, tmp_path / "home", "gemini")
    laptop.settings.write_text(theirs, newline="\r\n")

    assert [laptop.install().returncode for _ in range(2)] == [0, 0]

    saved = laptop.settings.read_text()
    assert [line for line in theirs.split("\n") if line.rpartition("[]}")[2] not in saved] == []
    settings = json.loads(saved.replace("// Mine.", "").replace('/* "hooks": { */', ""))
    assert (settings["c"], len(settings["hooks"]["BeforeTool"])) == (1, 1)


def test_uninstalling_from_gemini_takes_out_only_our_hooks(server, tmp_path):
    laptop, lint = Laptop(server, tmp_path / "home", "gemini"), {"hooks": [{"command": "lint"}]}
    theirs = {"theme": "é", "hooks": {"BeforeTool": [lint], "BeforeModel": [lint]}}
    laptop.settings.write_text(f"// Mine.\n{json.dumps(theirs)}")
    assert laptop.install().returncode == 0
    argv = [sys.executable, "-IS", laptop.config.with_name("correx_connect.py"), "gemini", "--uninstall"]

    for said in ("The hook is out of", "There is no Correx hook"):
        ran = subprocess.run(argv, env=laptop.env, capture_output=True, text=True)
        comment, _, rest = laptop.settings.read_text().partition("\n")
        assert (ran.returncode, said in ran.stderr) == (0, True)
        assert (comment, json.loads(rest)) == ("// Mine.", theirs)


@pytest.mark.parametrize(
    ("agent", "theirs", "words"),
    [
        ("gemini", '{"hooks": { /* Mine. */ }}', "comments inside `hooks`"),
        ("claude-code", "[" * 100_000, "is not JSON"),
        ("claude-code", " " * (correx_connect.LARGEST_SETTINGS + 1), "larger than 4,194,304 bytes"),
    ],
    ids=["comment", "deep", "large"],
)
def test_settings_that_cannot_be_kept_whole_are_left_alone(server, tmp_path, agent, theirs, words):
    laptop = Laptop(server, tmp_path / "home", agent)
    laptop.settings.write_text(theirs)

    assert words in laptop.install().stderr
    assert laptop.settings.read_text() == theirs


def test_a_mistake_in_the_hooks_own_settings_is_named(laptop):
    right = laptop.config.read_text()
    for wrong, words in (
        (right.replace("{", '{"deadline": "60",'), "deadline must be a number of seconds"),
        (right.replace('"token"', '"Token"'), "token must be text"),
        (right.replace("ca_file", "ca-file"), "it has the key 'ca-file'"),
        (right.replace("}", ",}"), "line"),
        (right + " " * 65_536, "larger than 65,536 bytes"),
    ):
        laptop.config.write_text(wrong)
        assert words in laptop.refusal().partition("hook.json cannot be used")[2]


def test_a_rules_allow_says_nothing_and_the_result_is_recorded_without_the_token(server, laptop):
    assert laptop.fire("PreToolUse", "Bash", {"command": "ls"}, tool_use_id="1") == {}
    printed = {"stdout": f"{server.dev} \ud800"}
    laptop.fire("PostToolUse", "Bash", {"command": "ls"}, tool_use_id="1", tool_response=printed)
    log = last_events(server)
    assert ("[secret:CORREX_TOKEN]" in log, server.dev in log, "deviated" in log) == (True, False, False)


def test_a_link_is_judged_by_where_it_leads(laptop):
    (laptop.home / "notes").symlink_to("secrets/key")
    assert "secrets/key" in laptop.refusal("Read", {"file_path": str(laptop.home / "notes")})


def test_paths_count_from_the_top_of_the_repository_that_the_agent_started_in(laptop):
    (laptop.home / "shop/.git").mkdir(parents=True)
    laptop.env["CLAUDE_PROJECT_DIR"] = str(laptop.home / "shop/secrets")
    assert "secrets/key" in laptop.refusal("Read", {"file_path": str(laptop.home / "shop/secrets/key")})


def test_a_home_folder_in_an_unusual_place_is_known_for_one(laptop):
    assert not laptop.refusal("Read", {"file_path": str(laptop.home / "notes.txt")})
    laptop.configure(deadline=0)
    assert "in time" in laptop.refusal("Read", {"file_path": str(laptop.home / ".config/gh/hosts.yml")})
    assert "in time" in laptop.refusal("Grep", {"pattern": "token"})


def test_a_repository_of_dotfiles_is_no_project_even_if_the_home_is_a_link(laptop, tmp_path):
    (laptop.home / ".git").mkdir()
    (tmp_path / "link").symlink_to(laptop.home)
    laptop.env |= {"HOME": str(tmp_path / "link"), "CLAUDE_PROJECT_DIR": str(laptop.home / "shop")}
    laptop.configure(deadline=0)
    assert "in time" in laptop.refusal("Read", {"file_path": str(laptop.home / "taxes.txt")})


def test_a_persons_approval_stands_in_for_the_agents_prompt(server, laptop):
    def asked():
        pending = server.lead.get("/approvals?status=pending").json()["results"]
        return [request for request in pending if request["arguments"] == {"command": "make"}]

    with ThreadPoolExecutor() as threads:
        answer = threads.submit(laptop.fire, "PreToolUse", "Bash", {"command": "make"})
        [request] = wait_until(asked)
        decide(server.lead, request["id"])
    assert answer.result()["hookSpecificOutput"] == {
        "hookEventName": "PreToolUse",
        "permissionDecision": "allow",
    }


def test_geminis_calls_are_told_apart_without_an_id(server, tmp_path):
    laptop = Laptop(server, tmp_path / "home", "gemini")
    laptop.install()
    for command in ("ls a", "ls b"):
        assert laptop.fire("BeforeTool", "run_shell_command", {"command": command}) == {}
    failed = {"llmContent": "<untrusted_context>\nExit Code: 2\nProcess Group PGID: 5\n</untrusted_context>"}
    laptop.fire("AfterTool", "run_shell_command", {"command": "ls a"}, tool_response=failed)
    assert ('"exit_status":2' in last_events(server), "deviated" in last_events(server)) == (True, False)
    laptop.fire("AfterTool", "run_shell_command", {"command": "rewritten"}, tool_response={})
    assert "deviated" in last_events(server)

    context = {"server_name": "my_db", "tool_name": "drop"}
    assert laptop.fire("BeforeTool", "mcp_my_db_drop", {}, mcp_context=context)["decision"] == "deny"
    guessed = {"file_path": "key", "old_string": "a", "new_string": "b"}
    assert "no such file" in laptop.fire("BeforeTool", "replace", guessed)["reason"]


@pytest.mark.parametrize("junk", [b"", b"<html>", b"[]", b'{"status": "allowed", "arguments": {}}'])
def test_a_junk_reply_blocks(laptop, junk):
    class Junk(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + junk)

    with ThreadingHTTPServer(("127.0.0.1", 0), Junk) as other:
        threading.Thread(target=other.handle_request).start()
        laptop.configure(url=f"http://127.0.0.1:{other.server_port}")
        assert "gave no decision" in laptop.refusal()


def test_every_other_failure_blocks_too(server, laptop):
    laptop.configure(deadline=0.3)
    assert "in time" in laptop.refusal("Bash", {"command": "make late"})
    assert "at most" in laptop.refusal("Bash", {"command": "x" * 2_200_000})
    laptop.configure(token="made-up", deadline=60)
    assert "token is not known" in laptop.refusal()
    laptop.configure(url=f"http://127.0.0.1:{free_port()}")
    assert "cannot be reached" in laptop.refusal()
    laptop.config.unlink()
    assert "hook.json" in laptop.refusal()
    hook = laptop.config.with_name("correx_agent.py")
    for damage in ("", "def (", "import os; os.kill(os.getpid(), 9)"):
        hook.write_text(damage)
        assert "gave no decision" in laptop.refusal()
    hook.unlink()
    assert "gave no decision" in laptop.refusal()


def begin_waiting(threads, call):
    """The future reply to a long poll, once the server has taken it."""
    asked = SignOfLife.objects.get(id=call.id)
    reply = threads.submit(call.client.post, "/calls?wait=60", json=call.body)
    wait_until(lambda: SignOfLife.objects.get(id=call.id).at > asked.at)
    return reply


def test_held_calls_take_no_threads_and_wake_at_once(server):
    client = server.client("dev")
    calls = [Agent(client).bash(f"make {number}") for number in range(20)]
    assert calls[0].again("?wait=0.2").status == "pending"
    with ThreadPoolExecutor(len(calls)) as threads:
        process = psutil.Process(server.process.pid)
        before, waiting = process.num_threads(), [begin_waiting(threads, call) for call in calls]
        assert process.num_threads() < before + 10
        for call in calls:
            decide(server.lead, call.approval_id)
        assert {each.result(timeout=45).json()["status"] for each in waiting} == {"allowed"}


def test_the_client_needs_only_the_standard_library_of_python_3_9():
    folder = Path(correx_connect.__file__).parent
    for name in ("correx_agent.py", "correx_connect.py"):
        tree = ast.parse((folder / name).read_text(), feature_version=(3, 9))
        imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        modules = {(getattr(node, "module", None) or node.names[0].name).split(".")[0] for node in imports}
        assert modules <= sys.stdlib_module_names
