"""The work that goes on during the faults, and the notes that each party keeps of what it was told.

Every side effect has a key of its own, and adds that key to a ledger which Correx does not know of.
"""

import itertools
import json
import os
import random
import time
from collections import Counter, defaultdict
from contextlib import suppress
from queue import Empty, SimpleQueue
from uuid import uuid4

from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from tests.support.model import call, say
from tests.support.sessions import save_workflow

HOOK_SECRET = "the secret of the webhook"
LIMIT = 100
SLOT_SECONDS = 5
ERASED, KEPT = "a-note-to-erase", "a-note-to-keep"

# The last argument is the key. A fault can land before the effect or after it.
EFFECT = """#!/bin/sh
for key; do :; done
echo $$ >> {folder}/pids
sleep 0.1
echo "$key" >> {folder}/ledger
sleep 0.4
"""
POLICY = f"""
rules = [
    {{ tool = "write_file", action = "allow" }},
    {{ prefix = ["effect", "run"], action = "allow" }},
    {{ prefix = ["effect", "pay"], action = "allow" }},
    {{ prefix = ["effect"], agent = "claude-code", action = "allow" }},
    {{ prefix = ["effect", "ask"], action = "ask" }},
    {{ prefix = ["effect", "forbidden"], action = "deny" }},
    {{ prefix = ["effect", "pay"], action = "ask", over = {{ limit = {LIMIT}, per = "starter", sum = '''
        int(has(arguments.argv) ? arguments.argv[2] : arguments.command.split(" ")[2])''' }} }},
]
"""
JOB = """
[stages.agent]
kind = "agent"
prompt = "{{ inputs.key }}-agent"
tools = ["shell"]
retry = { attempts = 20, backoff = "1s" }
next = "first_wait"
[stages.first_wait]
kind = "wait"
signal = "go"
next = "asked"
[stages.asked]
kind = "tool"
tool = "shell"
args.argv = ["effect", "ask", "{{ inputs.key }}-asked"]
next = "second_wait"
[stages.second_wait]
kind = "wait"
signal = "go"
"""
NOTED = """
[stages.note]
kind = "tool"
tool = "write_file"
args = { path = "note.txt", content = "{{ inputs.note }}" }
next = "effect"
[stages.effect]
kind = "tool"
tool = "shell"
args.argv = ["effect", "{{ inputs.verb }}", "{{ inputs.amount }}", "{{ inputs.key }}"]
[triggers.hook]
verify = "bearer"
secret_env = "HOOK_SECRET"
inputs = { key = "{{ body.key }}", note = "{{ body.note }}" }
"""
NOTED_INPUTS = """
inputs.key = { type = "string" }
inputs.note = { type = "string" }
inputs.verb = { type = "string", default = "run" }
inputs.amount = { type = "string", default = "0" }
"""
SCHEDULED = f"""
[stages.effect]
kind = "tool"
tool = "shell"
args.argv = ["effect", "run", "slot-{{{{ inputs.key }}}}"]
[triggers.clock]
cron = "*/{SLOT_SECONDS} * * * * *"
overlap = "allow"
inputs.key = "{{{{ slot }}}}"
"""


class Outside:
    """The world that the effects change."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "effect").write_text(EFFECT.format(folder=folder))
        (folder / "effect").chmod(0o755)
        for name in ("pids", "ledger"):
            (folder / name).touch()

    def effects(self):
        return Counter((self.folder / "ledger").read_text().split())

    def latest_commands(self):
        return [int(pid) for pid in (self.folder / "pids").read_text().split()[-12:]]

    def take_effect(self, key):
        with (self.folder / "ledger").open("a") as ledger:
            ledger.write(f"{key}\n")


def configure(home, outside, model):
    path = f"{outside.folder}:{os.defpath}"
    home.write("config.toml", f'[tools]\nsandbox = "off"\nenv.PATH = "{path}"\n{model.config()}')
    home.write("policy.toml", POLICY)
    keyed = 'inputs.key = { type = "string" }'
    save_workflow(home, JOB, id="job", top=keyed)
    save_workflow(home, NOTED, id="noted", top=NOTED_INPUTS)
    save_workflow(home, SCHEDULED, id="scheduled", top=keyed)


class People:
    """Each method that names a piece of work does all of it, and may run beside any number of others."""

    def __init__(self, cluster, outside, model, payers):
        self.cluster, self.outside = cluster, outside
        token = cluster.servers[0].program.token
        self.admin, self.operator = token("boss", "admin"), token("operator", "operator")
        self.approver = token("approver", "approver")
        self._payers = [token(f"payer-{number}", "operator") for number in range(payers)]
        self._numbers = itertools.count()
        # When each thread of work, and each hosted session, was begun.
        self._threads_begun, self._sessions_begun = {}, {}
        # Each is a function that is called once a reply has been cut for it.
        self.model_cuts = SimpleQueue()
        model.respond_with(self._reply)

        # The effects that must happen, those that need a yes first, and those that must never happen.
        self.wanted, self.guarded, self.forbidden = set(), set(), set()
        # What Correx acknowledged.
        self.sessions, self.jobs, self.erased = set(), [], set()
        self.decisions, self.allowed_calls = {}, {}
        self.deliveries, self.payments = defaultdict(list), []
        # What the approver said, whether or not Correx acknowledged it.
        self.approved, self.rejected, self.reruns = set(), set(), defaultdict(set)
        # What each server's socket delivered, and the sessions that it said have ended.
        self.streams, self._ended = [[] for _ in cluster.servers], set()
        for server, received in zip(cluster.servers, self.streams, strict=True):
            cluster.spawn(self.follow, server, received)
        cluster.spawn(self._decide_requests)

    def begin(self, work, *arguments):
        self._threads_begun[self.cluster.spawn(work, *arguments)] = time.monotonic()

    def catch_up(self, *, but_for_seconds=0):
        """Wait until all the work has ended, except what was begun in the last so many seconds."""
        before = time.monotonic() - but_for_seconds

        def unfinished():
            threads = [
                each for each, at in self._threads_begun.copy().items() if at < before and each.is_alive()
            ]
            sessions = [each for each, at in self._sessions_begun.copy().items() if at < before]
            return threads + [each for each in sessions if each not in self._ended]

        try:
            self.cluster.wait(lambda: not unfinished())
        except TimeoutError as error:
            last = {event["session_id"]: event for event in self.streams[0]}
            error.add_note(
                f"Unfinished, with last events: {[(each, last.get(each)) for each in unfinished()]}"
            )
            raise

    def are_at_work(self):
        return any(thread.is_alive() for thread in self._threads_begun.copy())

    def job(self):
        """An agent, a call that asks, and two waits. A repeated signal must not release the second."""
        key = self._key("job")
        self.wanted |= {f"{key}-agent", f"{key}-asked"}
        self.guarded.add(f"{key}-asked")
        session_id = self._start(self.operator, "job", key=key)
        for name in ("one", "one", "two"):
            self.cluster.post(self.operator, f"/sessions/{session_id}/signals/go", {"id": name, "data": name})
        self.jobs.append(session_id)

    def webhook(self):
        """A sender that delivers twice at once, and again when it has had an answer."""
        key = self._key("hook")
        self.begin(self._deliver, key, KEPT)
        self._deliver(key, KEPT)
        self._deliver(key, KEPT)

    def erasure(self):
        """A delivery whose session is erased, and which then comes again."""
        key = self._key("hook")
        self._erase(self._deliver(key, ERASED))
        self._deliver(key, ERASED)

    def governed(self):
        key, verb = self._key("call"), random.choice(["run", "ask", "ask", "forbidden"])
        {"run": self.wanted, "ask": self.guarded, "forbidden": self.forbidden}[verb].add(key)
        self._call(self.operator, key, f"effect {verb} {key}")

    def spending(self):
        """One payment is made and erased. Then four race for what is left of the total, which fits one."""
        payer, payments = self._payers.pop(), {}
        self.payments.append(payments)

        def pay(amount, note=None):
            payments[key := self._key("pay")] = amount
            if note is None:
                return self._call(payer, key, f"effect pay {amount} {key}")
            return self._start(payer, "noted", key=key, note=note, verb="pay", amount=str(amount))

        self._erase(pay(60, ERASED))
        for note in (KEPT, None, KEPT, None):
            self.begin(pay, 25, note)

    def follow(self, server, received, until=None):
        """Read the log from a socket, and go on from the last event whenever the connection breaks."""
        headers = {"Authorization": f"Bearer {self.admin}"}
        until = until or self.cluster.is_closing.is_set
        while not until():
            after = received[-1]["id"] if received else 0
            url = f"{server.program.ws_url}/stream?lastEventId={after}"
            with (
                suppress(OSError, WebSocketException),
                connect(url, additional_headers=headers, proxy=None, close_timeout=1) as socket,
            ):
                while not until():
                    with suppress(TimeoutError):
                        if "sequence" in (frame := json.loads(socket.recv(timeout=0.5))):
                            received.append(frame)
                            if frame["type"] in ("session.completed", "session.failed"):
                                self._ended.add(frame["session_id"])
            self.cluster.is_closing.wait(0.2)

    def _key(self, kind):
        return f"{kind}-{next(self._numbers)}"

    def _start(self, token, workflow_id, **inputs):
        body = {"workflow_id": workflow_id, "session_id": str(uuid4()), "inputs": inputs}
        self.sessions.add(self.cluster.post(token, "/sessions", body)["id"])
        self._sessions_begun[body["session_id"]] = time.monotonic()
        return body["session_id"]

    def _deliver(self, key, note):
        self.wanted.add(key)
        # Long enough to be stored apart, as an artifact.
        body = {"key": key, "note": f"{note} {key} " * 100}
        reply = self.cluster.post(HOOK_SECRET, "/triggers/noted/hook", body, headers={"Idempotency-Key": key})
        self.deliveries[key].append(reply)
        self.sessions.add(reply["id"])
        self._sessions_begun.setdefault(reply["id"], time.monotonic())
        return reply["id"]

    def _erase(self, session_id):
        self.cluster.wait(lambda: session_id in self._ended)
        path, body = f"/sessions/{session_id}/erase", {"reason": "It was asked for."}
        self.cluster.wait(lambda: not self.cluster.post(self.admin, path, body)["unfinished"])
        self.erased.add(session_id)

    def _call(self, token, key, command):
        """As an agent's hook does: ask, wait, run the command only if it is allowed, and report."""
        run = {"agent": "claude-code", "session": key}
        body = run | {
            "id": str(uuid4()),
            "tool": "Bash",
            "arguments": {"command": command},
            "root": "/project",
        }
        reply = self.cluster.post(token, "/calls", body)
        while reply["status"] == "pending":
            reply = self.cluster.post(token, "/calls", body, params={"wait": 10})
        if reply["status"] == "allowed":
            self.outside.take_effect(key)
            self.cluster.post(token, f"/calls/{body['id']}/result", {"result": key})
            self.allowed_calls[body["id"]] = key
            again = self.cluster.post(token, "/calls", body)
            assert again["status"] == "denied", f"{key} was allowed again after its result"
        self.cluster.post(token, "/calls/end", run)
        self.sessions.add(reply["session_id"])

    def _reply(self, request):
        said = {message["role"]: message["content"] for message in reversed(request["messages"])}
        # After a cut reply, the prompt is followed by a note about that.
        key = said["user"].split()[0]
        reply = say("All ", "done.") if "tool" in said else call("shell", argv=["effect", "run", key])
        with suppress(Empty):
            self.model_cuts.get_nowait()()
            return reply.but(ending="drop")
        return reply

    def _decide_requests(self):
        while not self.cluster.is_closing.wait(0.5):
            for request in self.cluster.get(self.approver, "/approvals", status="pending")["results"]:
                decision = self._judge(request) | {"digest": request["digest"]}
                path = f"/approvals/{request['id']}/decision"
                if self.cluster.post(self.approver, path, decision, may_conflict=True):
                    self.decisions[request["id"]] = decision["decision"]

    def _judge(self, request):
        """Rejects some calls. For an unknown outcome, looks whether the effect took place."""
        arguments = request["arguments"]
        key = (arguments.get("argv") or arguments["command"].split())[-1]
        if request["kind"] == "unknown_outcome":
            if key in self.outside.effects():
                return {"decision": "approve", "option": "done"}
            self.reruns[key].add(request["id"])
            return {"decision": "approve", "option": "rerun"}
        # A payment that has begun once is not rejected, so that a rejected key never has an effect.
        if key.startswith(("pay", "call")) and int(key.partition("-")[2]) % 2 and key not in self.reruns:
            self.rejected.add(key)
            return {"decision": "reject"}
        self.approved.add(key)
        return {"decision": "approve"}
