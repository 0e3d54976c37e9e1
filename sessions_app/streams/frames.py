"""What the server sends. A frame is serialised once, however many sockets it goes to."""

from dataclasses import dataclass
from typing import Any
from uuid import UUID

import pydantic_core

from events_app.common.errors import CorrexError
from events_app.common.masking import clean
from events_app.envelope import Event
from events_app.payloads.inference import InferenceCompleted, InferenceFailed
from sessions_app.live.deltas import Delta

RequestId = str | int | float | None

REPLY_ENDINGS = {InferenceCompleted.type_name, InferenceFailed.type_name}


@dataclass(slots=True)
class Frame:
    content: bytes
    session_id: UUID | None = None
    # An event's id or, for a delta, that of the event that it follows.
    place: int = 0
    is_delta: bool = False
    ends_a_reply: bool = False
    # The request that it tells of, which some may see without its session.
    approval_id: UUID | None = None
    # With its WebSocket header, once the first socket has made that.
    on_the_wire: bytes | None = None


def of_event(event: Event) -> Frame:
    frame = Frame(
        _json(event.as_json()), event.session_id, event.id, ends_a_reply=event.type in REPLY_ENDINGS
    )
    if event.type.startswith("approval.") and "approval_id" in event.data:
        frame.approval_id = UUID(event.data["approval_id"])
    return frame


def of_delta(delta: Delta) -> Frame:
    fields = {"type": "delta", "session_id": delta.session_id, "text": delta.text, "offset": delta.offset}
    return Frame(_json(fields), delta.session_id, delta.after, is_delta=True)


def reply(kind: str, request_id: RequestId = None, **fields: Any) -> Frame:
    return Frame(_json({"type": kind, **fields} | ({} if request_id is None else {"request_id": request_id})))


def of_error(error: CorrexError, request_id: RequestId = None) -> Frame:
    return reply("error", request_id, code=error.code, message=clean(error.message))


def _json(data: Any) -> bytes:
    return pydantic_core.to_json(data, inf_nan_mode="strings")
