"""The exact request of a past model call, from the log alone."""

from events_app import store
from events_app.common.errors import BadInput, Conflict
from events_app.payloads.inference import InferenceStarted
from sessions_app.hosted.context.pack import Window, pack
from sessions_app.hosted.state_cache import load_state
from sessions_app.inference.base import ModelRequest


class RequestNotReproduced(Conflict):
    code = "request_not_reproduced"


def request_of(event_id: int) -> ModelRequest:
    event = store.load_event(event_id)
    started = event.payload
    if not isinstance(started, InferenceStarted):
        raise BadInput(f"Event {event_id} is {event.type}, not {InferenceStarted.type_name}.")
    packed = pack(
        load_state(event.session_id, until=event.sequence - 1),
        started.purpose,
        Window(started.provider, started.model, started.context.budget, started.max_output_tokens),
        tools=started.tools,
        entries=started.context.entries,
        words=started.context.words,
        format=started.context.format,
    )
    if packed.record.digest != started.context.digest:
        raise RequestNotReproduced(
            f"The request rebuilt for event {event_id} differs from the one that was sent."
        )
    return packed.request
