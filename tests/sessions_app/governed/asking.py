"""An agent and an approver, each with a real token, over Django's test client or a real server."""

import threading
from contextlib import contextmanager, suppress
from uuid import UUID, uuid4

import httpx2

from events_app import store
from tests.support import accounts
from tests.support.model import as_toml

ROOT = "/home/dev/shop"


def rule(action, **keys):
    lines = [f"{key} = {as_toml(value)}" for key, value in {"action": action, **keys}.items()]
    return "\n".join(["[[rules]]", *lines, ""])


class Agent:
    def __init__(self, client=None, *, name="claude-code", person="dev", session=None):
        headers = None if client else {"Authorization": f"Bearer {accounts.agent_token(person, 'operator')}"}
        self.client = client or accounts.JsonClient(headers=headers)
        self.run = {"agent": name, "session": session or uuid4().hex}

    def body(self, tool, arguments, **more):
        return {"id": str(uuid4()), **self.run, "tool": tool, "arguments": arguments, "root": ROOT, **more}

    def ask(self, tool, arguments, **more):
        return Asked(self.client, self.body(tool, arguments, **more))

    def bash(self, command, **more):
        return self.ask("Bash", {"command": command}, **more)

    def end(self):
        assert self.client.post("/calls/end", json=self.run).status_code == 200


class Asked:
    def __init__(self, client, body):
        self.client, self.body = client, body
        self.again()

    def __getattr__(self, name):
        return self.reply[name]

    def again(self, query=""):
        response = self.client.post(f"/calls{query}", json=self.body)
        assert response.status_code == 200, response.content
        self.reply = response.json()
        return self

    def report(self, **body):
        return self.client.post(f"/calls/{self.id}/result", json=body or {"result": "done"})

    @property
    def outcome(self):
        return self.client.get(f"/calls/{self.id}").json()["outcome"]

    @property
    def types(self):
        return [event.type for event in store.read_everything(session_id=UUID(self.session_id))]


def decide(approver, approval_id, decision="approve", **more):
    digest = approver.get(f"/approvals/{approval_id}").json()["digest"]
    return approver.post(
        f"/approvals/{approval_id}/decision", json={"decision": decision, "digest": digest, **more}
    )


@contextmanager
def editing(approver, edit):
    """While this lasts, each request is approved with the arguments that `edit` makes of its own."""
    stop = threading.Event()

    def approve():
        while not stop.wait(0.05):
            with suppress(httpx2.TransportError):
                for request in approver.get("/approvals?status=pending").json()["results"]:
                    decide(approver, request["id"], arguments=edit(request["arguments"]))

    thread = threading.Thread(target=approve)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
