"""A session as a list of events and a workflow, with no database, clock or model."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import reduce
from uuid import UUID

from events_app.common.actors import Actor
from events_app.payloads.approvals import ApprovalRequested, ApprovalResolved, Origin, Terms
from events_app.payloads.calls import Assessment, Intent, RequestedCall, Risk, Verdict
from events_app.payloads.inference import ContextPack, InferenceCompleted, InferenceStarted, Usage
from events_app.payloads.sessions import SessionStarted
from events_app.payloads.tools import ToolAssessed, ToolCompleted, ToolFailed, ToolStarted
from events_app.payloads.workspaces import Workspace
from sessions_app.hosted.rules.decide import decide
from sessions_app.hosted.rules.evolve import evolve
from sessions_app.hosted.rules.state import SessionState
from sessions_app.hosted.rules.steps import Record
from workflows_app.hosted.definition import Workflow

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
SECOND = timedelta(seconds=1)
PERSON = Actor(kind="user", id="1", name="approver")
REQUEST = UUID(int=1)
SHELL = {"kind": "tool", "tool": "shell", "args": {"command": "make"}}


@dataclass(frozen=True)
class Given:
    workflow: Workflow
    state: SessionState

    def after(self, *payloads):
        return replace(self, state=reduce(evolve, payloads, self.state))

    def step(self, now=NOON):
        return decide(self.state, self.workflow, now)

    def recorded(self, now=NOON):
        """The session once its next step, which must only record events, is taken."""
        step = self.step(now)
        assert isinstance(step, Record), step
        return self.after(*step.payloads)


def session(stages, **started):
    """A session that has just started at the first of `stages`."""
    workflow = Workflow.model_validate({"id": "job", "start": next(iter(stages)), "stages": stages})
    first = SessionStarted(
        workflow_id="job", workflow_hash="", workspace=Workspace(path="/project"), starter=PERSON, **started
    )
    return Given(workflow, SessionState()).after(first)


def in_stage(stage, **started):
    """A session that has entered its only stage, which is called `work`."""
    return session({"work": stage}, **started).recorded()


def asked(kind="tool", call_id="call_1", approval_id=REQUEST, terms=None):
    terms = terms or Terms(digest="digest", expires_at=NOON + timedelta(days=1))
    origin = Origin(starter=PERSON)
    return ApprovalRequested(approval_id=approval_id, kind=kind, origin=origin, terms=terms, call_id=call_id)


def resolved(status, approval_id=REQUEST, **fields):
    return ApprovalResolved(approval_id=approval_id, status=status, **fields)


def running(call_id="call_1", *, approvals=1, **fields):
    """The events that let a shell call run."""
    verdict = Verdict(action="allow", reason="", approvals=approvals)
    assessment = Assessment(risk=Risk(level="low"), verdict=verdict, digest="digest")
    usual = {"attempt": 1, "arguments": {}, "idempotent": False, "allowed_by": "rule"}
    return (
        ToolAssessed(call_id=call_id, tool="shell", assessment=assessment),
        ToolStarted(
            call_id=call_id, tool="shell", tier="T3", capabilities=(), intent=Intent(), **usual | fields
        ),
    )


def completed(call_id="call_1", **fields):
    return ToolCompleted(call_id=call_id, tool="shell", result={"exit_code": 0}, **fields)


def failed(reason="tool_failed", call_id="call_1"):
    return ToolFailed(call_id=call_id, tool="shell", reason=reason, message="It broke.")


def turn(text="", *calls):
    """The events of one model call that was offered only the shell."""
    model = {"purpose": "turn", "provider": "main", "model": "scripted"}
    context = ContextPack(budget=1000, parts={}, entries=0, digest="")
    return (
        InferenceStarted(
            attempt=1, max_output_tokens=100, tools=({"name": "shell"},), context=context, **model
        ),
        InferenceCompleted(text=text, calls=calls, usage=Usage(), latency_ms=1, **model),
    )


def call(number, tool="shell", **fields):
    return RequestedCall(call_id=f"call_{number}", tool=tool, arguments={"command": "make"}, **fields)
