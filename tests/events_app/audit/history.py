"""A log with one of everything that an auditor asks about, made by real sessions."""

from types import SimpleNamespace

from approvals_app import services
from approvals_app.bodies import Decision, GrantRequest, OutsideRequest
from approvals_app.requests import outside
from events_app import store
from events_app.common.actors import SYSTEM
from events_app.common.errors import CorrexError
from events_app.encoding import Encoded
from events_app.payloads import Payload
from events_app.payloads.tools import ToolStarted
from tests.support import accounts
from tests.support.model import ScriptedModel, call, calls, say
from tests.support.services import wait_until
from tests.support.sessions import operator, save_workflow, start

HOSTILE = "<script>alert(1)</script> \u202e \x1b[31m \0 é =1+1"
POLICY = """
    [[rules]]
    tool = "write_file"
    path = "notes/**"
    action = "allow"

    [[rules]]
    tool = "write_file"
    path = "deploy/**"
    action = "ask"
    approvals = 2

    [[rules]]
    tool = "announce"
    action = "allow"
"""
AGENT = """
    [stages.work]
    kind = "agent"
    prompt = "Prepare the release."
    tools = ["list_dir", "write_file"]
"""
WRITE = """
    [stages.write]
    kind = "tool"
    tool = "write_file"
    args = { path = "report.txt", content = "done" }
"""


class FromTheFuture(Payload, name=None):
    """Not registered, so this release does not know it."""

    type_name = "teleport.finished"


def append_unknown(stream):
    unknown = Encoded(FromTheFuture(), '{"distance":3,"where":"<far>"}', {})
    return store.append(stream, [unknown], actor=SYSTEM, after=None)[0]


def make_history(home):
    home.write("policy.toml", POLICY)
    made = SimpleNamespace(release=_release(home))

    save_workflow(home, WRITE, id="report")
    grant = GrantRequest(scope="workflow", duration="1h")
    made.rejected = start("report").run().decide("reject", comment="Not now.").run()
    made.interrupted = abandoned().run()
    made.granting = start("report").run().decide(grant=grant).run()
    made.granted = start("report").run()

    save_workflow(home, WRITE.replace("report.txt", "summary.txt"), id="report")
    made.waiting = start("report").run()
    made.expired = outside.ask(operator(), OutsideRequest(message="Rotate the keys?", timeout="0.01s"))[0]
    wait_until(lambda: services.expire_due() or store.load(_stream_of(made.expired))[-1].sequence > 1)
    made.unasked = outside.ask(operator(), OutsideRequest(message="Announce it?", tool="announce"))[0]
    made.unknown = append_unknown(made.rejected.id)
    return made


def _stream_of(approval_id):
    from approvals_app.models import Approval

    return Approval.objects.get(id=approval_id).stream_id


def _release(home):
    """A read by default, a write by rule, and a write that is edited and then approved by two people."""
    with ScriptedModel() as model:
        home.write("config.toml", model.config())
        model.script(
            call("list_dir", path="."),
            call("write_file", path="notes/plan.md", content="A long plan.\n" * 200),
            calls(call("write_file", path="deploy/app.cfg", content="replicas = 50\n"), text=HOSTILE),
            say("Released."),
        )
        save_workflow(home, AGENT, id="release")
        session = start("release").run()
        [request] = session.requests()
        try:
            services.decide(operator(), request.approval_id, Decision(decision="approve", digest="x"))
        except CorrexError:
            session.decide(by="approver-1")
        edit = {"path": "deploy/app.cfg", "content": "replicas = 5\n"}
        session.decide(by="approver-2", arguments=edit, comment=HOSTILE).decide(by="approver-1").run()
        session.model_requests = list(model.requests)
    accounts.token("approver-2")
    return session


def abandoned():
    """Its worker committed the intent to run an approved call, and died."""
    session = start("report").run()
    [request] = session.payloads("approval.requested")
    proposed = request.terms.call.model_dump()
    started = ToolStarted(
        call_id=request.call_id, attempt=1, allowed_by="approval", approval_id=request.approval_id, **proposed
    )
    store.append(
        session.decide().id, [started.model_copy(update={"idempotent": False})], actor=SYSTEM, after=None
    )
    return session
