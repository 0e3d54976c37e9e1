"""What a client's frames ask for. Each calls the service that its REST route calls."""

from collections.abc import Callable
from uuid import UUID

from approvals_app import selectors as approvals
from approvals_app.bodies import Decision
from approvals_app.services import decide
from events_app.common.actors import Principal
from events_app.common.errors import BadInput, NotFound
from events_app.common.values import JsonObject
from events_app.common.web.parsing import Body, validated
from sessions_app import selectors, services
from sessions_app.bodies import MessageRequest, StartRequest

# From a frame's fields, its sender and its socket's session to the fields of the `ack`.
Command = Callable[[JsonObject, Principal, UUID | None], JsonObject]


class _Addressed(Body):
    session_id: UUID | None = None


class _ApprovalResponse(Decision):
    approval_id: UUID


def _approval_response(data: JsonObject, principal: Principal, socket_session: UUID | None) -> JsonObject:
    session_id, rest = _addressee(data, socket_session)
    response = validated(_ApprovalResponse, rest)
    if session_id is not None:
        asked = approvals.describe(principal, response.approval_id)
        streams = {asked.session_id or asked.id, *(ancestor.session_id for ancestor in asked.ancestry)}
        if session_id not in streams:
            raise NotFound(f"Session {session_id} has no request {response.approval_id}.")
    decide(principal, response.approval_id, response)
    return {
        "approval_id": response.approval_id,
        "approval": approvals.describe(principal, response.approval_id),
    }


def _start_session(data: JsonObject, principal: Principal, socket_session: UUID | None) -> JsonObject:
    started = services.start_session(principal, validated(StartRequest, data))
    return _about(principal, started.session_id) | {"created": started.created}


def _with_no_fields(service: Callable[[Principal, UUID], None]) -> Command:
    def command(data: JsonObject, principal: Principal, socket_session: UUID | None) -> JsonObject:
        session_id, rest = _session(data, socket_session)
        validated(Body, rest)
        service(principal, session_id)
        return _about(principal, session_id)

    return command


def _chat(data: JsonObject, principal: Principal, socket_session: UUID | None) -> JsonObject:
    session_id, rest = _session(data, socket_session)
    message = services.send_message(principal, session_id, validated(MessageRequest, rest))
    return _about(principal, session_id) | {"route": message.route, "routed_because": message.routed_because}


def _addressee(data: JsonObject, socket_session: UUID | None) -> tuple[UUID | None, JsonObject]:
    named = validated(_Addressed, {"session_id": data.get("session_id")}).session_id
    if named and socket_session and named != socket_session:
        raise BadInput(f"session_id: this is the socket of session {socket_session}")
    return named or socket_session, {key: value for key, value in data.items() if key != "session_id"}


def _session(data: JsonObject, socket_session: UUID | None) -> tuple[UUID, JsonObject]:
    session_id, rest = _addressee(data, socket_session)
    if session_id is None:
        raise BadInput("session_id: is required on /stream")
    return session_id, rest


def _about(principal: Principal, session_id: UUID) -> JsonObject:
    return {"session_id": session_id, "session": selectors.summarise(selectors.find(principal, session_id))}


COMMANDS: dict[str, Command] = {
    "approval_response": _approval_response,
    "start_session": _start_session,
    "cancel": _with_no_fields(services.cancel_session),
    "resume": _with_no_fields(services.resume_session),
    "chat": _chat,
}
