"""Hosted sessions driven in this process, with no server: real services, the real loop, a real database."""

import textwrap
from pathlib import Path

from tests.support import accounts
from tests.support.services import wait_until


def save_workflow(home, stages, *, id="job", top=""):
    """A workflow that starts at the first of these stages."""
    stages = textwrap.dedent(stages)
    first = stages.partition("[stages.")[2].partition("]")[0]
    home.write(f"workflows/{id}.toml", f'id = "{id}"\nstart = "{first}"\n{textwrap.dedent(top)}\n{stages}')


def start(workflow_id="job", **inputs):
    from sessions_app import services
    from sessions_app.bodies import StartRequest

    request = StartRequest(workflow_id=workflow_id, inputs=inputs)
    return Hosted(services.start_session(operator(), request).session_id)


def operator():
    return accounts.principal("operator", "operator")


class Hosted:
    def __init__(self, session_id):
        self.id = session_id

    @property
    def state(self):
        from sessions_app.hosted.state_cache import load_state

        return load_state(self.id)

    @property
    def row(self):
        from sessions_app.models import Session

        return Session.objects.get(id=self.id)

    @property
    def workspace(self):
        """Correx makes a session's own folder only when a tool needs it, and tests put files there first."""
        row = self.row
        if row.status == "queued" and Path(row.workspace_path).name == str(row.root_id):
            Path(row.workspace_path).mkdir(parents=True, exist_ok=True)
        return Path(row.workspace_path)

    @property
    def children(self):
        return [Hosted(started.child_id) for started in self.payloads("child.started")]

    def events(self, *types):
        from events_app import store

        return [event for event in store.load(self.id) if not types or event.type in types]

    def payloads(self, *types):
        return [event.payload for event in self.events(*types)]

    def run(self):
        """Advance every session, through back-offs too, until this family ends or waits for a person."""
        from sessions_app.hosted.advance import advance
        from sessions_app.models import Session
        from sessions_app.runners import job

        def is_at_rest():
            while due := list(job.due()):
                for session_id in due:
                    advance(session_id)
            return not Session.objects.filter(root_id=self.row.root_id, waiting_for="retry").exists()

        wait_until(is_at_rest, timeout=120)
        return self

    def wait_for(self, status):
        """While a runner, here or in a server, advances it."""
        wait_until(lambda: self.row.status == status, timeout=90)
        return self

    def requests(self):
        """The pending ones, oldest first."""
        return self.state.pending_requests

    def decide(self, decision="approve", request=None, by="approver-1", **details):
        from approvals_app.bodies import Decision
        from approvals_app.services import decide

        request = request or self.requests()[0]
        body = Decision(decision=decision, digest=request.terms.digest, **details)
        decide(accounts.principal(by, "approver"), request.approval_id, body)
        return self

    def say(self, text, route=None):
        from sessions_app import services
        from sessions_app.bodies import MessageRequest

        services.send_message(operator(), self.id, MessageRequest(text=text, route=route))
        return self

    def cancel(self):
        from sessions_app import services

        services.cancel_session(operator(), self.id)
        return self

    def resume(self):
        from sessions_app import services

        services.resume_session(operator(), self.id)
        return self
