"""Turning the log into deliveries. A target's cursor moves in the same transaction as its new rows."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from uuid import UUID

from approvals_app.models import Approval, Delivery, DeliveryCursor, Status
from approvals_app.notifications.targets import ESCALATED, EXPIRING, REQUESTED, Channel, Target
from events_app import audiences, store
from events_app.common.config.sections import config_path
from events_app.envelope import Event
from events_app.models import StoredEvent
from events_app.payloads.approvals import ApprovalEdited
from events_app.payloads.triggers import TriggerSkipped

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
        events = store.read(after=cursor, types=sorted(_types(target)), limit=BATCH)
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
    event_ids = still_open.values_list("requested_event_id", flat=True) if _announces(target) else []
    events = store.read_ids(list(event_ids))
    with store.writing():
        cursor, is_new = DeliveryCursor.objects.get_or_create(target=name, defaults={"event_id": start})
        if is_new:
            _queue(name, target, events)
    return cursor.event_id


def _types(target: Target) -> set[str]:
    types = set[str](target.events) - {EXPIRING}
    # An edit or an escalation can bring a request to a target's groups, or bring its deadline closer.
    return types | {REQUESTED, ESCALATED, ApprovalEdited.type_name} if _announces(target) else types


def _announces(target: Target) -> bool:
    return REQUESTED in target.events or EXPIRING in target.events


def _queue(name: str, target: Target, events: Sequence[Event]) -> None:
    about = {event.id: getattr(event.payload, "approval_id", None) for event in events}
    requests = Approval.objects.in_bulk(set(filter(None, about.values())))
    kept_to = audiences.of_streams({event.session_id for event in events})
    for event in events:
        if isinstance(event.payload, TriggerSkipped):
            if target.is_in(audiences.of_teams([event.payload.team])):
                _add(name, event.type, event.id, None, event.at)
        elif (key := about[event.id]) is None:
            # People hear of a session once, and not again for each of its children.
            is_child = event.session_id != event.row.correlation_id
            if not (is_child and isinstance(target, Channel)) and target.is_in(kept_to[event.session_id]):
                _add(name, event.type, event.id, None, event.at)
        elif key not in requests or target.can_decide(requests[key]):
            if topic := _topic(name, target, event, key):
                _add(name, topic, event.id, key, event.at)
            if isinstance(target, Channel) and EXPIRING in target.events and key in requests:
                _remind(name, target, event, requests[key])


def _topic(name: str, target: Target, event: Event, approval_id: UUID) -> str | None:
    if event.type in target.events:
        return event.type
    if REQUESTED not in target.events or not target.groups:
        return None
    # To groups that could not decide it before, the request is new.
    told = Delivery.objects.filter(approval_id=approval_id).values_list("target", "topic")
    return None if {(name, REQUESTED), (name, ESCALATED)} & set(told) else REQUESTED


def _remind(name: str, channel: Channel, event: Event, request: Approval) -> None:
    if event.type not in (REQUESTED, ESCALATED, ApprovalEdited.type_name):
        return
    due_at = request.expires_at - min(channel.remind_before, (request.expires_at - event.at) / 2)
    _add(name, EXPIRING, request.requested_event_id, request.id, due_at)
    Delivery.objects.filter(
        target=name, event_id=request.requested_event_id, topic=EXPIRING, attempts=0, due_at__gt=due_at
    ).update(due_at=due_at)


def _add(name: str, topic: str, event_id: int, approval_id: UUID | None, due_at: datetime) -> None:
    row = Delivery(target=name, topic=topic, event_id=event_id, approval_id=approval_id, due_at=due_at)
    Delivery.objects.bulk_create([row], ignore_conflicts=True)
