"""What happens to governed calls and sessions because nothing has: each chore is safe in many processes."""

import logging
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from uuid import UUID

from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery

from events_app import store
from events_app.common.actors import SYSTEM
from events_app.common.errors import CorrexError
from events_app.models import StoredEvent
from sessions_app.governed import gating, loading, rules, runs
from sessions_app.governed.gateway import calls, crashes
from sessions_app.governed.mapping.known_tools import GATEWAY
from sessions_app.governed.models import GovernedCall, Phase, SignOfLife
from sessions_app.models import ACTIVE, Session

logger = logging.getLogger(__name__)

STOPPED_ASKING = timedelta(minutes=2)
NEVER_REPORTED = timedelta(hours=1)
# Five missed pulses of the process that is making a gateway call.
GATEWAY_STOPPED = timedelta(seconds=10)
SILENCE = timedelta(days=1)

_unloadable: set[UUID] = set()


def close_abandoned_calls() -> None:
    now = datetime.now(UTC)
    if not (still_open := GovernedCall.objects.filter(phase__isnull=False)).exists():
        return

    def silent(phase: Phase, period: timedelta) -> Q:
        is_attended = Exists(SignOfLife.objects.filter(id=OuterRef("id"), at__gt=now - period))
        return Q(~is_attended, phase=phase, since__lte=now - period)

    due = (
        silent(Phase.WAITING, STOPPED_ASKING)
        | silent(Phase.RUNNING, NEVER_REPORTED)
        | (silent(Phase.RUNNING, GATEWAY_STOPPED) & Q(agent=GATEWAY))
        | Q(phase=Phase.UNSURE)
    )
    phases = dict(still_open.filter(due).values_list("id", "phase"))
    _each(phases.keys() - calls.running, lambda call_id: _close(call_id, phases[call_id]))


def end_silent_sessions() -> None:
    _each(list(_silent_sessions().values_list("id", flat=True)), _end)
    still_open = GovernedCall.objects.filter(id=OuterRef("id"), phase__isnull=False)
    if (spent := SignOfLife.objects.filter(~Exists(still_open))).exists():
        with store.writing():
            spent.delete()


def _close(call_id: UUID, phase: str | None) -> None:
    if (loaded := loading.find(call_id)) is None:
        return
    call = loaded.state
    if phase == Phase.UNSURE:
        crashes.follow_decision(loaded)
    elif call.outcome == phase:
        is_crash = call.outcome == "running" and call.received.agent == GATEWAY
        closing = (
            crashes.interruption(call) if is_crash else rules.giving_up(call, "Its agent stopped asking.")
        )
        gating.commit(loaded, closing, SYSTEM)


def _silent_sessions() -> QuerySet[Session]:
    long_ago = datetime.now(UTC) - SILENCE
    last = StoredEvent.objects.filter(session_id=OuterRef("id")).order_by("-sequence").values("at")[:1]
    still_open = GovernedCall.objects.filter(session_id=OuterRef("id"), phase__isnull=False)
    live = Session.objects.filter(kind="governed", status__in=ACTIVE, started_at__lte=long_ago)
    return live.annotate(last=Subquery(last)).filter(~Exists(still_open), last__lte=long_ago)


def _end(session_id: UUID) -> None:
    with store.writing():
        if _silent_sessions().filter(id=session_id).exists():
            runs.end(session_id, SYSTEM)


def _each(keys: Iterable[UUID], act: Callable[[UUID], None]) -> None:
    """One damaged stream must neither hold up the others nor flood the server's log."""
    for key in keys:
        try:
            act(key)
        except gating.Overtaken:
            continue
        except CorrexError as error:
            if key not in _unloadable:
                _unloadable.add(key)
                logger.error("The governed call or session %s cannot be closed: %s", key, error)
