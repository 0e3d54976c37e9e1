"""An event as the rest of Correx sees it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from uuid import UUID

from events_app import canonical, encoding
from events_app.chain import Row
from events_app.common.actors import Actor
from events_app.common.values import JsonObject
from events_app.payloads import PAYLOAD_TYPES, Payload, UnknownPayload
from events_app.payloads.outlines import stand_in

SYSTEM_STREAM = UUID(int=0)


@dataclass
class Event:
    """Nothing changes one. It is not frozen only because every append makes and reads so many."""

    row: Row
    artifacts: Mapping[str, bytes] = field(repr=False)
    # The writer already has the payload, and need not parse it again.
    written: Payload | None = field(default=None, repr=False, compare=False)
    # For an erased event, the fields that its erasure event kept.
    outline: JsonObject | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        row = self.row
        self.id, self.session_id, self.sequence = row.id, row.session_id, row.sequence
        self.type, self.at = row.type, row.at
        if self.written is not None:
            self.payload = self.written

    @property
    def is_erased(self) -> bool:
        """If so, `payload` and `data` only stand in for what it said, and nothing may be done on them."""
        return self.row.erased_by is not None

    @cached_property
    def actor(self) -> Actor:
        # Not validated: a newer release may have more kinds of actor.
        row = self.row
        return Actor.model_construct(kind=row.actor_kind, id=row.actor_id, name=row.actor_name)  # type: ignore[arg-type]

    @cached_property
    def data(self) -> JsonObject:
        if self.is_erased:
            return self.payload.model_dump(mode="json")
        return encoding.decode(self.row.payload, self.artifacts)

    @cached_property
    def payload(self) -> Payload:
        known = PAYLOAD_TYPES.get(self.type)
        if known and not self.is_erased:
            return known.model_validate(self.data)
        if known and self.outline is not None:
            return stand_in(known, self.outline)
        return UnknownPayload(stored_type=self.type)

    def as_json(self) -> JsonObject:
        """The form that REST and the sockets both send."""
        row = self.row
        return {
            "id": row.id,
            "session_id": str(row.session_id),
            "sequence": row.sequence,
            "type": row.type,
            "at": canonical.timestamp(row.at),
            "actor": {"kind": row.actor_kind, "id": row.actor_id, "name": row.actor_name},
            "causation_id": row.causation_id,
            "correlation_id": str(row.correlation_id),
            "payload": {} if self.is_erased else self.data,
            "erased": self.is_erased,
            "artifacts": list(self.artifacts),
            "hash": row.hash.hex(),
            "known": row.type in PAYLOAD_TYPES,
        }
