import json
from argparse import ArgumentParser
from dataclasses import asdict
from typing import Any
from uuid import UUID

from pydantic_core import to_jsonable_python

from events_app import selectors as log
from events_app import store
from events_app.audit.scan import last_sequence
from events_app.common.actors import local_principal
from events_app.common.errors import BadInput, NotFound
from events_app.common.values import JsonObject
from events_app.envelope import Event
from events_app.management.base import CorrexCommand
from events_app.payloads.inference import InferenceStarted
from events_app.payloads.sessions import SessionStarted
from sessions_app import guided
from sessions_app.governed import replay as governed
from sessions_app.hosted.context.rebuild import request_of
from sessions_app.hosted.rules.state import ENDED
from sessions_app.hosted.rules.status import REOPENING, status_after
from sessions_app.hosted.state_cache import load_state


class Command(CorrexCommand):
    help = "Print a session's state, folded from the log. It contacts nothing."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("session", type=UUID, metavar="SESSION", help="the session's id")
        what = parser.add_mutually_exclusive_group()
        what.add_argument("--until", type=int, metavar="SEQUENCE", help="the state just after this event")
        what.add_argument(
            "--request", type=int, metavar="SEQUENCE", help="instead, the request of this inference.started"
        )

    def handle(self, *args: Any, **options: Any) -> str:
        session_id, last = options["session"], last_sequence(options["session"])
        if not last:
            raise NotFound(f"There is no session {session_id}.")
        sequence = next(given for given in (options["request"], options["until"], last) if given is not None)
        if not 1 <= sequence <= last:
            raise BadInput(f"The sequences of session {session_id} run from 1 to {last}.")
        if erasure := log.erasure(local_principal(), session_id):
            shown = _erased(erasure, sequence)
        elif options["request"] is None:
            shown = _state(session_id, sequence)
        else:
            shown = _request(session_id, sequence)
        # In ASCII, so that nothing a model wrote can steer the terminal.
        return json.dumps(
            {"id": str(session_id), "sequence": sequence} | shown, indent=2, default=to_jsonable_python
        )


def _state(session_id: UUID, sequence: int) -> JsonObject:
    first = store.load(session_id, until=1)[0].payload
    if isinstance(first, SessionStarted) and first.kind == "governed":
        return governed.state_as_json(session_id, until=sequence)
    state = load_state(session_id, until=sequence)
    if state.origin.kind == "guided":
        return state.as_json() | {"guided": guided.state_as_json(session_id, until=sequence)}
    return state.as_json()


def _erased(erasure: Event, sequence: int) -> JsonObject:
    """No state can be folded without content, so this gives what the erasure kept."""
    events = [
        event for event in store.load(erasure.session_id, until=sequence, or_erased=True) if event.is_erased
    ]
    status = None
    for event in events:
        if status not in ENDED or isinstance(event.payload, REOPENING):
            status = status_after(event.payload) or status
    return {
        "workflow_id": events[0].data.get("workflow_id"),
        "status": status,
        "erased": {"by": erasure.actor, "at": erasure.at, "reason": erasure.data["reason"]},
        "summary": [
            {"sequence": event.sequence, "type": event.type, "kept": event.outline} for event in events
        ],
    }


def _request(session_id: UUID, sequence: int) -> JsonObject:
    [event] = store.load(session_id, after=sequence - 1, until=sequence)
    if not isinstance(call := event.payload, InferenceStarted):
        raise BadInput(f"Sequence {sequence} is {event.type}, not {InferenceStarted.type_name}.")
    return {"provider": call.provider, "model": call.model} | asdict(request_of(event.id))
