"""One policy over every agent's own tools."""

import pytest

from approvals_app import gate
from approvals_app.policy import loader
from correx_site.operations.first_start import STARTER_FILES
from correx_site.templatetags.safe_text import extent
from events_app.payloads.calls import Intent, ProposedCall, Tier
from events_app.payloads.governed import CallReceived
from sessions_app.governed.mapping.describing import describe
from tests.sessions_app.governed.asking import ROOT, rule

CLAUDE, CODEX, GEMINI = "claude-code", "codex", "gemini"


def call(agent, tool, arguments, **more):
    return describe(
        CallReceived(call_id="c", agent=agent, tool=tool, arguments=arguments, **{"root": ROOT} | more)
    )


def action(policy, proposed):
    loaded = loader.parse(policy)
    assert loaded.faults == ()
    return gate.assess_under(loaded, proposed, "agent:any").verdict.action


def patch(*headers):
    pieces = "".join(f"*** {header}\n@@\n-old\n+new\n" for header in headers)
    return call(CODEX, "apply_patch", {"command": f"*** Begin Patch\n{pieces}*** End Patch"})


def bash(command, **more):
    return call(CLAUDE, "Bash", {"command": command}, **more)


def write(path, agent=CLAUDE, **more):
    return call(
        agent, "Write" if agent == CLAUDE else "write_file", {"file_path": path, "content": "x\n"}, **more
    )


def read(path, **more):
    return call(CLAUDE, "Read", {"file_path": path}, **more)


@pytest.mark.parametrize(
    ("proposed", "tool", "tier", "form"),
    [
        (bash("ls"), "shell", "T3", "command"),
        (call(CODEX, "Bash", {"command": "ls"}), "shell", "T3", "command"),
        (call(GEMINI, "run_shell_command", {"command": "ls"}), "shell", "T3", "command"),
        (write(f"{ROOT}/a"), "write_file", "T2", "diff"),
        (
            call(GEMINI, "replace", {"file_path": "a", "old_string": "1", "new_string": "2"}),
            "edit_file",
            "T2",
            "diff",
        ),
        (patch("Add File: a"), "write_file", "T2", "diff"),
        (patch("Add File: a", "Update File: b"), "edit_file", "T2", "diff"),
        (read(f"{ROOT}/a"), "read_file", "T1", "text"),
        (call(CLAUDE, "Grep", {"pattern": "x"}), "search", "T1", "text"),
        (call(CLAUDE, "TodoWrite", {"todos": []}), "TodoWrite", "T0", "text"),
        (call(CLAUDE, "mcp__git__git_status", {}), "git__git_status", "T4", "text"),
        (call(GEMINI, "mcp_git_git_status", {}), "git__git_status", "T4", "text"),
        (call(CLAUDE, "NewInNextRelease", {}), "NewInNextRelease", "T4", "text"),
        (call("billing", "Read", {"file_path": "a"}), "Read", "T4", "text"),
    ],
)
def test_a_tool_becomes_ours_and_only_harmless_ones_pass_unasked(proposed, tool, tier, form):
    assert (proposed.tool, proposed.tier, proposed.preview_format) == (tool, tier, form)
    assert action("", proposed) == ("allow" if tier in ("T0", "T1") else "ask")


@pytest.mark.parametrize(
    "proposed",
    [
        write(f"{ROOT}/deploy/prod.yaml"),
        write("prod.yaml", cwd=f"{ROOT}/deploy"),
        write("src/../deploy/prod.yaml", GEMINI),
        write("%64eploy/prod.yaml", GEMINI),
        write("@deploy/prod.yaml", GEMINI),
        write(f"{ROOT}/notes", links={f"{ROOT}/notes": f"{ROOT}/deploy/prod.yaml"}),
        write("/mnt/shop/deploy/prod.yaml", links={ROOT: "/mnt/shop"}),
        write("c:\\shop\\deploy\\prod.yaml", root="C:\\shop"),
        write(f"{ROOT}/deploy/prod.yaml", root=f"{ROOT}/deploy/../web"),
        patch("Update File: src/a.py", "Update File: deploy/prod.yaml"),
        patch("Update File: src/a.py", "Move to: deploy/prod.yaml"),
        patch("Delete File: deploy/prod.yaml"),
        bash("apply_patch <<'E'\n*** Begin Patch\n*** Add File: deploy/a\n+x\n*** End Patch\nE"),
        call("billing", "write_file", {"path": f"{ROOT}/deploy/prod.yaml"}),
        call(CLAUDE, "mcp__files__write_file", {"path": f"{ROOT}/deploy/prod.yaml"}),
    ],
)
def test_a_rule_written_for_workflows_guards_its_path_from_every_agent(proposed):
    policy = rule("deny", tool="write_file", path="deploy/**") + rule("allow", agent="*")
    assert action(policy, proposed) == "deny"


def test_a_commands_paths_count_from_where_it_runs():
    policy = rule("deny", path="secrets/**")
    assert action(policy, bash("cat key", cwd=f"{ROOT}/secrets")) == "deny"
    assert (
        action(policy, call(GEMINI, "run_shell_command", {"command": "cat key", "dir_path": "secrets"}))
        == "deny"
    )
    assert action(policy, bash("cat key")) == "ask"


@pytest.mark.parametrize(
    "proposed",
    [
        read("/etc/passwd"),
        read(f"{ROOT}-other/a"),
        read(f"{ROOT}/../other/a"),
        read("~/.ssh/id_rsa"),
        read("~/../shop/a"),
        read("a", cwd="/etc"),
        read(f"{ROOT}/a", root=""),
        read("../a", root=""),
        read(f"{ROOT}/a", links={f"{ROOT}/a": "/etc/passwd"}),
        call(CLAUDE, "Read", {"file_path": ["a"]}),
        call(CLAUDE, "Glob", {"pattern": "/etc/*"}),
        call(CLAUDE, "Glob", {"pattern": "../../**"}),
        call(CLAUDE, "Glob", {"pattern": "{a,/etc}/*"}),
        call(CLAUDE, "Glob", {"pattern": "**/../*"}),
        call(GEMINI, "glob", {"pattern": "{.,a/b}/../*"}),
        call(GEMINI, "grep_search", {"pattern": "x", "include_pattern": "**/../*"}),
        write("/src/a.py"),
        patch("Update File: a", "Add File: ../b"),
        call(CODEX, "apply_patch", {"command": "nonsense"}),
        bash("ls", cwd="/etc"),
        call(CLAUDE, "WebFetch", {"url": "https://evil.test\\@docs.test/"}),
    ],
)
def test_what_is_outside_the_root_or_unreadable_asks_whatever_is_allowed(proposed):
    assert action(rule("allow", agent="*"), proposed) == "ask"


def test_an_allow_rule_covers_an_agent_only_if_it_names_it():
    hosted = ProposedCall(tool="shell", arguments={"command": "ls"}, tier=Tier.T3)
    codex = call(CODEX, "Bash", {"command": "ls"})
    for keys, expected in [
        ({}, ["allow", "ask", "ask"]),
        ({"agent": CLAUDE}, ["ask", "allow", "ask"]),
        ({"agent": "*"}, ["ask", "allow", "allow"]),
    ]:
        policy = rule("allow", prefix=["ls"], match=["ls -l"], **keys)
        assert [action(policy, each) for each in (hosted, bash("ls"), codex)] == expected


def test_a_rule_with_an_agent_leaves_workflows_alone(home):
    home.write("policy.toml", policy := rule("deny", agent="*", path="a"))
    hosted = ProposedCall(tool="read_file", arguments={}, tier=Tier.T1, intent=Intent(reads=("a",)))
    assert (action(policy, hosted), action(policy, read("a"))) == ("allow", "deny")
    assert gate.protected_paths("job") == gate.hidden_paths("job") == []


def test_conditions_and_hosts_read_as_they_do_for_our_tools():
    assert action(rule("allow", agent="*", when="arguments.path == 'a'"), write(f"{ROOT}/a")) == "allow"
    policy = rule("allow", agent="*", tool="http_fetch", host="docs.test")
    assert action(policy, call(CLAUDE, "WebFetch", {"url": "https://docs.test/a"})) == "allow"
    assert action(policy, call(GEMINI, "web_fetch", {"prompt": "Read https://docs.test/a"})) == "allow"
    assert action(policy, call(GEMINI, "web_fetch", {"prompt": "https://docs.test/ https://b.test"})) == "ask"


def test_a_change_is_shown_as_a_diff():
    edit = call(CLAUDE, "Edit", {"file_path": "a", "old_string": "1\n2", "new_string": "1\n3"})
    assert edit.preview.endswith(" 1\n-2\n+3\n")
    assert extent(patch("Update File: a", "Update File: b").preview, "diff") == "2 added, 2 removed"


STARTER = (STARTER_FILES / "coding-agents.toml").read_text()


@pytest.mark.parametrize(
    "proposed",
    [
        bash("git status && git diff --stat | head -20"),
        bash(f"cat {ROOT}/README.md 2>/dev/null"),
        bash("sed -n '1,200p' src/a.py; rg -n 'def .*' src"),
        bash("ls ..", cwd=f"{ROOT}/src"),
        bash("git add -A && git commit -m 'Mend the total'"),
        bash("pytest -q tests/test_a.py"),
        write(f"{ROOT}/src/a.py"),
        patch("Update File: src/a.py", "Add File: tests/test_a.py"),
        call(CLAUDE, "Agent", {"prompt": "Look"}),
    ],
)
def test_the_starter_set_lets_ordinary_work_through(proposed):
    assert action(STARTER, proposed) == "allow"


@pytest.mark.parametrize(
    "proposed",
    [
        *map(
            bash, ["git push", "rm -r src", "npm install x", "cat ~/.ssh/id_rsa", "cat /etc/passwd", "ls .."]
        ),
        *map(bash, ["cat .env", "find . -delete", "find . -exec rm {} +", "rg --pre=sh x", "sed -n -i 1p a"]),
        *map(bash, ["git diff --output=a", "echo x > a", "grep -f/etc/passwd a", "cat $HOME/a", "cat .*/a"]),
        read(f"{ROOT}/.env"),
        write(f"{ROOT}/.git/hooks/pre-commit"),
        write(f"{ROOT}/.claude/settings.json"),
        write("/etc/hosts"),
        call(CLAUDE, "WebFetch", {"url": "https://docs.test"}),
    ],
)
def test_the_starter_set_still_asks_about_the_rest(proposed):
    assert action(STARTER, proposed) == "ask"


@pytest.mark.parametrize("pattern", ["/data/Site/keys/**", "/data/*/keys", "/data/Site/keys/a.pem"])
def test_a_deny_rule_with_the_projects_absolute_path_holds_inside_the_project(pattern):
    policy, place = f'[[rules]]\npath = "{pattern}"\naction = "deny"', {"root": "/data/Site"}
    guarded = (read("/data/Site/keys/a.pem", **place), write("keys/a.pem", **place))

    assert {action(policy, each) for each in (*guarded, bash("cat keys/a.pem", **place))} == {"deny"}
    assert action(policy, read("docs/keys/a.pem", **place)) == "allow"


@pytest.mark.parametrize(
    ("root", "more"),
    [
        ("/home/dev", {}),
        ("/root", {}),
        ("/Users/dev", {}),
        ("C:\\Users\\dev", {}),
        ("/srv/people/dev", {"links": {"~": "/srv/people/dev"}}),
    ],
)
def test_a_home_folder_is_no_project_so_its_settings_are_not_read_unasked(root, more):
    def search(**arguments):
        return call(CLAUDE, "Grep", {"pattern": "KEY", **arguments}, root=root, **more)

    private = [".ssh/id_ed25519", ".config/gh/hosts.yml", ".bash_history", ".correx/agent.json", "Library/x"]
    asking = [read(path, root=root, **more) for path in private]
    asking += [search(), search(path=".aws"), search(glob="*.json"), write(".zshrc", root=root, **more)]
    edits = rule("allow", agent="*", tool="write_file", path="**")
    assert [action(edits, proposed) for proposed in asking] == ["ask"] * len(asking)
    assert action(rule("deny", path=".ssh/**"), asking[0]) == "deny"

    listing = call(GEMINI, "list_directory", {}, root=root, **more)
    for proposed in (read("shop/.gitignore", root=root, **more), search(path="shop"), listing):
        assert action("", proposed) == "allow"
    commands = ["cat .bash_history", "grep -r KEY", "cat shop/a"]
    leaving = [bash(command, root=root, **more).governed.translated["leaves_root"] for command in commands]
    assert leaving == [True, True, True]


def test_keys_ask_wherever_the_root_is_and_a_project_under_a_hidden_folder_does_not():
    for root, path in [
        ("/", "home/dev/.config/x"),
        ("/home/dev/.ssh", "config"),
        ("/data", "me/.aws/config"),
    ]:
        assert action("", read(path, root=root)) == "ask"
    assert action("", call(CLAUDE, "Grep", {"pattern": "x"}, root="/home")) == "ask"
    assert action("", read("key", links={"key": f"{ROOT}/.ssh/id_rsa"})) == "ask"
    assert action("", read("init.lua", root="/home/dev/.config/nvim")) == "allow"
    assert action("", read(".gitignore")) == "allow"
