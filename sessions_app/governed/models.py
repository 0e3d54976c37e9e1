"""Tables for finding a governed session or call. What may run is read from the log."""

from collections.abc import Sequence
from uuid import UUID

from django.db import models

from events_app.envelope import Event
from events_app.payloads.approvals import ApprovalRequested
from events_app.payloads.governed import CallDeviated, CallReceived
from events_app.payloads.sessions import SessionCancelled, SessionStarted
from events_app.payloads.tools import ToolCompleted, ToolFailed, ToolInterrupted, ToolRefused, ToolStarted
from events_app.projections import Remade, projection
from events_app.store import sql


class GovernedSession(models.Model):
    id = models.UUIDField(primary_key=True)
    key = models.UUIDField(help_text="Its `SessionStarted.governed_run`.")
    started_event_id = models.BigIntegerField()

    class Meta:
        db_table = "governed_sessions"
        indexes = [models.Index(fields=["key", "started_event_id"], name="governed_sessions_by_key")]

    def __str__(self) -> str:
        return str(self.id)


class Phase(models.TextChoices):
    WAITING = "waiting"
    RUNNING = "running"
    # Interrupted at the gateway, and a person is asked what became of it.
    UNSURE = "unsure"


class GovernedCall(models.Model):
    id = models.UUIDField(primary_key=True)
    session_id = models.UUIDField()
    sequence = models.IntegerField(help_text="Of its first event.")
    last_sequence = models.IntegerField(null=True, help_text="Of its last event, once it has an outcome.")
    agent = models.TextField()
    phase = models.TextField(choices=Phase, null=True, help_text="Empty once nothing is awaited.")
    since = models.DateTimeField()

    class Meta:
        db_table = "governed_calls"
        indexes = [
            models.Index(
                fields=["session_id"], name="governed_calls_open", condition=models.Q(phase__isnull=False)
            )
        ]

    def __str__(self) -> str:
        return str(self.id)


class SignOfLife(models.Model):
    """When someone last attended to an open call. Not a projection: asking again is not an event."""

    id = models.UUIDField(primary_key=True, help_text="The call's.")
    at = models.DateTimeField()

    class Meta:
        db_table = "governed_signs_of_life"

    def __str__(self) -> str:
        return f"{self.id} at {self.at}"


@projection(
    GovernedSession,
    GovernedCall,
    on=[
        *(SessionStarted, SessionCancelled, CallReceived, CallDeviated, ApprovalRequested),
        *(ToolStarted, ToolCompleted, ToolFailed, ToolRefused, ToolInterrupted),
    ],
    forgets=Remade({GovernedSession: "id", GovernedCall: "session_id"}),
)
def project_governed(events: Sequence[Event]) -> None:
    for event in events:
        match payload := event.payload:
            case SessionStarted(governed_run=key) if key:
                GovernedSession.objects.create(id=event.session_id, key=key, started_event_id=event.id)
            case SessionCancelled():
                GovernedCall.objects.filter(session_id=event.session_id, phase__isnull=False).update(
                    phase=None
                )
            case CallReceived(call_id=call_id, agent=agent):
                place = {"id": UUID(call_id), "session_id": event.session_id, "sequence": event.sequence}
                sql.insert_row(GovernedCall, place | {"agent": agent, "phase": "waiting", "since": event.at})
            case CallDeviated(call_id=call_id):
                GovernedCall.objects.filter(id=call_id, last_sequence__isnull=False).update(
                    last_sequence=event.sequence
                )
            case ApprovalRequested(kind="unknown_outcome", call_id=str(call_id)):
                _move(event, call_id, phase=Phase.UNSURE.value)
            case ToolStarted(call_id=call_id):
                _move(event, call_id, phase=Phase.RUNNING.value)
            case ToolInterrupted(call_id=call_id):
                _move(event, call_id, phase=None)
            case ToolCompleted() | ToolFailed() | ToolRefused():
                _move(event, payload.call_id, phase=None, last_sequence=event.sequence)


def _move(event: Event, call_id: str, **changes: object) -> None:
    try:
        key = UUID(call_id)
    except ValueError:
        # A hosted call, which must not pay for a statement here.
        return
    changes["since"] = event.at
    assignments = ", ".join(f"{column} = %s" for column in changes)
    statement = f"UPDATE governed_calls SET {assignments} WHERE id = %s AND session_id = %s"
    sql.write(statement, [*changes.values(), key, event.session_id])
