"""Sending a signal to a session, for one of its `wait` stages."""

import json
from datetime import UTC, datetime
from uuid import UUID

from pydantic import Field

from events_app import canonical, store
from events_app import selectors as log
from events_app.common import masking
from events_app.common.actors import Principal, Role
from events_app.common.config.faults import suggest
from events_app.common.errors import Conflict, NotFound
from events_app.common.values import Value
from events_app.payloads.signals import SignalDelivered, SignalReceived
from events_app.selectors import Stream
from sessions_app import selectors
from sessions_app.bodies import SignalRequest
from sessions_app.models import ACTIVE
from sessions_app.services import WrongStatus
from workflows_app import versions
from workflows_app.hosted.definition import WaitStage

MOST_KEPT = 100


class UnknownSignal(NotFound):
    code = "unknown_signal"


class TooManySignals(Conflict):
    code = "too_many_signals"


class SignalReply(Value):
    name: str
    id: str | None
    repeated: bool = Field(description="Whether one with this name and `id` had come before, and stands.")


def send_signal(principal: Principal, session_id: UUID, name: str, request: SignalRequest) -> SignalReply:
    principal.require(Role.OPERATOR)
    session = selectors.find_to_change(principal, session_id)
    if session.kind != "hosted":
        raise WrongStatus(f"Session {session_id} is {session.kind}, so it has no `wait` stages.")
    stages = versions.load(session.workflow_hash).stages.values()
    awaited = {stage.signal for stage in stages if isinstance(stage, WaitStage) and stage.signal}
    if name not in awaited:
        hint = suggest(name, awaited) or "it waits for none"
        raise UnknownSignal(f"No stage of {session.workflow_id} waits for the signal {name!r:.100} ({hint}).")
    with store.writing():
        stream = log.stream(principal, session_id)
        # Before the status, so that a retry still succeeds after its signal has ended the session.
        if request.id is not None and _has_come(stream, name, masking.clean(request.id)):
            return SignalReply(name=name, id=request.id, repeated=True)
        if (status := selectors.find(principal, session_id).status) not in ACTIVE:
            raise WrongStatus(f"Session {session_id} is {status}, so it takes no signals.")
        if _count(stream, SignalReceived, name) - _count(stream, SignalDelivered, name) >= MOST_KEPT:
            raise TooManySignals(f"Session {session_id} already keeps {MOST_KEPT} {name} signals for later.")
        signal = SignalReceived(name=name, data=request.data, id=request.id, received_at=datetime.now(UTC))
        store.append(session_id, [signal], actor=principal.actor, after=None)
    return SignalReply(name=name, id=request.id, repeated=False)


def _has_come(stream: Stream, name: str, signal_id: str) -> bool:
    likely = stream.filter(type=SignalReceived.type_name, payload__contains=canonical.dumps(signal_id))
    signals = (event.payload for event in log.last(likely, likely.count()))
    return any(isinstance(one, SignalReceived) and (one.name, one.id) == (name, signal_id) for one in signals)


def _count(stream: Stream, kind: type[SignalReceived | SignalDelivered], name: str) -> int:
    texts = stream.filter(type=kind.type_name).values_list("payload", flat=True)
    # From the stored text: the artifacts that hold large data are not needed.
    return sum(json.loads(text).get("name") == name for text in texts)
