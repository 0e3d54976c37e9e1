"""A trigger's session is stored at once, and makes its own worktree."""

from uuid import uuid4

import pytest

from sessions_app.bodies import ForkRequest
from sessions_app.forks.services import fork_session
from sessions_app.triggers import services
from sessions_app.triggers.deliveries import Delivery
from tests.sessions_app.tools.builtin.test_git import git
from tests.support.sessions import Hosted, operator, save_workflow

TOP = """
workspace = "site"
triggers.push = { verify = "bearer", secret_env = "HOOK_SECRET" }
"""
STAGES = """
[stages.read]
kind = "tool"
tool = "read_file"
args = { path = "README.md" }
on_error = "note"
next = "note"

[stages.note]
kind = "set"
values = { base = "session.base" }
"""


@pytest.fixture
def origin(home, tmp_path, monkeypatch):
    origin, site = tmp_path / "origin", tmp_path / "site"
    git(tmp_path, "init", "-q", "-b", "main", "origin")
    (origin / "README.md").write_text("Hello")
    git(origin, "add", "--all")
    git(origin, "-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-qm", "Begin")
    git(tmp_path, "clone", "-q", "origin", "site")
    monkeypatch.setenv("HOOK_SECRET", "a-secret-that-is-long-enough")
    home.write("config.toml", f'[workspaces.site]\npath = "{site}"\nworktree = true\nfetch = true')
    save_workflow(home, STAGES, top=TOP)
    return origin


def deliver():
    headers = {"authorization": "Bearer a-secret-that-is-long-enough", "idempotency-key": str(uuid4())}
    return Hosted(services.receive("job", "push", Delivery(b"{}", headers)).session_id)


def assert_it_worked_in_a_checkout_of(origin, session):
    outputs = session.run().state.outputs
    assert "Hello" in outputs["read"]["content"]
    assert outputs["note"] == {"base": git(origin, "rev-parse", "main")}


def test_a_delivery_is_answered_before_the_checkout(origin):
    session = deliver()

    assert not session.state.origin.workspace.base
    assert_it_worked_in_a_checkout_of(origin, session)


def test_a_delivery_outlasts_a_remote_that_is_away(origin):
    away = origin.rename(origin.with_name("away"))
    session = deliver().run()
    assert (session.state.failure.reason, session.state.outputs) == ("workspace_unavailable", {})
    away.rename(origin)

    fork = Hosted(fork_session(operator(), session.id, ForkRequest()).session_id)

    assert_it_worked_in_a_checkout_of(origin, fork)
    assert_it_worked_in_a_checkout_of(origin, session.resume())


def test_it_never_works_in_place_because_the_config_changed_meanwhile(origin, home):
    session = deliver()
    home.write("config.toml", f'[workspaces.site]\npath = "{origin}"')

    assert "no longer" in session.run().state.failure.message
