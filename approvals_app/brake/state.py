"""Which pauses are in force, and the guard that keeps a call from starting under one."""

from collections.abc import Sequence
from uuid import UUID

from approvals_app.models import Pause
from events_app import store
from events_app.common.errors import Conflict
from events_app.common.masking import column_text
from events_app.envelope import Event
from events_app.payloads.brake import BrakeApplied, BrakeReleased
from events_app.payloads.inference import InferenceStarted
from events_app.payloads.sessions import SessionStarted, SessionSuspended
from events_app.payloads.tools import ToolStarted
from events_app.projections import Untouched, projection
from events_app.store import sql

EVERYTHING = ""

_INTENTS = (ToolStarted.type_name, InferenceStarted.type_name)


class Paused(Conflict):
    code = "paused"

    def __init__(self, pause: Pause) -> None:
        super().__init__(str(pause))


class NoLongerPaused(Conflict):
    code = "not_paused"

    def __init__(self) -> None:
        super().__init__("The pause has ended.")


@store.until_system_changes
def _is_any_in_force() -> bool:
    # Plain SQL, as this runs before every call and nearly always finds nothing.
    return bool(sql.prepared("SELECT 1 FROM pauses LIMIT 1"))


def holding(session_id: UUID | None) -> Pause | None:
    """The pause that stops a session's calls. With no session, only a pause of everything counts."""
    if not _is_any_in_force():
        return None
    workflows = []
    for event in store.load(session_id, until=1) if session_id else ():
        if isinstance(start := event.payload, SessionStarted):
            workflows += [start.workflow_id, *(ancestor.workflow_id for ancestor in start.ancestry)]
    return holding_any(workflows)


def holding_any(workflow_ids: Sequence[str]) -> Pause | None:
    """The oldest pause of everything, or of one of these workflows."""
    return Pause.objects.filter(workflow_id__in=[EVERYTHING, *workflow_ids]).order_by("event_id").first()


def guard(events: Sequence[Event]) -> None:
    """Undo an append that would start a call under a pause, or wait for a pause that has ended.

    It runs under the log's lock, so it holds for every kind of session and on every worker.
    """
    if any(event.type in _INTENTS for event in events):
        if pause := holding(events[0].session_id):
            raise Paused(pause)
    elif any(map(_waits_for_unpause, events)) and not holding(events[0].session_id):
        raise NoLongerPaused


def _waits_for_unpause(event: Event) -> bool:
    return isinstance(event.payload, SessionSuspended) and event.payload.waiting_for == "pause"


@projection(Pause, on=[BrakeApplied, BrakeReleased], forgets=Untouched("A pause is part of no session."))
def project_pauses(events: Sequence[Event]) -> None:
    for event in events:
        assert isinstance(event.payload, BrakeApplied | BrakeReleased)
        workflow_id = column_text(event.payload.workflow_id)
        Pause.objects.filter(workflow_id=workflow_id).delete()
        if isinstance(event.payload, BrakeApplied):
            Pause.objects.create(
                event_id=event.id,
                workflow_id=workflow_id,
                reason=column_text(event.payload.reason),
                paused_by=column_text(event.actor.name),
                paused_at=event.at,
            )
