"""A whole governed session, folded from its checked events, for `correx replay`."""

from uuid import UUID

from events_app import store
from events_app.common.values import JsonObject
from events_app.payloads.approvals import ApprovalRequested
from events_app.payloads.governed import CallReceived
from events_app.payloads.sessions import SessionCancelled, SessionCompleted, SessionStarted
from sessions_app.governed import rules
from sessions_app.governed.rules import Call
from sessions_app.governed.services import record_of


def state_as_json(session_id: UUID, *, until: int) -> JsonObject:
    first, *events = store.load(session_id, until=until)
    assert isinstance(first.payload, SessionStarted)
    calls, asked_about, ending = dict[str, Call](), dict[object, str](), ""
    for event in events:
        match payload := event.payload:
            case CallReceived(call_id=call_id):
                calls[call_id] = Call(session_id, payload, event.actor)
            case ApprovalRequested(approval_id=key, call_id=str(call_id)):
                asked_about[key] = call_id
            case SessionCancelled() | SessionCompleted():
                ending = "cancelled" if isinstance(payload, SessionCancelled) else "completed"
                calls = {key: rules.evolve(call, event) for key, call in calls.items()}
        about = getattr(payload, "call_id", None) or asked_about.get(getattr(payload, "approval_id", None))
        if about in calls:
            calls[about] = rules.evolve(calls[about], event)
    return {
        "kind": "governed",
        "status": ending or ("waiting" if any(call.is_held for call in calls.values()) else "running"),
        "starter": first.payload.starter,
        **first.payload.inputs,
        "calls": [record_of(call) for call in calls.values()],
    }
