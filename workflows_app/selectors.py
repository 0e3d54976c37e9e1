"""The workflows and pinned versions that a principal may see."""

from pathlib import Path

from django.db.models import QuerySet

from events_app import audiences
from events_app.common.actors import Principal
from events_app.common.errors import NotFound
from workflows_app import registry
from workflows_app.entries import WorkflowEntry
from workflows_app.guided import registry as guided_registry
from workflows_app.guided.definition import Definition
from workflows_app.hosted.loader import Version
from workflows_app.models import WorkflowVersion


def entries(principal: Principal) -> list[WorkflowEntry]:
    return [entry for entry in registry.entries() if audiences.sees(principal, entry.team)]


def claiming(principal: Principal, workflow_id: str) -> list[WorkflowEntry]:
    """The files that have this id, with the usable one first."""
    found = [entry for entry in entries(principal) if entry.id == workflow_id]
    if not found:
        raise NotFound(f"There is no workflow {workflow_id[:100]!r}. Its file may have been removed.")
    return found


def hosted(principal: Principal, workflow_id: str) -> Version:
    """The version that a new session would run."""
    return registry.get(workflow_id, lambda team: audiences.sees(principal, team))


def guided(principal: Principal, workflow_id: str) -> Definition:
    return guided_registry.get(workflow_id, lambda team: audiences.sees(principal, team))


def guided_folders(principal: Principal) -> dict[str, Path]:
    installed = guided_registry.installed().items()
    return {
        name: path for name, path in installed if audiences.sees(principal, guided_registry.team_at(path))
    }


def hidden_ids(principal: Principal) -> set[str]:
    """Workflows that are kept from the principal now or, where the file is gone, were when they last ran."""
    if audiences.sees_everything(principal):
        return set()
    kept = WorkflowVersion.objects.exclude(audiences.visible(principal)).values_list("workflow_id", flat=True)
    installed = registry.entries()
    shown = {entry.id for entry in installed if audiences.sees(principal, entry.team)}
    return {*kept, *(entry.id for entry in installed)} - shown


def versions(principal: Principal) -> QuerySet[WorkflowVersion]:
    """Newest first. A version from before its workflow had a team is hidden along with the workflow."""
    rows = WorkflowVersion.objects.filter(audiences.visible(principal))
    return rows.exclude(workflow_id__in=hidden_ids(principal)).order_by("-event_id")
