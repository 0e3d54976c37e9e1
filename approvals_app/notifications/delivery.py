"""Sending what is due. Each target has its own thread while it has work, so a dead one delays only itself."""

import logging
import threading
import time
from datetime import UTC, datetime, timedelta

from django.db import connection

from approvals_app.models import Approval, Delivery, DeliveryStatus, Status
from approvals_app.notifications import messages, outbox, targets, transports
from approvals_app.notifications.targets import CALLS_TO_DECIDE, Channel, Target, Undelivered
from events_app import store
from events_app.common.actors import SYSTEM
from events_app.common.config.faults import FaultyFile
from events_app.common.errors import CorrexError
from events_app.envelope import SYSTEM_STREAM
from events_app.payloads.notifications import NotificationFailed

logger = logging.getLogger(__name__)

# The waits between attempts: 1 s, 3 s, 9 s and so on up to an hour, for about three days in all.
MAX_ATTEMPTS = 80
LONGEST_WAIT = timedelta(hours=1)
# An attempt whose process dies is made again after this.
LEASE = timedelta(seconds=60)

_senders: dict[str, threading.Thread] = {}
_senders_lock = threading.Lock()


def deliver_due() -> None:
    """Returns at once. Any number of processes may call it."""
    try:
        configured = targets.configured()
    except FaultyFile:
        return
    if not configured:
        return
    outbox.queue_new(configured)
    due = Delivery.objects.filter(due_at__lte=datetime.now(UTC))
    with _senders_lock:
        for name in configured:
            is_busy = name in _senders and _senders[name].is_alive()
            if not is_busy and due.filter(target=name).exists():
                _senders[name] = threading.Thread(target=drain, args=[name], name=name, daemon=True)
                _senders[name].start()


def wait_for_senders(seconds: float) -> None:
    """Let attempts that are under way finish, so that stopping does not send them twice."""
    deadline = time.monotonic() + seconds
    for sender in list(_senders.values()):
        sender.join(max(deadline - time.monotonic(), 0))


def wait_after(attempts: int) -> timedelta:
    return timedelta(seconds=min(3 ** (attempts - 1), LONGEST_WAIT.total_seconds()))


def drain(name: str) -> None:
    """Send all that is due to one target, on this thread."""
    try:
        # The config is read again each time, so that a mended address takes effect at once.
        while (target := targets.configured().get(name)) and (delivery := _claim(name)):
            _attempt(target, delivery)
    except Exception:
        logger.exception("Sending to %s stopped, and will start again", name)
    finally:
        connection.close()


def _claim(name: str) -> Delivery | None:
    # `writing` makes the claim exclusive among processes, and queues it fairly on SQLite.
    with store.writing():
        now = datetime.now(UTC)
        delivery = Delivery.objects.filter(target=name, due_at__lte=now).order_by("due_at").first()
        if delivery:
            delivery.attempts += 1
            delivery.attempted_at, delivery.due_at = now, now + LEASE
            delivery.save()
        return delivery


def _attempt(target: Target, delivery: Delivery) -> None:
    try:
        status = _send(target, delivery)
    except CorrexError as error:
        _failed(delivery, error.message)
    except Exception as error:
        # Only its type: a library's message may quote the address.
        _failed(delivery, f"Sending failed ({type(error).__name__}).")
    else:
        with store.writing():
            Delivery.objects.filter(id=delivery.id).update(status=status, due_at=None)


def _send(target: Target, delivery: Delivery) -> DeliveryStatus:
    if isinstance(target, Channel):
        if delivery.topic in CALLS_TO_DECIDE:
            approval = Approval.objects.filter(id__in=[delivery.approval_id]).first()
            if approval is None:
                raise Undelivered("Its request is missing from the approvals table.")
            is_open = approval.status == Status.PENDING and datetime.now(UTC) < approval.expires_at
            if not (is_open and target.can_decide(approval)):
                return DeliveryStatus.NOT_NEEDED
            title, body = messages.call_to_decide(delivery.topic, approval)
        else:
            title, body = messages.news(store.load_event(delivery.event_id))
        # No pooled connection is held while the other side takes its time.
        connection.close()
        transports.notify(target, title, body)
    else:
        event = store.load_event(delivery.event_id)
        message = messages.for_programs(delivery.topic, event)
        connection.close()
        transports.post(target, f"msg_{event.row.hash.hex()[:32]}", message)
    return DeliveryStatus.DELIVERED


def _failed(delivery: Delivery, error: str) -> None:
    given_up = delivery.attempts >= MAX_ATTEMPTS
    logger.warning("Attempt %d to send %s failed: %s", delivery.attempts, delivery, error)
    with store.writing():
        # A process that took over after the lease ran out has the last word.
        is_ours = Delivery.objects.filter(
            id=delivery.id, attempts=delivery.attempts, due_at__isnull=False
        ).update(
            status=DeliveryStatus.GIVEN_UP if given_up else DeliveryStatus.RETRYING,
            due_at=None if given_up else datetime.now(UTC) + wait_after(delivery.attempts),
            error=error,
        )
        if is_ours and (given_up or delivery.status == DeliveryStatus.QUEUED):
            failure = NotificationFailed(
                target=delivery.target,
                topic=delivery.topic,
                event_id=delivery.event_id,
                approval_id=delivery.approval_id,
                attempts=delivery.attempts,
                error=error,
                given_up=given_up,
            )
            store.append(SYSTEM_STREAM, [failure], actor=SYSTEM, after=None, caused_by=delivery.event_id)
