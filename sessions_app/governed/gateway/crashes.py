"""A gateway call whose process stopped while it ran. As in a hosted session, nothing repeats it unasked."""

from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from uuid import uuid4

from approvals_app import ruling
from approvals_app.brake.state import Paused
from approvals_app.history.errors import JudgeAgain
from events_app.common.actors import SYSTEM
from events_app.payloads import Payload
from events_app.payloads.approvals import ApprovalRequested, Option
from events_app.payloads.tools import ToolCompleted, ToolFailed, ToolInterrupted
from sessions_app.governed import gating
from sessions_app.governed.gateway import calls
from sessions_app.governed.loading import Loaded
from sessions_app.governed.rules import Call
from sessions_app.tools.base import ToolError

_FAIL = Option(id="fail", label="Treat it as failed")


def interruption(call: Call) -> list[Payload]:
    """An idempotent call is left to its client to repeat, since nobody waits for its result any more."""
    if call.outcome != "running" or call.started is None:
        return []
    interrupted = ToolInterrupted(call_id=call.id, tool=call.tool)
    if call.started.idempotent:
        return [interrupted]
    terms = ruling.terms_for_unknown_outcome(call.started, call.assessment, "", _FAIL, datetime.now(UTC))
    asked = ApprovalRequested(
        approval_id=uuid4(),
        kind="unknown_outcome",
        origin=gating.origin_of(call),
        terms=terms,
        call_id=call.id,
    )
    return [interrupted, asked]


def follow_decision(loaded: Loaded) -> None:
    """Do what a person chose. Of several processes that try, the one that commits the intent calls."""
    call = loaded.state
    if call.outcome != "unknown" or call.session_over or not (call.request and call.request.resolution):
        return
    with suppress(gating.Overtaken, JudgeAgain, Paused):
        call = gating.commit(loaded, _chosen(call), SYSTEM).state
        if call.outcome == "running":
            calls.on_thread(partial(calls.perform, call))


def _chosen(call: Call) -> list[Payload]:
    assert call.request is not None
    assert call.request.resolution is not None
    resolution, message = call.request.resolution, "The call was interrupted, and is treated as failed."
    if resolution.status == "approved" and resolution.option == "done":
        return [ToolCompleted(call_id=call.id, tool=call.tool, result={"treated_as_done": True})]
    if resolution.status == "approved" and resolution.option != _FAIL.id:
        again = call.received.model_copy(update={"arguments": call.arguments})
        try:
            return gating.judged(call, calls.describe(call.starter, again))
        except ToolError as error:
            message = f"The call was interrupted, and cannot be made again. {error.message}"
    return [ToolFailed(call_id=call.id, tool=call.tool, reason="outcome_unknown", message=message)]
