from events_app.common.values import JsonObject, Value
from events_app.payloads.base import Payload


class Outline(Value):
    """What is still known of an erased event: those of its fields that hold no content."""

    sequence: int
    type: str
    kept: JsonObject = {}


class ContentErased(Payload, name="content.erased"):
    """An admin, or the retention setting, erased the content of earlier events of this stream."""

    reason: str
    # Each pair is the first and the last of a run of erased events.
    sequences: tuple[tuple[int, int], ...]
    summary: tuple[Outline, ...] = ()

    def names(self, sequence: int) -> bool:
        return any(first <= sequence <= last for first, last in self.sequences)
