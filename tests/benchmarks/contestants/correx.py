"""Correx through its services and its real runner, with hashes, seals and projections on."""

import itertools
import os
import queue
import sys
import time
from collections import defaultdict
from uuid import uuid4

import django

from tests.benchmarks.contestants import STEPS, kilobyte

COUNT = 'id = "count"\nstart = "step_0"\n' + "".join(
    f'[stages.step_{step}]\nkind = "set"\nvalues.n = "{f"stages.step_{step - 1}.n" if step else 0} + 1"\n'
    + (f'next = "step_{step + 1}"\n' if step + 1 < STEPS else "")
    for step in range(STEPS)
)
TOOLS = 'id = "tools"\nstart = "step_0"\n' + "".join(
    f'[stages.step_{step}]\nkind = "tool"\ntool = "add_one"\n'
    + (f'args.n = "{{{{ stages.step_{step - 1}.result }}}}"\n' if step else "args.n = 0\n")
    + (f'next = "step_{step + 1}"\n' if step + 1 < STEPS else "")
    for step in range(STEPS)
)
AGENT = """
id = "agent"
start = "count"
stages.count = { kind = "agent", prompt = "Count.", tools = ["add_one"] }
"""
ASK = """
id = "ask"
start = "ask"
stages.ask = { kind = "approval", message = "Go?", next = "after" }
stages.after = { kind = "set" }
"""
READ = """
id = "read"
start = "read"
stages.read = { kind = "agent", prompt = "Read.", tools = ["read_file"], max_turns = 10000 }
"""
WATCHED = ("approval.requested", "approval.resolved", "session.completed", "session.failed")


def provider(url):
    return f'[providers.local]\nkind = "openai"\nbase_url = "{url}"\nmodel = "m"\n'


def _install_tool(packages):
    (package := packages / "counting-1.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text("Name: counting\nVersion: 1\n")
    (package / "entry_points.txt").write_text(
        "[correx.tools]\nadd_one = tests.benchmarks.contestants:add_one"
    )
    sys.path.append(str(packages))


class Contestant:
    def __init__(self, folder, url, model_url):
        self.folder, self.database_file = folder, folder / "data/correx.sqlite3"
        os.environ.pop("REDIS_URL", None)
        os.environ.update(
            DJANGO_SETTINGS_MODULE="correx_site.settings",
            CORREX_CONFIG_DIR=str(folder / "config"),
            CORREX_DATA_DIR=str(folder / "data"),
            DATABASE_URL=url or "",
        )
        (folder / "config/workflows").mkdir(parents=True)
        for name, text in {"count": COUNT, "tools": TOOLS, "agent": AGENT, "ask": ASK, "read": READ}.items():
            (folder / f"config/workflows/{name}.toml").write_text(text)
        (folder / "config/config.toml").write_text(provider(model_url))
        (folder / "config/policy.toml").write_text('[[rules]]\ntool = "add_one"\naction = "allow"\n')
        _install_tool(folder / "packages")
        django.setup()
        from events_app import installation
        from events_app.common import actors
        from events_app.store import listeners
        from sessions_app import runners

        installation.prepare(lambda line: None)
        self.principal = actors.local_principal()
        self.commits = defaultdict(queue.SimpleQueue)
        listeners.subscribe(self._on_commit)
        self.runner = runners.start()

    def _on_commit(self, events):
        for event in events:
            if event.type in WATCHED:
                self.commits[event.session_id].put((event, time.time()))

    def _start(self, workflow_id, **options):
        from events_app.store import sql
        from sessions_app import bodies, services

        request = bodies.StartRequest(workflow_id=workflow_id, **options)
        started = services.start_session(self.principal, request)
        sql.release_connection()
        return started.session_id

    def _next(self, session_id, expected):
        event, at = self.commits[session_id].get(timeout=600)
        assert event.type == expected, event.data
        return event, at

    def tools(self, records_intents):
        self.session("tools")

    def agent(self, records_intents):
        self.session("agent")

    def session(self, workflow_id="count"):
        session_id = self._start(workflow_id)
        self._next(session_id, "session.completed")
        del self.commits[session_id]

    def approval(self):
        from approvals_app import bodies, services
        from events_app import store

        session_id = self._start("ask")
        request = self._next(session_id, "approval.requested")[0].payload
        # Let the job end, as it would have long before a person answered.
        time.sleep(0.03)
        services.decide(
            self.principal,
            request.approval_id,
            bodies.Decision(decision="approve", digest=request.terms.digest),
        )
        _, approved_at = self._next(session_id, "approval.resolved")
        self._next(session_id, "session.completed")
        # An event is stamped once it holds the log's lock, by when this step's own work is done too.
        return store.load(session_id)[-3].at.timestamp() - approved_at

    def turns(self, count, model_config):
        """Seconds for each turn, less the time inside model calls. Summaries count towards their turn."""
        from events_app import store

        workspace = self.folder / str(uuid4())
        workspace.mkdir()
        for turn in range(1, count + 1):
            (workspace / f"{turn}.txt").write_text(kilobyte(f"{workspace.name} read {turn}"))
        (self.folder / "config/config.toml").write_text(
            f'{model_config}\n[workspaces.files]\npath = "{workspace}"'
        )
        session_id = self._start("read", workspace="files")
        self._next(session_id, "session.completed")
        began, in_model = [], 0
        for event in store.load(session_id):
            if event.type == "inference.started" and event.payload.purpose == "turn":
                began.append(event.at.timestamp() - in_model)
            elif event.type == "inference.completed":
                in_model += event.payload.latency_ms / 1000
        return [later - earlier for earlier, later in itertools.pairwise(began)]

    def close(self):
        self.runner.stop()
