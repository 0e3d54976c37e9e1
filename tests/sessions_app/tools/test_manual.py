"""The manual's examples, own tools, and what `correx doctor` says."""

import json
import sys
import tomllib
from pathlib import Path

import pytest

from events_app.common.config import sections
from events_app.payloads.calls import Tier
from sessions_app.tools import registry
from tests.support import manual
from tests.support.server import run_correx
from tests.support.sessions import save_workflow, start

REPOSITORY = Path(__file__).parents[3]

MORE_TOOLS = """
async def shout(words: list[str]) -> str:
    return " ".join(words).upper()

def explode() -> None:
    raise SystemExit("boom")

def untyped(anything): ...
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    """The manual's package and some more functions, laid out as an installer would."""
    folder = tmp_path / "site-packages"
    (about := folder / "my_tools-1.0.dist-info").mkdir(parents=True)
    (folder / "my_tools.py").write_text(manual.examples("reference/tools", "python")[0] + MORE_TOOLS)
    points = tomllib.loads(manual.examples("reference/tools", "ini")[0])["project"]["entry-points"][
        "correx.tools"
    ]
    points |= {name: f"my_tools:{name}" for name in ("shout", "explode", "untyped")} | {
        "shell": "my_tools:shout"
    }
    (about / "METADATA").write_text("Name: my-tools\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text(
        "[correx.tools]\n" + "".join(f"{k} = {v}\n" for k, v in points.items())
    )
    monkeypatch.syspath_prepend(folder)
    return folder


def test_a_typed_function_from_an_entry_point_is_a_tool(bench, package):
    bench.write("a.py", "")
    [spec] = registry.specs(["count_files"])

    assert spec["description"].startswith("Count the files")
    assert spec["parameters"]["properties"] == {"suffix": {"default": ".py", "type": "string"}}
    assert bench.inspect("count_files").tier is Tier.T1
    assert bench.result("count_files") == {"count": 1}
    assert bench.failure("count_files", suffix="py") == "tool_failed: `suffix` must start with a dot."
    assert bench.failure("count_files", suffix=[]).startswith("invalid_arguments")


def test_a_function_that_declares_nothing_waits_for_approval(home, package):
    save_workflow(home, '[stages.say]\nkind = "tool"\ntool = "shout"\nargs = { words = ["a", "b"] }')
    session = start().run()
    proposed = session.requests()[0].terms.call

    assert (proposed.tier, proposed.idempotent) == (Tier.T4, False)
    assert session.decide().run().state.outputs == {"say": {"result": "A B"}}


def test_a_broken_function_harms_only_itself_and_none_replaces_a_built_in_tool(bench, package):
    assert bench.failure("explode") == "tool_failed: explode raised SystemExit: boom"
    assert "'anything' needs a type" in bench.failure("untyped")
    assert registry.get("shell") is registry.BUILT_IN["shell"]


def test_doctor_reports_on_each_part(bench, package):
    bench.configure(f"""
        [workspaces.gone]
        path = "{bench.root}/gone"
        [tools]
        sandbox = "required"
        bubblewrap = "false"
        [mcp_servers.git]
        command = {json.dumps([sys.executable, "-m", "mcp_server_git"])}
        tools.git_stats = {{ tier = "T1" }}
        [language_servers.own]
        command = ["no-such-server"]
        extensions = [".py"]
        [secrets]
        env = ["NOT_SET"]
    """)
    done = run_correx(bench.home, "doctor", env={"PYTHONPATH": f"{package}:{REPOSITORY}"})

    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    for expected in (
        *("every shell call is refused", "is gone", "no tool git_stats", "no-such-server is not installed"),
        *("tier T1", "needs a type", "a built-in tool has that name", "nothing to mask"),
    ):
        assert expected in done.stdout


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ('[tools]\nread_only = ["/"]', "undo the sandbox"),
        ('[tools]\nread_only = ["venv"]', "starts with /"),
        ('[tools]\nprivate_addresses = ["wiki"]', "tools.private_addresses"),
        ('[workspaces.a]\npath = "/a"\nbase = "main"', "only with `worktree"),
        ("[mcp_servers.a]", "either `command` or `url`"),
        ('[mcp_servers.a__b]\ncommand = ["a"]', "mcp_servers.a__b"),
    ],
)
def test_a_faulty_setting_is_named(home, table, expected):
    home.write("config.toml", table)
    assert expected in str(sections.faults()[0])
