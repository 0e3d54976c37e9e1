"""Finding the events about one call, near its start in its session."""

from collections.abc import Sequence

from django.db.models import QuerySet

from events_app import canonical, store
from events_app.common.values import JsonObject
from events_app.envelope import Event
from events_app.models import StoredEvent
from events_app.payloads import Payload

# In events of the session. A call is proposed, decided and run within one turn, which is far shorter.
REACH = 10_000
# Erased events cannot be sieved by their text, so each of these is read.
ERASED_REACH = 500


def mentioning(started: Event, call_id: str) -> QuerySet[StoredEvent]:
    """A first sieve, by text: a call's arguments could hold the same words."""
    if started.is_erased:
        after, until = max(started.sequence - ERASED_REACH, 0), started.sequence + ERASED_REACH
        nearby = store.load(started.session_id, after=after, until=until, or_erased=True)
        return StoredEvent.objects.filter(id__in=[event.id for event in nearby if is_about(event, call_id)])
    return StoredEvent.objects.filter(
        session_id=started.session_id,
        sequence__range=(started.sequence - REACH, started.sequence + REACH),
        payload__contains=f'"call_id":{canonical.dumps(call_id)}',
    )


def latest_about(started: Event, call_id: str, types: Sequence[type[Payload]]) -> Event | None:
    """The last event of one of `types` before `started` that is about the call, checked."""
    candidates = mentioning(started, call_id).filter(type__in=[kind.type_name for kind in types])
    before = started.sequence
    while found := candidates.filter(sequence__lt=before).order_by("-sequence").only("sequence").first():
        event = store.load_event(found.id)
        if is_about(event, call_id):
            return event
        before = found.sequence
    return None


def is_about(event: Event, call_id: str) -> bool:
    return bool(holder_of(event, call_id))


def holder_of(event: Event, call_id: str) -> JsonObject:
    """The part of an event that is about the call, or nothing."""
    holders = [event.data, event.data.get("call") or {}, *event.data.get("calls", ())]
    return next((holder for holder in holders if holder.get("call_id") == call_id), {})
