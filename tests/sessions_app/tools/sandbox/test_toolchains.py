"""What a new user's machine has: a Python outside /usr, and a bubblewrap that may not work."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from sessions_app.tools import doctor
from sessions_app.tools.sandbox import bubblewrap

SYSTEM = "/usr/bin:/bin"


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def test_pytest_runs_from_the_servers_environment_and_leaves_no_bytecode(sandboxed, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{SYSTEM}")
    sandboxed.write("test_sums.py", "def test_sums():\n    assert 2 + 2 == 4\n")

    result = sandboxed.result("shell", command="PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q")

    assert "1 passed" in result["stdout"], result
    assert not list(sandboxed.root.rglob("*.pyc"))


@pytest.mark.parametrize("kind", ["--symlinks", "--copies"])
def test_a_virtual_environment_is_read_only_and_what_lies_beside_it_is_hidden(
    sandboxed, tmp_path, monkeypatch, kind
):
    project = tmp_path / "project"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", kind, project], check=True)
    (project / ".env").write_text("private")
    monkeypatch.setenv("PATH", f"{project}/bin:{SYSTEM}")
    look = f"python3 -c 'import sys; print(sys.prefix)'; cat {project}/.env; touch {project}/lib/a"

    result = sandboxed.result("shell", command=look)

    assert result["stdout"] == f"{project}\n"
    assert "Read-only" in result["stderr"]


def test_a_pyenv_shim_reaches_the_version_that_the_server_chose(sandboxed, tmp_path, monkeypatch):
    top = tmp_path / "pyenv"
    script(top / "shims/pytest", f'exec {top}/libexec/pyenv "$@"')
    script(top / "libexec/pyenv", f"exec {top}/versions/$PYENV_VERSION/bin/pytest")
    script(top / "versions/3.12.1/bin/pytest", "echo passed")
    monkeypatch.setenv("PATH", f"{top}/shims:{SYSTEM}")
    monkeypatch.setenv("PYENV_VERSION", "3.12.1")

    assert sandboxed.result("shell", command="pytest -q")["stdout"] == "passed\n"


def test_an_environment_that_an_agent_can_write_shows_nothing_more(sandboxed, tmp_path, monkeypatch):
    outside = script(tmp_path / "other/lib/python3.11/os.py", "private")
    sandboxed.write(".venv/pyvenv.cfg", f"home = {tmp_path}/other/bin\n")
    (sandboxed.root / ".venv/lib").symlink_to(outside.parent)
    monkeypatch.setenv("PATH", f"{sandboxed.root}/.venv/bin:{SYSTEM}")

    result = sandboxed.result("shell", command=f"cat {outside} .venv/lib/os.py; echo ran")

    assert result["stdout"] == "ran\n"


def test_a_hidden_program_is_answered_with_what_to_configure(sandboxed, tmp_path, monkeypatch):
    folder = script(tmp_path / "cargo/bin/own-cargo", "echo built").parent
    monkeypatch.setenv("PATH", f"{folder}:{SYSTEM}")

    assert "`read_only`" in sandboxed.result("shell", command="own-cargo test")["stderr"]
    assert list(doctor.check_sandbox())[-1].detail.endswith(f"`read_only`: {folder}")

    sandboxed.configure(f'[tools]\nread_only = ["{folder.parent}"]')
    assert sandboxed.result("shell", command="own-cargo test")["stdout"] == "built\n"
    assert bubblewrap.hidden_on_path() == []


@pytest.mark.parametrize(
    ("complaint", "advice"),
    [
        ("bwrap: Unknown option --ro-bind-fd", "too old"),
        ("bwrap: setting up uid map: Permission denied", "needs user namespaces"),
    ],
)
def test_a_bubblewrap_that_cannot_work_is_explained_everywhere(bench, tmp_path, complaint, advice):
    program = script(tmp_path / "bwrap", f"echo {shlex.quote(complaint)} >&2; exit 1")
    bench.configure(f'[tools]\nbubblewrap = "{program}"')
    call = bench.inspect("shell", command="true")

    assert call.sandboxed is False
    assert advice in call.must_ask
    assert advice in next(doctor.check_sandbox()).detail

    bench.configure(f'[tools]\nbubblewrap = "{program}"\nsandbox = "required"')
    assert advice in bench.failure("shell", command="true")
