"""Workflows as the API shows them."""

from datetime import datetime
from typing import Literal

from django.db.models import QuerySet
from pydantic import Field

from events_app.common.config.faults import Fault
from events_app.common.masking import clean
from events_app.common.values import JsonObject, Value
from workflows_app.diagram.graph import Graph
from workflows_app.entries import WorkflowEntry
from workflows_app.models import WorkflowVersion

VERSIONS_SHOWN = 100


class WorkflowSummary(Value):
    id: str
    kind: Literal["hosted", "guided"]
    title: str
    description: str
    team: str | None = Field(description="The group that it and its sessions are kept to.")
    file: str
    hash: str | None = Field(description="Of the version that a new session would be pinned to.")
    inputs: dict[str, JsonObject] = Field(description="Each input's JSON Schema.")
    valid: bool = Field(description="False if it has faults. A hosted one then cannot be started.")
    faults: tuple[Fault, ...]


class PinnedVersion(Value):
    hash: str
    pinned_at: datetime


class WorkflowDetail(WorkflowSummary):
    source: str
    graph: Graph | None
    versions: list[PinnedVersion] = Field(description="The latest 100 that sessions have run, newest first.")


def summarise(entry: WorkflowEntry) -> WorkflowSummary:
    inputs = entry.version.workflow.inputs if entry.version else {}
    return WorkflowSummary.taken_from(entry, hash=entry.hash or None, inputs=inputs, valid=not entry.faults)


def describe(entry: WorkflowEntry, visible: QuerySet[WorkflowVersion]) -> WorkflowDetail:
    pinned = visible.filter(workflow_id=entry.id)[:VERSIONS_SHOWN]
    versions = [PinnedVersion.taken_from(row) for row in pinned]
    return WorkflowDetail.taken_from(summarise(entry), entry, source=clean(entry.text), versions=versions)
