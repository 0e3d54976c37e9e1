import dataclasses
import textwrap
import uuid

import pytest

from events_app.payloads.tools import ToolCompleted, ToolFailed
from sessions_app import pauses, workspaces
from sessions_app.tools import executor
from sessions_app.tools.base import ToolContext, ToolError
from sessions_app.tools.sandbox import bubblewrap
from tests.support.services import missing


class Bench:
    """A named workspace, and the executor pointed at it."""

    def __init__(self, home, root):
        self.home, self.root = home, root
        root.mkdir()
        self.configure("")
        self.begin()

    def configure(self, text, *, workspace=""):
        table = f'[workspaces.site]\npath = "{self.root}"\n{workspace}\n'
        self.home.write("config.toml", table + textwrap.dedent(text))

    def begin(self):
        session_id = uuid.uuid4()
        self.context = ToolContext(session_id, "demo", workspaces.prepare("site", session_id))

    def within(self, **changes):
        self.context = dataclasses.replace(self.context, **changes)

    def write(self, name, content):
        path = self.context.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def inspect(self, tool, /, **arguments):
        return executor.inspect(tool, arguments, self.context)

    def execute(self, call):
        return pauses.finish(executor.executing("call-1", call, self.context))

    def outcome(self, tool, /, **arguments):
        return self.execute(self.inspect(tool, **arguments))[-1]

    def result(self, tool, /, **arguments):
        outcome = self.outcome(tool, **arguments)
        assert isinstance(outcome, ToolCompleted), outcome
        return outcome.result

    def failure(self, tool, /, **arguments):
        """`reason: message`, whether the call is refused when inspected or fails when run."""
        try:
            outcome = self.outcome(tool, **arguments)
        except ToolError as error:
            return f"{error.code}: {error}"
        assert isinstance(outcome, ToolFailed), outcome
        return f"{outcome.reason}: {outcome.message}"


@pytest.fixture
def bench(home, tmp_path):
    return Bench(home, tmp_path / "site")


@pytest.fixture
def sandboxed(bench):
    if not bubblewrap.status().active:
        missing(bubblewrap.status().problem)
    return bench
