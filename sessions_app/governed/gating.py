"""A governed call at the gate: recorded, judged, and taken further each time that it is asked about."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import cast
from uuid import UUID, uuid4

from approvals_app import gate, grants, ruling
from approvals_app import services as approvals
from approvals_app.brake import state as brake
from approvals_app.errors import IdTaken
from approvals_app.history.errors import JudgeAgain
from events_app import store
from events_app.common.actors import SYSTEM, Actor
from events_app.common.errors import Conflict
from events_app.encoding import Encoded, encode
from events_app.envelope import Event
from events_app.payloads import Payload
from events_app.payloads.approvals import ApprovalRequested, Origin
from events_app.payloads.brake import BrakeApplied
from events_app.payloads.calls import ProposedCall
from events_app.payloads.governed import CallReceived
from events_app.payloads.tools import ToolAssessed, ToolRefused, ToolStarted
from events_app.store import sql
from sessions_app.governed import loading, rules, runs
from sessions_app.governed.loading import Loaded
from sessions_app.governed.rules import Call
from sessions_app.governed.runs import Run

# What a call with these arguments would do.
Describe = Callable[[CallReceived], ProposedCall]
# Why a new call is refused whatever the policy says, if it is.
Objection = Callable[[Call, ProposedCall], str]


class Overtaken(Conflict):
    """What a step rested on changed before it could be committed."""

    code = "call_changed"


_TRY_AGAIN = (Overtaken, JudgeAgain, brake.Paused)


def submit(run: Run, given: CallReceived, describe: Describe, objection: Objection | None = None) -> Call:
    """Record a new call and judge it, or take one that was sent before as far as it can go now."""
    encoded = encode(given)
    received = cast(CallReceived, encoded.payload)
    call_id = UUID(received.call_id)
    while (loaded := loading.find(call_id)) is None:
        with suppress(*_TRY_AGAIN):
            return _record(run, encoded, describe(received), objection)
    is_same = rules.is_same(loaded.state.received.model_dump(), received.model_dump())
    if not (is_same and runs.holds(run, loaded.session_id)):
        raise IdTaken(call_id)
    return advance(loaded, describe)


def advance(loaded: Loaded, describe: Describe) -> Call:
    while loaded.state.outcome == "waiting":
        call = loaded.state
        if pause := pause_since(call):
            payloads = [*rules.withdrawal(call), _denial(call, pause)]
        elif call.request and call.request.is_overdue(datetime.now(UTC)):
            approvals.expire(call.request.id)
            payloads = []
        elif call.is_held:
            break
        else:
            payloads = judged(call, describe(call.received.model_copy(update={"arguments": call.arguments})))
        with suppress(*_TRY_AGAIN):
            loaded = commit(loaded, payloads, SYSTEM)
        loaded = loaded.caught_up()
    return loaded.state


def judged(call: Call, proposed: ProposedCall) -> list[Payload]:
    """The verdict, and what follows from it: the call starts, waits for people, or is refused."""
    workflow_id = runs.workflow_id_of(call.received.agent)
    assessment = gate.assess(proposed, workflow_id=workflow_id, session_id=call.session_id)
    assessed = ToolAssessed(call_id=call.id, tool=proposed.tool, assessment=assessment)
    earlier = (call.request.terms, call.request.resolution) if call.request else None
    match ruled := ruling.decide(proposed, assessment, earlier, datetime.now(UTC)):
        case ruling.Run():
            return [
                assessed,
                ruled.intent(proposed, call.id, call.started.attempt + 1 if call.started else 1),
            ]
        case ruling.Refuse(reason, message):
            return [
                assessed,
                ToolRefused(call_id=call.id, tool=proposed.tool, reason=reason, message=message),
            ]
        case ruling.Ask(terms, replaces):
            asked = ApprovalRequested(
                approval_id=uuid4(),
                kind="tool",
                origin=origin_of(call),
                terms=terms,
                call_id=call.id,
                agent_reason=call.received.reason,
                replaces=replaces,
            )
            return [assessed, asked]


def origin_of(call: Call) -> Origin:
    return Origin(starter=call.starter, workflow_id=runs.workflow_id_of(call.received.agent))


def commit(loaded: Loaded, payloads: Sequence[Payload], actor: Actor) -> Loaded:
    """Append, unless this call has changed. The session's other calls may have gone on meanwhile."""
    if not payloads:
        return loaded
    encoded = [encode(payload) for payload in payloads]

    def append() -> Loaded:
        now = loaded.caught_up()
        if now.state is not loaded.state:
            raise Overtaken(f"Call {now.state.id} changed in the meantime.")
        _require_grant(encoded)
        cause = now.state.received_event_id
        return now.after(
            store.append(now.session_id, encoded, actor=actor, after=now.sequence, caused_by=cause)
        )

    return store.together(append)


def settle(loaded: Loaded, decide: Callable[[Call], Sequence[Payload]], actor: Actor) -> Call:
    """Commit what `decide` makes of the call as it stands."""
    while True:
        with suppress(Overtaken):
            return commit(loaded, decide(loaded.state), actor).state
        loaded = loaded.caught_up()


def pause_since(call: Call) -> str:
    """Why the brake refuses a call. An agent does not wait out a pause, so one that has ended counts too."""
    workflows = (brake.EVERYTHING, runs.workflow_id_of(call.received.agent))
    for event in store.read_everything(after=call.received_event_id, types=[BrakeApplied.type_name]):
        if isinstance(pause := event.payload, BrakeApplied) and pause.workflow_id in workflows:
            return f"Correx was paused by {event.actor.name}: {pause.reason.rstrip('.')}."
    return ""


def _record(run: Run, encoded: Encoded, proposed: ProposedCall, objection: Objection | None) -> Call:
    received = cast(CallReceived, encoded.payload)
    session = runs.current(run, proposed.workspace)
    call, is_cancelled = Call(session.id, received, run.starter), session.status == "cancelled"
    if session.is_erased:
        return replace(call, session_over=rules.CANCELLED)
    refusal = rules.CANCELLED if is_cancelled else brake.holding(session.id)
    if refusal := refusal or (objection and objection(call, proposed)):
        payloads: list[Payload] = [_denial(call, str(refusal), proposed.tool)]
    else:
        payloads = judged(call, proposed)
    events = [encoded, *map(encode, payloads)]
    unchanged = """
        SELECT 1 FROM sessions WHERE id = %s AND (finished_at IS NULL OR %s) AND erased_at IS NULL
        AND NOT EXISTS (SELECT 1 FROM governed_calls WHERE id = %s)
    """

    def append() -> list[Event]:
        if not sql.prepared(unchanged, [session.id, is_cancelled, UUID(call.id)]):
            raise Overtaken(f"Session {session.id} changed in the meantime.")
        _require_grant(events)
        return store.append(session.id, events, actor=run.starter, after=None)

    return loading.from_events(store.together(append)).state


def _require_grant(events: Sequence[Encoded]) -> None:
    """A grant lives in another stream, so only a look under the lock notices its revocation."""
    for event in events:
        started = event.payload
        if isinstance(started, ToolStarted) and started.grant_id and not grants.holds(started.grant_id):
            raise Overtaken("The grant has ended.")


def _denial(call: Call, message: str, tool: str = "") -> ToolRefused:
    return ToolRefused(call_id=call.id, tool=tool or call.tool, reason="denied", message=message)
