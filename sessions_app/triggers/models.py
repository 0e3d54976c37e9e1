"""The projections of what triggers did."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from django.db import models

from events_app.common.masking import column_text
from events_app.envelope import Event
from events_app.payloads.triggers import (
    TriggerFired,
    TriggerPaused,
    TriggerScheduled,
    TriggerSkipped,
    TriggerUnpaused,
)
from events_app.projections import Untouched, projection


class TriggerState(models.Model):
    address = models.TextField(primary_key=True, help_text="The workflow's id and the trigger's name.")
    cron = models.TextField(null=True)
    timezone = models.TextField(default="UTC")
    settled_to = models.DateTimeField(null=True, help_text="No slot up to this time is still to be run.")
    paused_by = models.TextField(null=True)

    class Meta:
        db_table = "trigger_states"

    def __str__(self) -> str:
        return self.address


class TriggerRun(models.Model):
    """A start, which has a `session_id`, or a skip."""

    event_id = models.BigIntegerField(primary_key=True)
    address = models.TextField()
    at = models.DateTimeField()
    actor_name = models.TextField()
    slot = models.DateTimeField(null=True)
    session_id = models.UUIDField(null=True, db_index=True)
    key = models.TextField(default="")
    reason = models.TextField(default="")
    message = models.TextField(default="")

    class Meta:
        db_table = "trigger_runs"
        indexes = [
            models.Index(fields=["address", "event_id"], name="trigger_runs_in_order"),
            models.Index(fields=["key", "event_id"], name="trigger_runs_by_key"),
        ]

    def __str__(self) -> str:
        return f"{self.address} at {self.at}"


def address_of(workflow_id: str, trigger: str) -> str:
    return f"{workflow_id}/{trigger}"


_EVENTS = (TriggerScheduled, TriggerFired, TriggerSkipped, TriggerPaused, TriggerUnpaused)


@projection(
    TriggerState, TriggerRun, on=_EVENTS, forgets=Untouched("They hold ids and times, and no content.")
)
def project_triggers(events: Sequence[Event]) -> None:
    for event in events:
        payload = event.payload
        assert isinstance(payload, _EVENTS)
        address, by = address_of(payload.workflow_id, payload.trigger), column_text(event.actor.name)
        changes: dict[str, Any] = {}
        match payload:
            case TriggerScheduled():
                changes = {"cron": payload.cron, "timezone": payload.timezone, "settled_to": event.at}
            case TriggerPaused():
                changes = {"paused_by": by}
            case TriggerUnpaused():
                changes = {"paused_by": None, "settled_to": event.at}
            case TriggerFired() | TriggerSkipped():
                details = payload.model_dump(include={"slot", "session_id", "key", "reason", "message"})
                details["message"] = column_text(details.get("message", ""))
                TriggerRun.objects.create(
                    event_id=event.id, address=address, at=event.at, actor_name=by, **details
                )
                changes = {"settled_to": payload.slot} if payload.slot else {}
        # Hosts' clocks differ, and a slot that is settled must never come due again.
        if "settled_to" in changes and _is_settled_past(address, changes["settled_to"]):
            del changes["settled_to"]
        if changes:
            TriggerState.objects.update_or_create(address=address, defaults=changes)


def _is_settled_past(address: str, time: datetime) -> bool:
    return TriggerState.objects.filter(address=address, settled_to__gt=time).exists()
