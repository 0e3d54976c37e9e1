"""An agent's side of a guided session: through the real MCP client, or straight to the handlers."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest
import yaml

from tests.support.services import missing, on_own_connection

SEPARATOR = "\n\n---\n\n"


@dataclass
class Said:
    text: str
    meta: dict | None
    is_error: bool

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def yaml(self):
        """What follows the bundle, if there is one."""
        return yaml.load(self.text.split(SEPARATOR, 1)[-1], yaml.CSafeLoader)

    @property
    def bundle(self):
        return yaml.load(self.text.split(SEPARATOR, 1)[0], yaml.CSafeLoader)

    @property
    def warnings(self):
        return self.meta["validation"]["warnings"]


class Agent:
    """`agent.tool(**arguments)` expects success, and `agent.refused("tool", ...)` gives the error's text."""

    def __init__(self, send, index=None):
        self.send, self.index = send, index

    def on(self, index):
        return Agent(self.send, index)

    def start(self, workflow_id, **arguments):
        return self.on(
            self.on(None).start_session(workflow_id=workflow_id, **arguments).json["session_index"]
        )

    def child(self, workflow_id, **arguments):
        return self.on(self.dispatch_child(workflow_id=workflow_id, **arguments).json["session_index"])

    def go(self, activity_id, **arguments):
        return self.next_activity(activity_id=activity_id, **arguments)

    def view(self, view, **arguments):
        return self.inspect_session(view=view, **arguments).json

    @property
    def status(self):
        return self.get_workflow_status().json

    def attempt(self, tool, **arguments):
        return self.send(tool, ({"session_index": self.index} if self.index else {}) | arguments)

    def refused(self, tool, **arguments):
        said = self.attempt(tool, **arguments)
        assert said.is_error, said.text
        assert "server's log" not in said.text
        return said.text

    def __getattr__(self, tool):
        def succeed(**arguments):
            said = self.attempt(tool, **arguments)
            assert not said.is_error, said.text
            return said

        return succeed


def in_process(principal):
    from sessions_app.guided.dispatch import handle

    def send(tool, arguments):
        result = handle(principal, tool, arguments)
        return Said(result.text, result.meta, result.is_error)

    return Agent(send)


@contextmanager
def over_http(url, token, **options):
    import httpx2
    from mcp.client.streamable_http import streamable_http_client

    @asynccontextmanager
    async def transport():
        headers = {"Authorization": f"Bearer {token}"}
        async with (
            httpx2.AsyncClient(headers=headers, timeout=120, trust_env=False, verify=False) as http,
            streamable_http_client(f"{url}/mcp", http_client=http) as streams,
        ):
            yield streams

    with _connected(transport(), **options) as agent:
        yield agent


@contextmanager
def over_stdio(home, **options):
    from mcp.client.stdio import StdioServerParameters, stdio_client

    from tests.support.server import CORREX, child_environment

    command = StdioServerParameters(
        command=CORREX[0], args=[*CORREX[1:], "mcp"], env=child_environment(home), cwd=home.root
    )
    with (home.root / "mcp.log").open("a") as log, _connected(stdio_client(command, log), **options) as agent:
        yield agent


@contextmanager
def _connected(transport, **options):
    """An agent that any thread may use. `agent.ask("list_tools")` calls the client's own methods."""
    from anyio.from_thread import start_blocking_portal
    from mcp import Client

    with ExitStack() as stack:
        portal = stack.enter_context(start_blocking_portal())
        client = portal.wrap_async_context_manager(Client(transport, read_timeout_seconds=120, **options))
        connected = client.__enter__()
        # Told of no exception, so that a failed assertion is not wrapped in the client's task groups.
        stack.callback(client.__exit__, None, None, None)

        def send(tool, arguments):
            result = portal.call(connected.call_tool, tool, arguments)
            [content] = result.content
            assert result.structured_content is None
            return Said(content.text, result.meta, result.is_error)

        agent = Agent(send)
        agent.ask = lambda method, *arguments: portal.call(getattr(connected, method), *arguments)
        yield agent


def at_once(work, count):
    with ThreadPoolExecutor(min(count, 10)) as threads:
        return list(threads.map(partial(on_own_connection, work), range(count)))


def technique_text(capability="Does it.", rest=""):
    return f"---\nmetadata:\n  version: 1.0.0\n---\n\n## Capability\n\n{capability}\n\n{rest}"


def checkpoint_step(id, **keys):
    options = [
        {"id": "yes", "label": "Yes", "effect": {"setVariable": {"is_agreed": True}}},
        {"id": "no", "label": "No", "effect": {"setVariable": {"is_agreed": False}}},
    ]
    return {"kind": "checkpoint", "id": id, "message": "Go on?", "options": options} | keys


def save_guided(home, id, activities, files=None, **manifest):
    """`activities` maps each id to the rest of its file; the first is the initial one."""
    first = {"initialActivity": next(iter(activities))} if activities else {}
    head = {"id": id, "version": "1.0.0", "title": id.title()} | first
    home.write(f"workflows/{id}/workflow.yaml", yaml.safe_dump(head | manifest))
    for number, (name, rest) in enumerate(activities.items(), start=1):
        activity = {"id": name, "version": "1.0.0", "name": name.title()} | rest
        home.write(f"workflows/{id}/activities/{number:02}-{name}.yaml", yaml.safe_dump(activity))
    for path, text in (files or {}).items():
        home.write(f"workflows/{id}/{path}", text)
    return home.config_dir / "workflows" / id


@pytest.fixture(scope="session")
def corpus():
    """A folder of real guided workflows, with `meta` and `work-package` among them."""
    folder = os.environ.get("CORREX_CORPUS_DIR", "")
    if not Path(folder, "meta").is_dir():
        missing("CORREX_CORPUS_DIR does not name a folder of guided workflows")
    return Path(folder).resolve()
