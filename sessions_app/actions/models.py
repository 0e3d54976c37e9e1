from django.db import models

from events_app.models import StoredEvent


class Outcome(models.TextChoices):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    # Its worker or its session stopped while it ran. Only a late result changes this, not a person's answer.
    UNKNOWN = "unknown"


# For each column, the value that most rows have. Its index leaves those out, so most calls do not touch it.
USUAL = {"risk_level": "low", "allowed_by": "default", "outcome": "succeeded"}


class Action(models.Model):
    """One execution of a call. Its arguments and its result stay in the log."""

    event_id = models.BigIntegerField(primary_key=True, help_text="Its `tool.started` event.")
    session_id = models.UUIDField()
    call_id = models.TextField()
    workflow_id = models.TextField()
    starter_name = models.TextField()
    tool = models.TextField()
    tier = models.TextField()
    risk_level = models.TextField()
    allowed_by = models.TextField()
    authority = models.TextField(help_text="The rule, or the id of the grant or the request.")
    outcome = models.TextField(choices=Outcome)
    outcome_event_id = models.BigIntegerField(null=True)
    deviation_event_id = models.BigIntegerField(null=True, help_text="Its agent reported other arguments.")

    class Meta:
        db_table = "actions"
        indexes = [
            *(
                models.Index(fields=[column, "event_id"], name=f"actions_by_{column}")
                for column in ("session_id", "tool", "workflow_id")
            ),
            *(
                models.Index(
                    fields=[column, "event_id"],
                    name=f"actions_by_{column}",
                    condition=~models.Q((column, usual)),
                )
                for column, usual in USUAL.items()
            ),
            models.Index(
                fields=["event_id"],
                name="actions_deviated",
                condition=models.Q(deviation_event_id__isnull=False),
            ),
        ]

    def __str__(self) -> str:
        return f"{self.tool} {self.event_id}"


class DeniedCall(StoredEvent):
    """Gives the `tool.refused` events that the policy caused a list of their own in the admin."""

    class Meta:
        proxy = True
