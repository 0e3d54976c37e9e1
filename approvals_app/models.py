"""Projections for listing and finding, and the queue of notifications. What may run is read from the log."""

from datetime import UTC, datetime

from django.db import models
from pydantic import TypeAdapter

from events_app.payloads.quorums import Quorum

QUORUMS = TypeAdapter(tuple[Quorum, ...])


class Status(models.TextChoices):
    PENDING = "pending"
    APPROVED = "approved"
    REJECTED = "rejected"
    EXPIRED = "expired"
    WITHDRAWN = "withdrawn"


class Kind(models.TextChoices):
    TOOL = "tool"
    STAGE = "stage"
    QUESTION = "question"
    UNKNOWN_OUTCOME = "unknown_outcome"
    CHECKPOINT = "checkpoint"
    OUTSIDE = "outside"


class ActionOutcome(models.TextChoices):
    """What became of an approved call."""

    WAITING = "waiting"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    UNKNOWN = "unknown"
    # What it would touch changed first, so it was asked about again.
    STALE = "stale"
    NOT_RUN = "not_run"


class Approval(models.Model):
    """The arguments and the preview are not copied here: they are in the event `terms_event_id`."""

    id = models.UUIDField(primary_key=True)
    requested_event_id = models.BigIntegerField(unique=True)
    terms_event_id = models.BigIntegerField(help_text="The request or, after an edit, the last edit.")
    stream_id = models.UUIDField(help_text="Where its events are: its session's stream, or one of its own.")
    sequence = models.IntegerField(help_text="Of the request, in that stream.")
    session_id = models.UUIDField(null=True)
    root_id = models.UUIDField(null=True, db_index=True)
    kind = models.TextField(choices=Kind)
    status = models.TextField(choices=Status)
    workflow_id = models.TextField()
    stage = models.TextField()
    starter_kind = models.TextField()
    starter_id = models.TextField()
    starter_name = models.TextField()
    earlier_starters = models.TextField(
        default="", help_text="In a fork, the names of its sources' starters, each between commas."
    )
    call_id = models.TextField(null=True)
    tool = models.TextField(null=True)
    tier = models.TextField(null=True)
    risk_level = models.TextField()
    rule = models.TextField(null=True)
    summary = models.TextField(help_text="The start of the message.")
    digest = models.TextField()
    required = models.IntegerField()
    approved_votes = models.IntegerField(help_text="People who agree, on the current digest.")
    self_approval = models.BooleanField(default=True)
    quorums_json = models.TextField(default="[]", help_text="As they stand, after any escalation.")
    names_groups = models.BooleanField(default=False, help_text="Only its named groups decide it.")
    escalates_at = models.DateTimeField(null=True, help_text="The next escalation, while it is pending.")
    edits = models.IntegerField()
    replaces_id = models.UUIDField(null=True)
    replaced_by_id = models.UUIDField(null=True)
    requested_at = models.DateTimeField(db_index=True)
    expires_at = models.DateTimeField()
    resolved_at = models.DateTimeField(null=True)
    resolved_event_id = models.BigIntegerField(null=True)
    outcome = models.TextField(choices=ActionOutcome, null=True)
    outcome_detail = models.TextField()
    outcome_event_id = models.BigIntegerField(null=True)
    erased_at = models.DateTimeField(null=True)
    audience = models.TextField(default="", help_text="Who sees it, besides those whom it names.")

    class Meta:
        db_table = "approvals"
        indexes = [
            *(
                models.Index(fields=[column, "requested_event_id"], name=f"approvals_by_{column}")
                for column in (
                    "status", "kind", "session_id", "workflow_id",
                    "tool", "risk_level", "starter_name", "outcome", "audience",
                )
            ),
            models.Index(fields=["stream_id", "call_id"], name="approvals_by_call"),
            models.Index(fields=["status", "expires_at"], name="approvals_by_deadline"),
            models.Index(
                fields=["resolved_at"],
                name="approvals_retained",
                condition=models.Q(session_id=None, erased_at=None, resolved_at__isnull=False),
            ),
            models.Index(fields=["status", "escalates_at"], name="approvals_by_escalation"),
        ]  # fmt: skip

    def __str__(self) -> str:
        return f"{self.tool or self.kind} {self.id}"

    @property
    def quorums(self) -> tuple[Quorum, ...]:
        return QUORUMS.validate_json(self.quorums_json)


class NamedGroup(models.Model):
    """A group that a request names as approvers, or did before an edit."""

    key = models.TextField(primary_key=True)
    approval = models.ForeignKey(Approval, models.DO_NOTHING, related_name="named", db_constraint=False)
    name = models.TextField(db_index=True)
    is_wanted = models.BooleanField(help_text="One more member's approval would count.")

    class Meta:
        db_table = "named_groups"

    def __str__(self) -> str:
        return self.key


class Vote(models.Model):
    event_id = models.BigIntegerField(primary_key=True)
    approval = models.ForeignKey(Approval, models.DO_NOTHING, related_name="votes", db_constraint=False)
    at = models.DateTimeField(db_index=True)
    actor_kind = models.TextField()
    actor_id = models.TextField()
    actor_name = models.TextField()
    roles = models.TextField(help_text="Those held then, separated by commas.")
    groups = models.TextField(default="", help_text="Those held then, separated by commas.")
    standing_json = models.TextField(
        default="[]", help_text="For each quorum, the groups that it counts for."
    )
    lapse = models.TextField(default="", help_text="What its author lost while the request was pending.")
    via = models.TextField()
    decision = models.TextField()
    option = models.TextField(null=True)
    fields_json = models.TextField(default="{}", help_text="The values that it gave for a form.")
    comment = models.TextField()
    digest = models.TextField()
    voided = models.BooleanField(help_text="It lapsed, or an edit or its author's later vote took its place.")

    class Meta:
        db_table = "votes"
        indexes = [
            models.Index(fields=["actor_name", "event_id"], name="votes_by_actor"),
            models.Index(fields=["decision", "event_id"], name="votes_by_decision"),
        ]

    def __str__(self) -> str:
        return f"{self.actor_name}: {self.decision}"


class Grant(models.Model):
    """The arguments that it covers are in the event `created_event_id`."""

    id = models.UUIDField(primary_key=True)
    created_event_id = models.BigIntegerField(unique=True)
    approval = models.ForeignKey(Approval, models.DO_NOTHING, related_name="grants", db_constraint=False)
    scope = models.TextField()
    session_id = models.UUIDField()
    workflow_id = models.TextField()
    tool = models.TextField()
    summary = models.TextField()
    call_key = models.TextField()
    granter_kind = models.TextField()
    granter_id = models.TextField()
    granter_name = models.TextField()
    created_at = models.DateTimeField(db_index=True)
    expires_at = models.DateTimeField(db_index=True)
    ended_with_session = models.BooleanField(
        default=False, help_text="`expires_at` is when its session ended."
    )
    revoked_at = models.DateTimeField(null=True)
    revoked_event_id = models.BigIntegerField(null=True)
    revoker_name = models.TextField(null=True)
    revoked_because = models.TextField(default="", help_text="Why Correx ended it, if no person did.")

    class Meta:
        db_table = "grants"
        indexes = [
            models.Index(fields=["call_key", "expires_at"], name="grants_by_call"),
            models.Index(fields=["session_id"], name="grants_by_session"),
            *(
                models.Index(fields=[column, "created_event_id"], name=f"grants_by_{column}")
                for column in ("workflow_id", "tool", "granter_name")
            ),
        ]

    def __str__(self) -> str:
        return f"{self.tool} {self.id}"

    @staticmethod
    def is_active() -> models.Q:
        """The filter for the grants whose `status` is `active`."""
        return models.Q(revoked_at=None, expires_at__gt=datetime.now(UTC))

    @property
    def status(self) -> str:
        if self.revoked_at:
            return "revoked"
        return "active" if datetime.now(UTC) < self.expires_at else "expired"


class GrantUse(models.Model):
    event_id = models.BigIntegerField(primary_key=True, help_text="Its `tool.started` event.")
    grant = models.ForeignKey(
        Grant, models.DO_NOTHING, related_name="uses", db_constraint=False, db_index=False
    )
    session_id = models.UUIDField()
    call_id = models.TextField()
    at = models.DateTimeField()

    class Meta:
        db_table = "grant_uses"
        indexes = [models.Index(fields=["grant", "event_id"], name="uses_by_grant")]

    def __str__(self) -> str:
        return f"use {self.event_id}"


class PolicyVersion(models.Model):
    """One row for each `policy.changed` event, which holds the text."""

    event_id = models.BigIntegerField(primary_key=True)
    hash = models.TextField(db_index=True)
    at = models.DateTimeField()
    is_faulty = models.BooleanField()

    class Meta:
        db_table = "policy_versions"

    def __str__(self) -> str:
        return self.hash[:12]


class Pause(models.Model):
    """One row for each pause in force."""

    event_id = models.BigIntegerField(primary_key=True)
    workflow_id = models.TextField(help_text="Empty for a pause of everything.")
    reason = models.TextField()
    paused_by = models.TextField()
    paused_at = models.DateTimeField()

    class Meta:
        db_table = "pauses"

    def __str__(self) -> str:
        return f"{self.subject} is paused by {self.paused_by}: {self.reason.rstrip('.')}."

    @property
    def subject(self) -> str:
        return f"The workflow {self.workflow_id}" if self.workflow_id else "Correx"


class DeliveryStatus(models.TextChoices):
    QUEUED = "queued"
    RETRYING = "retrying"
    DELIVERED = "delivered"
    GIVEN_UP = "given_up"
    # The request was settled before anyone had to be told.
    NOT_NEEDED = "not_needed"


class DeliveryCursor(models.Model):
    """How far the log has been turned into deliveries for one target. Not a projection."""

    target = models.TextField(primary_key=True)
    event_id = models.BigIntegerField()

    class Meta:
        db_table = "delivery_cursors"

    def __str__(self) -> str:
        return f"{self.target} at {self.event_id}"


class Delivery(models.Model):
    """One message to one target. Not a projection: a rebuild must not send everything again."""

    target = models.TextField(help_text="Its table in the config. The address is never stored.")
    topic = models.TextField()
    event_id = models.BigIntegerField()
    approval_id = models.UUIDField(null=True, db_index=True)
    status = models.TextField(choices=DeliveryStatus, default=DeliveryStatus.QUEUED)
    attempts = models.IntegerField(default=0)
    due_at = models.DateTimeField(null=True, help_text="The next attempt, if there is to be one.")
    attempted_at = models.DateTimeField(null=True)
    error = models.TextField(default="")

    class Meta:
        db_table = "deliveries"
        verbose_name_plural = "deliveries"
        constraints = [models.UniqueConstraint(fields=["target", "event_id", "topic"], name="one_delivery")]
        indexes = [
            models.Index(fields=["target", "due_at"], name="deliveries_due"),
            models.Index(fields=["status", "id"], name="deliveries_by_status"),
        ]

    def __str__(self) -> str:
        return f"{self.topic} to {self.target}"
