"""The triggers that the workflow files declare, and what each has done."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal
from uuid import UUID

from django.db.models import Exists, OuterRef
from pydantic import BaseModel, Field

from events_app import audiences
from events_app.common.actors import Actor, Principal, Role
from events_app.common.errors import NotFound
from events_app.common.web.links import public_url
from sessions_app.triggers.deliveries import TriggerUnavailable, secret_of
from sessions_app.triggers.models import TriggerRun, TriggerState, address_of
from workflows_app import registry
from workflows_app.hosted import schedules
from workflows_app.hosted.definition import Workflow
from workflows_app.hosted.triggers import Trigger, Verify

RECENT = 10


@dataclass(frozen=True)
class Installed:
    workflow: Workflow
    name: str

    @property
    def trigger(self) -> Trigger:
        return self.workflow.triggers[self.name]

    @property
    def address(self) -> str:
        return address_of(self.workflow.id, self.name)

    @property
    def names(self) -> dict[str, Any]:
        """The fields by which each trigger event says whose it is."""
        return {"workflow_id": self.workflow.id, "trigger": self.name}

    @property
    def actor(self) -> Actor:
        return actor_of(self.workflow.id, self.name)

    @property
    def principal(self) -> Principal:
        """A trigger may start only what a member of its workflow's team could."""
        groups = frozenset(filter(None, [self.workflow.team]))
        return Principal(
            self.actor, frozenset({Role.OPERATOR}), via="token", can_approve=False, groups=groups
        )


class TriggerActivity(BaseModel):
    """A start, which has a `session_id`, or a skip, which has a `reason`."""

    at: datetime
    by: str
    slot: datetime | None
    session_id: UUID | None
    reason: str | None
    message: str | None


class TriggerReply(BaseModel):
    workflow_id: str
    name: str
    kind: Literal["schedule", "webhook"]
    cron: str | None
    timezone: str | None
    next_at: datetime | None = Field(description="Null for a webhook, and while it is paused.")
    verify: Verify | None
    url: str | None = Field(description="Where a webhook's sender posts.")
    lacks_secret: bool = Field(description="Whether a webhook refuses everything, as its variable is unset.")
    paused_by: str | None
    recent: list[TriggerActivity] = Field(description="Newest first.")


def actor_of(workflow_id: str, name: str) -> Actor:
    # No user's name holds a space, so this is nobody's.
    return Actor(kind="trigger", id=address_of(workflow_id, name), name=f"trigger {name}")


def installed() -> list[Installed]:
    workflows = [entry.version.workflow for entry in registry.hosted_files() if entry.version]
    return [Installed(workflow, name) for workflow in workflows for name in workflow.triggers]


def visible(principal: Principal) -> list[Installed]:
    return [found for found in installed() if audiences.sees(principal, found.workflow.team)]


def find(principal: Principal, workflow_id: str, name: str) -> Installed:
    return _among(visible(principal), workflow_id, name)


def find_to_change(principal: Principal, workflow_id: str, name: str) -> Installed:
    principal.require(Role.OPERATOR)
    found = find(principal, workflow_id, name)
    audiences.require_member(principal, found.workflow.team, f"The workflow {workflow_id}")
    return found


def webhook(workflow_id: str, name: str) -> Installed:
    """Find a webhook for a caller who has proved nothing yet."""
    if any(entry.id == workflow_id and entry.version is None for entry in registry.hosted_files()):
        raise TriggerUnavailable("The workflow's file has faults: see `correx validate`.")
    return _among([found for found in installed() if found.trigger.verify], workflow_id, name)


def describe(principal: Principal, found: Installed) -> TriggerReply:
    trigger, state = found.trigger, TriggerState.objects.filter(address=found.address).first()
    paused_by = state.paused_by if state else None
    upcoming = (
        schedules.slots(trigger.cron, trigger.timezone, datetime.now(UTC)) if trigger.cron else iter(())
    )
    # A session may be kept to more teams than its workflow is, or to one that the workflow named before.
    hidden = audiences.hidden_streams(principal).filter(id=OuterRef("session_id"))
    runs = TriggerRun.objects.filter(address=found.address).exclude(Exists(hidden))
    return TriggerReply(
        workflow_id=found.workflow.id,
        name=found.name,
        kind="schedule" if trigger.cron else "webhook",
        cron=trigger.cron,
        timezone=trigger.timezone if trigger.cron else None,
        next_at=None if paused_by else next(upcoming, None),
        verify=trigger.verify,
        url=public_url(f"/triggers/{found.address}") if trigger.verify else None,
        lacks_secret=bool(trigger.verify) and not secret_of(trigger),
        paused_by=paused_by,
        recent=[
            TriggerActivity(
                at=run.at,
                by=run.actor_name,
                slot=run.slot,
                session_id=run.session_id,
                reason=run.reason or None,
                message=run.message or None,
            )
            for run in runs.order_by("-event_id")[:RECENT]
        ],
    )


def _among(triggers: list[Installed], workflow_id: str, name: str) -> Installed:
    for found in triggers:
        if (found.workflow.id, found.name) == (workflow_id, name):
            return found
    raise NotFound(f"There is no trigger {address_of(workflow_id, name)[:200]!r}.")
