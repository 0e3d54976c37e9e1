"""Turning the log into deliveries. A target's cursor moves in the same transaction as its new rows."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

from approvals_app.models import Approval, Delivery, DeliveryCursor, Status
from approvals_app.notifications.targets import EXPIRING, REQUESTED, Channel, Target
from events_app import store
from events_app.common.config.sections import config_path
from events_app.envelope import Event
from events_app.models import StoredEvent
from events_app.payloads.approvals import ApprovalEdited, ApprovalRequested, ApprovalResolved

BATCH = 200
# A cursor that only passed other events is saved this rarely, so that a busy log costs no extra commits.
LAG = 5000
LOOK_BACK = timedelta(hours=1)


def queue_new(targets: dict[str, Target]) -> None:
    cursors = dict(DeliveryCursor.objects.values_list("target", "event_id"))
    end = store.last_id()
    for name, target in targets.items():
        cursor = cursors[name] if name in cursors else _begin(name, target)
        if cursor >= end:
            continue
        events = store.read(after=cursor, types=_types(target), limit=BATCH)
        if events or end - cursor >= LAG:
            reached = events[-1].id if events else end
            with store.writing():
                # Of several processes that read the same events, one moves the cursor.
                if DeliveryCursor.objects.filter(target=name, event_id=cursor).update(event_id=reached):
                    _queue(name, target, events)


def _begin(name: str, target: Target) -> int:
    """A new target gets the requests that are open, and what has happened since it was configured."""
    saved = datetime.fromtimestamp(config_path().stat().st_mtime, UTC)
    since = max(saved, datetime.now(UTC) - LOOK_BACK)
    start = StoredEvent.objects.filter(at__lt=since).order_by("-id").values_list("id", flat=True).first() or 0
    still_open = Approval.objects.filter(status=Status.PENDING, requested_event_id__lte=start)
    event_ids = still_open.values_list("requested_event_id", flat=True) if REQUESTED in _types(target) else []
    events = store.read_ids(list(event_ids))
    with store.writing():
        cursor, is_new = DeliveryCursor.objects.get_or_create(target=name, defaults={"event_id": start})
        if is_new:
            _queue(name, target, events)
    return cursor.event_id


def _types(target: Target) -> tuple[str, ...]:
    return (REQUESTED, ApprovalEdited.type_name) if isinstance(target, Channel) else target.events


def _queue(name: str, target: Target, events: Sequence[Event]) -> None:
    rows = [row for event in events for row in _deliveries(name, target, event)]
    Delivery.objects.bulk_create(rows, ignore_conflicts=True)
    for event in events:
        if isinstance(target, Channel) and isinstance(edit := event.payload, ApprovalEdited):
            due_at = _remind_at(target, event.at, edit.terms.expires_at)
            Delivery.objects.filter(
                target=name, approval_id=edit.approval_id, topic=EXPIRING, attempts=0, due_at__gt=due_at
            ).update(due_at=due_at)


def _deliveries(name: str, target: Target, event: Event) -> Iterator[Delivery]:
    payload = event.payload
    if isinstance(payload, ApprovalEdited):
        return
    approval_id = payload.approval_id if isinstance(payload, ApprovalRequested | ApprovalResolved) else None
    yield Delivery(target=name, topic=event.type, event_id=event.id, approval_id=approval_id, due_at=event.at)
    if isinstance(target, Channel) and isinstance(payload, ApprovalRequested):
        due_at = _remind_at(target, event.at, payload.terms.expires_at)
        yield Delivery(target=name, topic=EXPIRING, event_id=event.id, approval_id=approval_id, due_at=due_at)


def _remind_at(channel: Channel, asked_at: datetime, expires_at: datetime) -> datetime:
    return expires_at - min(channel.remind_before, (expires_at - asked_at) / 2)
