"""What a user copied from a release's manual still works."""

import json
import lzma
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from django.core.management import call_command

from tests.support.server import CHECKOUT, Server, child_environment

MANUALS = {
    path.parent.name: json.loads(lzma.decompress(path.read_bytes()))
    for path in sorted(Path(__file__).parent.glob("*/manual.json.xz"))
}
FIRST = MANUALS["0.1.0"]


def examples(language, page=None):
    found = (one for one in FIRST["examples"] if one["language"] == language)
    return [one["text"] for one in found if page in (None, one["page"])]


def save_workflows(home):
    for name, text in FIRST["workflows"].items():
        home.write(f"workflows/{name}", text)


def lost(old, new, place=""):
    """The places where an OpenAPI document has less than it had."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() - {"description", "summary", "title", "default", "info"}:
            yield from lost(old[key], new.get(key), f"{place}/{key}")
    elif isinstance(old, list) and isinstance(new, list):
        if not all(any(not list(lost(item, other)) for other in new) for item in old):
            yield place
    elif old != new:
        yield place


@pytest.mark.parametrize("release", MANUALS)
def test_the_api_has_lost_no_route_field_or_name(release):
    now = json.loads((CHECKOUT / "docs/openapi.json").read_text())
    assert list(lost(MANUALS[release]["openapi"], now)) == []


def test_every_config_policy_and_workflow_is_valid(home, tmp_path):
    save_workflows(home)
    others = []
    for number, text in enumerate(examples("toml")):
        if id := tomllib.loads(text).get("id"):
            home.write(f"workflows/{id}.toml", text)
        else:
            others.append(tmp_path / f"example-{number}.toml")
            others[-1].write_text(text.replace("/srv/", f"{tmp_path}/srv/"))
    for name in ("site", "workflows", "planning"):
        (tmp_path / "srv" / name).mkdir(parents=True)

    assert others
    # It raises if there is a fault.
    call_command("validate", home.config_dir, *others)


def test_the_shell_script_and_the_python_programs_run(home):
    def run(*command):
        path = f"{Path(sys.executable).parent}:{child_environment(home)['PATH']}"
        environment = child_environment(
            home, {"PATH": path, "DJANGO_SETTINGS_MODULE": "correx_site.settings"}
        )
        return subprocess.check_output(command, env=environment, text=True, timeout=120).splitlines()

    save_workflows(home)
    home.write(
        "workflows/empty.toml",
        'id = "empty"\nstart = "end"\nstages.end = { kind = "set", values = { n = "1" } }',
    )
    [script], [follower] = examples("sh", "api.md"), examples("python", "streams.md")
    with Server(home) as server:
        assert (
            run("bash", "-ec", script.replace("http://127.0.0.1:8000", server.url))[-1] == "session.completed"
        )
        token = server.token("operator", "operator")
        assert run(sys.executable, "-c", follower, server.ws_url, token, "empty")[-1] == "session.completed"

    own_code = [*examples("python", "tools.md"), *examples("python", "contributing.md")]
    trial = """
from sessions_app.tools.plugins import FunctionTool
tier = FunctionTool("count_files", count_files).tier
print(tier.name, CountWords().perform(Text(text="a b"), None, None).output)
"""
    program = "\n".join(["import django; django.setup()", *own_code, trial])
    assert run(sys.executable, "-c", program) == ["T1 {'words': 2}"]
