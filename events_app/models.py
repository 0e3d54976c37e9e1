from django.db import models


class StoredEvent(models.Model):
    """Only `events_app.store` writes this table, and triggers refuse every change but an erasure."""

    # 64 bits on both databases. The store allocates it; on SQLite this type makes it the row id.
    id = models.BigAutoField(primary_key=True)
    session_id = models.UUIDField()
    sequence = models.IntegerField()
    type = models.TextField()
    at = models.DateTimeField()
    actor_kind = models.TextField()
    actor_id = models.TextField()
    actor_name = models.TextField()
    causation_id = models.BigIntegerField(null=True)
    correlation_id = models.UUIDField()
    payload = models.TextField()
    salt = models.BinaryField()
    hash = models.BinaryField()
    seal = models.BinaryField()
    key_id = models.TextField()

    class Meta:
        db_table = "events"
        verbose_name = "event"
        constraints = [models.UniqueConstraint(fields=["session_id", "sequence"], name="events_fence")]
        indexes = [
            models.Index(fields=["type", "id"], name="events_by_type"),
            # Correx writes most events itself, and those appends do not pay for this one.
            models.Index(
                fields=["actor_name", "id"], name="events_by_actor", condition=~models.Q(actor_kind="system")
            ),
        ]

    def __str__(self) -> str:
        return f"{self.id} {self.type}"


class Artifact(models.Model):
    sha256 = models.CharField(primary_key=True, max_length=64)
    size = models.IntegerField()
    event_id = models.BigIntegerField(db_index=True, help_text="The first event that refers to it.")
    content = models.BinaryField()

    class Meta:
        db_table = "artifacts"

    def __str__(self) -> str:
        return self.sha256


class PrivateStream(models.Model):
    """A projection, with a row for each stream that is not for everyone. See `events_app.audiences`."""

    id = models.UUIDField(primary_key=True)
    audience = models.TextField()

    class Meta:
        db_table = "private_streams"

    def __str__(self) -> str:
        return f"{self.id} for {self.audience}"


class JointAudience(models.Model):
    """A projection, with a row for each combination of teams that some stream is kept to."""

    audience = models.TextField(primary_key=True)

    class Meta:
        db_table = "joint_audiences"

    def __str__(self) -> str:
        return self.audience


class KeyFingerprint(models.Model):
    """One row, which names the key that seals this database."""

    id = models.SmallIntegerField(primary_key=True, default=1)
    fingerprint = models.CharField(max_length=64)

    class Meta:
        db_table = "key_fingerprint"

    def __str__(self) -> str:
        return self.fingerprint


class Cleanup(models.Model):
    """What an erasure has still to do outside the log. It is written in the erasure's transaction, so that a
    crash cannot leave content in a file for good."""

    class Step(models.TextChoices):
        REMOVE = "remove"
        VACUUM = "vacuum"
        CHECKPOINT = "checkpoint"

    step = models.TextField(choices=Step)
    path = models.TextField(default="", help_text="The folder to remove, within the data folder.")
    due_at = models.DateTimeField(help_text="From when a server takes it up.")

    class Meta:
        db_table = "cleanups"

    def __str__(self) -> str:
        return self.step
