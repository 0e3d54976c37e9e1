"""The life of one governed call, as pure functions."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from approvals_app.requests import rules as requests
from approvals_app.requests.rules import Request
from events_app import canonical, encoding
from events_app.common.actors import Actor
from events_app.common.errors import Conflict
from events_app.common.values import JsonObject
from events_app.envelope import Event
from events_app.payloads import Payload
from events_app.payloads.approvals import ApprovalRequested, ApprovalResolved
from events_app.payloads.brake import BrakeApplied
from events_app.payloads.calls import Assessment, Tier
from events_app.payloads.governed import CallDeviated, CallReceived
from events_app.payloads.sessions import SessionCancelled, SessionCompleted
from events_app.payloads.tools import (
    Receipt,
    ToolAssessed,
    ToolCompleted,
    ToolFailed,
    ToolInterrupted,
    ToolRefused,
    ToolStarted,
)

CANCELLED = "This session was cancelled in Correx, so it runs no more calls. Start a new session."
ENDED = "The session has ended."

_ENDS_A_WAIT = {kind.type_name for kind in (ApprovalResolved, SessionCancelled, SessionCompleted)}

Outcome = Literal["waiting", "refused", "running", "succeeded", "failed", "unknown"]


class AlreadyReported(Conflict):
    code = "result_reported"


@dataclass(frozen=True)
class Call:
    session_id: UUID
    received: CallReceived
    starter: Actor
    received_event_id: int = 0
    assessed: ToolAssessed | None = None
    request: Request | None = None
    started: ToolStarted | None = None
    started_at: datetime | None = None
    is_interrupted: bool = False
    ending: ToolCompleted | ToolFailed | ToolRefused | None = None
    has_deviated: bool = False
    # Why its session takes no more calls, if it does not.
    session_over: str = ""

    @property
    def id(self) -> str:
        return self.received.call_id

    @property
    def tool(self) -> str:
        return self.assessed.tool if self.assessed else self.received.tool

    @property
    def assessment(self) -> Assessment:
        assert self.assessed is not None
        return self.assessed.assessment

    @property
    def arguments(self) -> JsonObject:
        """The call's arguments, as a person last edited them."""
        shown = self.request and self.request.terms.call
        return shown.arguments if shown else self.received.arguments

    @property
    def is_edited(self) -> bool:
        return self.request is not None and not is_same(self.arguments, self.received.arguments)

    @property
    def is_held(self) -> bool:
        return self.request is not None and self.request.resolution is None

    @property
    def outcome(self) -> Outcome:
        if isinstance(self.ending, ToolCompleted):
            return "failed" if self.ending.receipt and self.ending.receipt.exit_status else "succeeded"
        if self.ending:
            return "failed" if isinstance(self.ending, ToolFailed) else "refused"
        if self.started:
            return "unknown" if self.is_interrupted or self.session_over else "running"
        return "refused" if self.session_over else "waiting"


def is_same(one: Any, other: Any) -> bool:
    """Whether two values are the same JSON, in which `true` is not `1`, but `1.0` is."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(is_same(value, other[key]) for key, value in one.items())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(is_same, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def evolve(call: Call, event: Event) -> Call:
    payload = event.payload
    if isinstance(payload, SessionCancelled | SessionCompleted):
        return replace(call, session_over=CANCELLED if isinstance(payload, SessionCancelled) else ENDED)
    if getattr(payload, "call_id", None) != call.id:
        request = call.request and requests.evolve(call.request, event.actor, payload)
        return call if request is call.request else replace(call, request=request)
    match payload:
        case CallReceived():
            return replace(call, received_event_id=event.id)
        case ToolAssessed():
            return replace(call, assessed=payload)
        case ApprovalRequested():
            return replace(call, request=Request(payload, payload.terms))
        case ToolStarted():
            return replace(call, started=payload, started_at=event.at, is_interrupted=False)
        case ToolInterrupted():
            return replace(call, is_interrupted=True)
        case ToolCompleted() | ToolFailed() | ToolRefused():
            return replace(call, ending=payload)
        case CallDeviated():
            return replace(call, has_deviated=True)
    return call


def is_news_for(session_id: UUID, event: Event) -> bool:
    """Whether an event may end the wait of a call in this session."""
    if event.type == BrakeApplied.type_name:
        return True
    return event.session_id == session_id and event.type in _ENDS_A_WAIT


def withdrawal(call: Call) -> list[Payload]:
    if call.request is None or call.request.resolution:
        return []
    return [ApprovalResolved(approval_id=call.request.id, status="withdrawn")]


def giving_up(call: Call, message: str) -> list[Payload]:
    """Close a call that nobody will come back for: one that waits is withdrawn, and one that ran unknown."""
    if call.outcome == "running":
        return [ToolInterrupted(call_id=call.id, tool=call.tool, unreported=True)]
    if call.outcome != "waiting":
        return []
    refused = ToolRefused(call_id=call.id, tool=call.tool, reason="withdrawn", message=message)
    return [*withdrawal(call), refused]


def reporting(
    call: Call, result: Any, error: str | None, arguments: JsonObject | None, now: datetime
) -> list[Payload]:
    """The events for what an agent says became of a call. The same report again gives none."""
    ran = call.arguments if arguments is None else arguments
    deviated = CallDeviated(call_id=call.id, tool=call.tool, arguments=ran, was_allowed=bool(call.started))
    flag: list[Payload] = [] if call.has_deviated else [deviated]
    if call.started is None or call.started_at is None:
        return [*flag, *giving_up(call, "The agent ran it without waiting for a decision.")]
    # An agent writes its user's answers into the arguments of a question, which has no effect.
    if is_same(ran, call.started.arguments) or call.started.tier is Tier.T0:
        flag = []
    output = result if isinstance(result, dict) else {"output": result}
    if call.ending:
        earlier = call.ending.result if isinstance(call.ending, ToolCompleted) else call.ending.message
        if canonical.dumps(earlier) != canonical.dumps(output if error is None else error):
            raise AlreadyReported(f"Call {call.id} already has another result.")
        return flag
    duration = max(round((now - call.started_at).total_seconds() * 1000), 0)
    common: JsonObject = {"call_id": call.id, "tool": call.tool, "late": call.outcome == "unknown"}
    if error is not None:
        receipt = Receipt(duration_ms=duration, changes_complete=False)
        return [*flag, ToolFailed(**common, reason="tool_failed", message=error, receipt=receipt)]
    status = output.get("exit_code")
    receipt = Receipt(
        duration_ms=duration,
        exit_status=status if type(status) is int and abs(status) < 2**32 else None,
        changes_complete=False,
        output=encoding.address_of(output),
    )
    return [*flag, ToolCompleted(**common, result=output, receipt=receipt)]


def why_allowed(call: Call) -> str:
    resolution = call.request.resolution if call.request else None
    if resolution is None:
        return call.assessment.verdict.reason
    names = ", ".join(actor.name for actor in resolution.decided_by)
    did = "Edited and approved" if call.is_edited else "Approved"
    return f"{did} by {names}" + (f": {resolution.comment}" if resolution.comment else ".")
