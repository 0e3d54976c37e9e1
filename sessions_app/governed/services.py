"""What an agent can do: ask before a call, report what became of it, and end its session."""

from datetime import UTC, datetime
from uuid import UUID

from approvals_app.errors import InvalidDecision
from events_app import store
from events_app.common.actors import Principal, Role
from events_app.common.errors import BadInput, Conflict, NotFound
from events_app.common.masking import clean
from events_app.common.values import JsonObject
from events_app.payloads.calls import ProposedCall
from events_app.payloads.governed import CallReceived
from sessions_app.governed import gating, loading, rules, runs
from sessions_app.governed.bodies import CallRecord, CallReply, CallRequest, CallResult, RunName
from sessions_app.governed.gateway import calls as gateway
from sessions_app.governed.mapping import describing
from sessions_app.governed.mapping.known_tools import GATEWAY
from sessions_app.governed.rules import Call
from sessions_app.governed.runs import Run
from sessions_app.models import ACTIVE

# Every rule is tried on each of them.
MOST_NAMED = 5000


class NotAllowed(Conflict):
    code = "call_not_allowed"


def ask(principal: Principal, body: CallRequest) -> CallReply:
    principal.require(Role.AGENT)
    given = CallReceived(
        call_id=str(body.id), **body.model_dump(exclude={"id", "session"}, exclude_none=True)
    )
    call = gating.submit(Run(principal.actor, body.agent, body.session), given, _described)
    if call.outcome == "waiting":
        loading.attend(body.id)
    status, reason = _standing(call)
    # The log holds a secret masked, which must not take its place in what the agent runs.
    arguments = body.arguments if status == "allowed" and not call.is_edited else call.arguments
    return CallReply.taken_from(
        id=body.id,
        session_id=call.session_id,
        status=status,
        arguments=arguments,
        reason=reason,
        approval_id=call.request and call.request.id,
    )


def report(principal: Principal, call_id: UUID, body: CallResult) -> CallRecord:
    principal.require(Role.AGENT)
    loaded = loading.own(principal, call_id)
    if loaded.state.received.agent == GATEWAY:
        raise NotAllowed(f"Correx made call {call_id} itself, and records its result.")
    result, error, arguments = clean((body.result, body.error, body.arguments))
    call = gating.settle(
        loaded,
        lambda call: rules.reporting(call, result, error, arguments, datetime.now(UTC)),
        principal.actor,
    )
    if call.started is None:
        raise NotAllowed(f"Call {call_id} was not allowed to run. That it did is recorded for auditors.")
    return record_of(call)


def describe(principal: Principal, call_id: UUID) -> CallRecord:
    call = loading.own(principal, call_id, or_erased=True).state
    return record_of(call).model_copy(update={"erased": store.load_event(call.received_event_id).is_erased})


def end(principal: Principal, name: RunName) -> UUID | None:
    """Ending a session that has ended, or never began, does nothing."""
    principal.require(Role.AGENT)
    with store.writing():
        session = runs.latest(Run(principal.actor, name.agent, name.session))
        if session and session.status in ACTIVE:
            runs.end(session.id, principal.actor)
    return session and session.id


def inspect_edit(call_id: str, arguments: JsonObject) -> ProposedCall:
    """What an approver's edit of a call would do."""
    if (loaded := loading.find(UUID(call_id))) is None:
        raise NotFound(f"There is no call {call_id}.")
    edited = loaded.state.received.model_copy(update={"arguments": arguments})
    if edited.agent == GATEWAY:
        return gateway.describe(loaded.state.starter, edited)
    if problem := describing.problem_with(edited):
        raise InvalidDecision(problem)
    return _described(edited)


def _described(call: CallReceived) -> ProposedCall:
    proposed = describing.describe(call)
    intent = proposed.intent
    if len({*intent.reads, *intent.writes, *intent.hosts, *proposed.carries}) > MOST_NAMED:
        raise BadInput(f"A call may name at most {MOST_NAMED:,} paths and hosts. Split it into several.")
    return proposed


def _standing(call: Call) -> tuple[str, str]:
    if call.ending and call.started is None:
        return "denied", getattr(call.ending, "message", "")
    if call.ending:
        return "denied", "This call has run, and its result is recorded. Another attempt needs a new id."
    if call.session_over:
        return "denied", call.session_over
    if call.is_interrupted:
        return "denied", "This call was allowed, and never reported. Another attempt needs a new id."
    if call.started is None:
        verdict = call.request and call.request.terms.verdict
        return "pending", (verdict or call.assessment.verdict).reason
    if pause := gating.pause_since(call):
        return "denied", pause
    return "allowed", rules.why_allowed(call)


def record_of(call: Call) -> CallRecord:
    return CallRecord.taken_from(
        call, call.received, approval_id=call.request and call.request.id, deviated=call.has_deviated
    )
