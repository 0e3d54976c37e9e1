"""What triggers did, in the system stream. None of it holds a webhook's content."""

from datetime import datetime
from typing import Literal
from uuid import UUID

from events_app.payloads.base import Payload

SkipReason = Literal["overlap", "missed", "trigger_paused", "paused", "cannot_start"]


class TriggerScheduled(Payload, name="trigger.scheduled"):
    """A schedule is new, changed or, with no `cron`, gone. Its slots count from this moment."""

    workflow_id: str
    trigger: str
    cron: str | None
    timezone: str = "UTC"


class TriggerFired(Payload, name="trigger.fired"):
    """A trigger started a session: for a `slot`, for a delivery with a `key`, or by the actor's hand."""

    workflow_id: str
    trigger: str
    session_id: UUID
    slot: datetime | None = None
    # A keyed hash of the delivery's key or, if it had none, of its body.
    key: str = ""


class TriggerSkipped(Payload, name="trigger.skipped"):
    """A slot or a delivery started no session. Slots that were missed together share one event."""

    workflow_id: str
    trigger: str
    # `overlap`: an earlier session is live. `missed`: nothing was running schedules. `paused`: the brake is
    # on. `cannot_start`: a file has faults, the inputs do not fit, or the workspace is unusable.
    reason: SkipReason
    message: str
    slot: datetime | None = None
    # The workflow's, so that other groups' channels are not told.
    team: str | None = None


class TriggerPaused(Payload, name="trigger.paused"):
    """Someone stopped a trigger from starting sessions."""

    workflow_id: str
    trigger: str


class TriggerUnpaused(Payload, name="trigger.unpaused"):
    """Someone let a trigger start sessions again, from this moment."""

    workflow_id: str
    trigger: str
