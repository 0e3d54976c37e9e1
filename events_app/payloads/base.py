from typing import ClassVar

from events_app.common.values import Value

PAYLOAD_TYPES: dict[str, type["Payload"]] = {}


class Payload(Value):
    """What an event says. Its stored name is explicit, and a field added later needs a default."""

    type_name: ClassVar[str]
    # Fields that are kept as an artifact whatever their size. Any other long text is moved out as well.
    stored_apart: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, *, name: str | None) -> None:
        super().__init_subclass__()
        if name is None:
            return
        if PAYLOAD_TYPES.setdefault(name, cls) is not cls:
            raise TypeError(f"Two payloads are stored as {name!r}.")
        cls.type_name = name


class UnknownPayload(Payload, name=None):
    """Stands in for an event that a newer release wrote."""

    stored_type: str
