"""A session's status and its need to run. The fold and the projection both read them from here."""

from collections.abc import Sequence

from events_app.envelope import Event
from events_app.payloads import Payload
from events_app.payloads.approvals import ApprovalRequested, ApprovalResolved
from events_app.payloads.chat import MessageReceived
from events_app.payloads.inference import InferenceStarted
from events_app.payloads.sessions import (
    ChildFinished,
    SessionCancelled,
    SessionCompleted,
    SessionFailed,
    SessionQueued,
    SessionResumed,
    SessionStarted,
    SessionSuspended,
)
from events_app.payloads.signals import SignalReceived
from events_app.payloads.stages import StageStarted
from events_app.payloads.tools import ToolStarted

# What others append for a session's loop to react to.
WAKING = (SessionStarted, SessionResumed, ApprovalResolved, MessageReceived, SignalReceived, ChildFinished)
_WAKING_TYPES = frozenset(payload.type_name for payload in WAKING)

# Nothing else changes the status of a session that has ended.
REOPENING = (SessionResumed,)

STATUS_AFTER: dict[type[Payload], str] = {
    SessionStarted: "queued",
    SessionResumed: "queued",
    SessionQueued: "queued",
    StageStarted: "running",
    ToolStarted: "running",
    InferenceStarted: "running",
    ApprovalResolved: "running",
    ApprovalRequested: "waiting",
    SessionSuspended: "waiting",
    SessionCompleted: "completed",
    SessionFailed: "failed",
    SessionCancelled: "cancelled",
}


def wakes(events: Sequence[Event]) -> bool:
    return not _WAKING_TYPES.isdisjoint([event.type for event in events])


def status_after(payload: Payload) -> str | None:
    """Give the status after an event, or None if the event leaves it as it was."""
    if isinstance(payload, SessionStarted) and payload.kind != "hosted":
        return "running"
    if isinstance(payload, InferenceStarted) and payload.purpose == "answer":
        return None
    return STATUS_AFTER.get(type(payload))
