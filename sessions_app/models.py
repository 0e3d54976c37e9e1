from django.db import models

from events_app import audiences


class Status(models.TextChoices):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


ACTIVE = (Status.QUEUED, Status.RUNNING, Status.WAITING)


class Session(models.Model):
    """A projection, for listing and finding work. Budgets, cancelling and steering rely on it as well."""

    id = models.UUIDField(primary_key=True)
    started_event_id = models.BigIntegerField(unique=True)
    kind = models.TextField()
    workflow_id = models.TextField()
    workflow_hash = models.TextField()
    workspace_path = models.TextField()
    starter_kind = models.TextField()
    starter_id = models.TextField()
    starter_name = models.TextField()
    parent_id = models.UUIDField(null=True)
    root_id = models.UUIDField(db_index=True)
    forked_from = models.UUIDField(null=True, help_text="The source, if it is a fork.")
    lineage_id = models.UUIDField(null=True, help_text="In a fork's family, the first source of all.")
    status = models.TextField(choices=Status)
    stage = models.TextField(null=True)
    waiting_for = models.TextField(null=True)
    wake_at = models.DateTimeField(null=True, help_text="From when a hosted session has work to do.")
    started_at = models.DateTimeField()
    finished_at = models.DateTimeField(null=True)
    erased_at = models.DateTimeField(null=True)
    turns = models.IntegerField()
    input_tokens = models.BigIntegerField()
    output_tokens = models.BigIntegerField()
    cost_nanodollars = models.BigIntegerField()
    estimated_calls = models.IntegerField(help_text="Model calls whose usage the provider did not report.")
    unpriced_calls = models.IntegerField(help_text="Model calls with no known price.")
    failure_reason = models.TextField(null=True)
    failure_message = models.TextField(null=True)
    failure_attribution = models.TextField(null=True)
    audience = models.TextField(default="", help_text="Who sees it, besides auditors. Empty for everyone.")

    class Meta:
        db_table = "sessions"
        indexes = [
            models.Index(fields=["status", "started_event_id"], name="sessions_by_status"),
            # The audience comes second. First, it has SQLite sort all that a reader sees to list the newest.
            models.Index(fields=["started_event_id", "audience"], name="sessions_with_audience"),
            models.Index(fields=["workflow_hash", "started_event_id"], name="sessions_by_version"),
            models.Index(fields=["workflow_id", "started_event_id"], name="sessions_by_workflow"),
            models.Index(
                fields=["lineage_id"],
                name="sessions_by_lineage",
                condition=models.Q(lineage_id__isnull=False),
            ),
            models.Index(
                fields=["wake_at"],
                name="sessions_with_work",
                condition=models.Q(wake_at__isnull=False),
            ),
            models.Index(
                fields=["finished_at"],
                name="sessions_retained",
                condition=models.Q(finished_at__isnull=False, erased_at=None, parent_id=None),
            ),
        ]

    def __str__(self) -> str:
        return f"{self.workflow_id} {self.id}"

    @property
    def teams(self) -> tuple[str, ...]:
        return audiences.teams_in(self.audience)

    @property
    def cost(self) -> float:
        return self.cost_nanodollars / 1e9


class Caption(models.Model):
    """A projection, apart from the session's row because that is written again at every step."""

    session = models.OneToOneField(Session, models.DO_NOTHING, primary_key=True, db_constraint=False)
    title = models.TextField(help_text="Its workflow's title, in the version that it started on.")
    about = models.TextField(help_text="Its task or its inputs, in a line.")
    words = models.TextField(help_text="The title and the inputs' values, folded for searching.")

    class Meta:
        db_table = "session_captions"

    def __str__(self) -> str:
        return self.about
