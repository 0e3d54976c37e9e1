"""Who else needs an artifact. Nothing indexes references, so this reads the stored text of the log once."""

from collections.abc import Collection
from dataclasses import dataclass, field
from uuid import UUID

from events_app import encoding, store
from events_app.audit.progress import Progress, unwatched
from events_app.models import Artifact
from events_app.store import sql

WINDOW = 5000


@dataclass
class Sharing:
    # The artifacts of the events that are to be erased, and those of them that the session itself made.
    addresses: set[str]
    telling: set[str]
    erased_events: set[int]
    # For each artifact that is still needed, the first event that needs it.
    heirs: dict[str, int] = field(default_factory=dict)
    # For each stream that holds a telling artifact, the size of the largest.
    streams: dict[UUID, int] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    _read_to: int | None = None

    def catch_up(self, progress: Progress = unwatched) -> None:
        """Read what is new. The last call has to be under the log's lock."""
        end = store.last_id()
        after = self._start(end) if self._read_to is None else self._read_to
        while after < end and self.addresses:
            until = min(after + WINDOW, end)
            for event_id, stream_id, text in sql.fetch(
                "SELECT id, session_id, payload FROM events WHERE id > %s AND id <= %s AND payload LIKE %s "
                "ORDER BY id",
                [after, until, '%"artifact:%'],
            ):
                if event_id not in self.erased_events and not self.addresses.isdisjoint(
                    encoding.spelled_in(text)
                ):
                    self._note(event_id, sql.as_uuid(stream_id), encoding.references(text))
            after = until
            progress(after, end)
        self._read_to = end

    @property
    def unshared(self) -> set[str]:
        return self.addresses - self.heirs.keys()

    def _start(self, end: int) -> int:
        for batch in sql.batches(list(self.addresses)):
            for address, size, event_id in Artifact.objects.filter(pk__in=batch).values_list(
                "pk", "size", "event_id"
            ):
                self.sizes[address], end = size, min(end, event_id - 1)
        return end

    def _note(self, event_id: int, stream_id: UUID, addresses: Collection[str]) -> None:
        for address in self.addresses.intersection(addresses):
            self.heirs.setdefault(address, event_id)
            if address in self.telling:
                self.streams[stream_id] = max(self.streams.get(stream_id, 0), self.sizes.get(address, 0))
