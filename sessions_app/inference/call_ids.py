"""Past calls in a form that any provider takes. One that it refuses would spoil every later request."""

import re
from collections.abc import Iterator

from events_app.common.values import copy_with
from sessions_app.inference.base import Message, ModelRequest


def portable(request: ModelRequest, accepted_id: re.Pattern[str]) -> Iterator[Message]:
    """Servers repeat call ids from turn to turn, a fallback inherits them, and models invent tools' names."""
    offered = {tool["name"] for tool in request.tools}
    used: set[str] = set()
    renamed: dict[str, str] = {}
    for message in request.messages:
        calls = []
        for call in message.calls:
            call_id, number = call.id, len(used)
            while call_id in used or not accepted_id.fullmatch(call_id):
                call_id, number = f"c{number:08}", number + 1
            used.add(call_id)
            renamed[call.id] = call_id
            tool = call.tool if call.tool in offered else re.sub(r"[^a-zA-Z0-9_-]", "_", call.tool)[:64]
            calls.append(copy_with(call, id=call_id, tool=tool))
        yield copy_with(message, calls=tuple(calls), call_id=renamed.get(message.call_id, message.call_id))
