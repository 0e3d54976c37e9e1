from django.db import models


class WorkflowVersion(models.Model):
    """A projection of `workflow.pinned`. The text is the artifact whose address is `hash`."""

    hash = models.CharField(primary_key=True, max_length=64)
    workflow_id = models.TextField(db_index=True)
    file = models.TextField()
    event_id = models.BigIntegerField(unique=True)
    pinned_at = models.DateTimeField()
    audience = models.TextField(default="", help_text="The team that this version names.")

    class Meta:
        db_table = "workflow_versions"

    def __str__(self) -> str:
        return f"{self.workflow_id} {self.hash[:12]}"
