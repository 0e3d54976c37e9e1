"""Follows the log behind a stored cursor, and sends each span once it has ended."""

import logging
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import closing
from importlib.util import find_spec
from typing import TYPE_CHECKING
from uuid import UUID

from django.db import connection

from approvals_app.models import DeliveryCursor
from events_app import installation, store
from events_app.common.doctor import Finding
from events_app.envelope import Event
from events_app.models import StoredEvent
from events_app.payloads.sessions import SessionResumed, SessionStarted
from events_app.payloads.stages import StageStarted
from sessions_app.tracing.spans import Parent, SessionSpans, Span, parent_in, span_id

if TYPE_CHECKING:
    from sessions_app.tracing.otlp import Sender

logger = logging.getLogger(__name__)

CURSOR = "traces"
SESSIONS_REMEMBERED = 5000
_NOT_INSTALLED = "OTEL_* variables ask for traces, which need the extra `otel`. None are sent."


def is_wanted() -> bool:
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return False
    if exporters := os.environ.get("OTEL_TRACES_EXPORTER"):
        return "otlp" in exporters.lower()
    return any(os.environ.get(f"OTEL_EXPORTER_OTLP_{part}ENDPOINT") for part in ("", "TRACES_"))


def check_tracing() -> Iterator[Finding]:
    if is_wanted() and not _is_installed():
        yield Finding("tracing", False, _NOT_INSTALLED)
    elif is_wanted():
        cursor = DeliveryCursor.objects.filter(target=CURSOR).first()
        behind = store.last_id() - cursor.event_id if cursor else 0
        yield Finding("tracing", True, f"on, and {behind:,} events behind the log")


def start() -> None:
    """Send traces for as long as this process lives, if its environment asks for them."""
    if is_wanted() and not _is_installed():
        logger.error(_NOT_INSTALLED)
    elif is_wanted():
        DeliveryCursor.objects.get_or_create(target=CURSOR, defaults={"event_id": store.last_id()})
        # Nothing waits for this thread at a stop: what it has not sent is still in the log.
        threading.Thread(target=_keep_sending, name="correx-traces", daemon=True).start()


def _is_installed() -> bool:
    return bool(find_spec("opentelemetry.sdk") and find_spec("opentelemetry.exporter"))


def _keep_sending() -> None:
    from sessions_app.tracing.otlp import Sender

    sender, is_failing = Sender(), False
    follower = Follower(sender)
    while True:
        try:
            with closing(connection), installation.one_process_at_a_time("traces"):
                follower.catch_up()
            is_failing = False
        except Exception as error:
            if not is_failing:
                logger.warning("Traces wait in the log, and will be tried again: %s", error)
            is_failing = True
        time.sleep(sender.seconds_between_batches)


class Follower:
    def __init__(self, sender: "Sender") -> None:
        self._sender = sender
        self._sessions: OrderedDict[UUID, SessionSpans | None] = OrderedDict()
        self._followed_to: int | None = None

    def catch_up(self) -> None:
        stored = DeliveryCursor.objects.filter(target=CURSOR)
        cursor = stored.get().event_id
        while events := store.read(after=cursor):
            if cursor != self._followed_to:
                # A send failed, or another process went on meanwhile.
                self._sessions.clear()
            self._followed_to = None
            self._sender.send([ended for event in events for ended in self._follow(event)])
            cursor = self._followed_to = events[-1].id
            stored.update(event_id=cursor)

    def _follow(self, event: Event) -> list[tuple[Parent, Span]]:
        session_id = event.session_id
        spans = self._sessions.pop(session_id) if session_id in self._sessions else self._before(event)
        ended = [(spans.parent, span) for span in spans.follow(event)] if spans else []
        self._sessions[session_id] = spans
        if len(self._sessions) > SESSIONS_REMEMBERED:
            self._sessions.popitem(last=False)
        return ended

    def _before(self, event: Event) -> SessionSpans | None:
        """A session's open spans just before this event, or None if the stream is not a traced session."""
        first = event if event.sequence == 1 else _first_event(event.session_id)
        parent = self._parent_of(first)
        if parent is None or not parent.is_sampled:
            return None
        spans = SessionSpans(parent)
        for earlier in store.read_everything(session_id=event.session_id) if event.sequence > 1 else ():
            if earlier.id >= event.id:
                break
            spans.follow(earlier)
        return spans

    def _parent_of(self, first: Event) -> Parent | None:
        started = first.payload
        if not isinstance(started, SessionStarted):
            return None
        if not started.ancestry:
            parent = parent_in(started.traceparent) or Parent(trace_id=first.session_id.int)
            return parent._replace(is_sampled=self._sender.samples(parent))
        root = self._parent_of(_first_event(started.ancestry[0].session_id))
        openings = StoredEvent.objects.filter(
            session_id=started.ancestry[-1].session_id,
            type__in=[StageStarted.type_name, SessionResumed.type_name],
            id__lt=first.id,
        )
        latest = store.read_ids(list(openings.order_by("-sequence").values_list("id", flat=True)[:1]))
        return root and root._replace(span_id=span_id(latest[0], "stage") if latest else None)


def _first_event(session_id: UUID) -> Event:
    return store.read(session_id=session_id, limit=1)[0]
