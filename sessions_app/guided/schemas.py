"""JSON Schemas of the folder format and of `session.json`, which agents that write workflows read."""

from functools import cache
from typing import Any, Literal

from pydantic import TypeAdapter

from events_app.common.values import JsonObject
from sessions_app.guided.calls import as_text
from workflows_app.guided.file_schemas import Activity, Condition, Manifest, Shape
from workflows_app.guided.techniques import Technique

ROOT = "workflow-server://schemas"


class Response(Shape):
    option_id: str
    responded_at: str
    effects: JsonObject = {}


class OpenCheckpoint(Shape):
    checkpoint_id: str
    activity_id: str
    yielded_at: str


class Triggered(Shape):
    workflow_id: str
    session_index: str
    triggered_at: str
    triggered_from: dict[str, str]
    status: Literal["running", "completed", "aborted"]
    state: "SavedSession"


class SavedSession(Shape):
    """The copy of a session in its planning folder. Changing it changes nothing."""

    schema_version: Literal[1]
    session_index: str
    workflow_id: str
    workflow_version: str
    agent_id: str
    status: Literal["running", "completed", "aborted"]
    seq: int
    ts: int
    started_at: str
    saved_at: str
    current_activity: str
    current_technique: str
    condition: str
    variables: JsonObject
    completed_activities: list[str]
    skipped_activities: list[str]
    checkpoint_responses: dict[str, Response]
    declared_artifacts: list[dict[str, str]]
    triggered_workflows: list[Triggered]
    active_checkpoint: OpenCheckpoint | None = None
    planning_folder_path: str | None = None
    repo: str | None = None
    context_mode: Literal["persistent", "fresh"] | None = None


_SHAPES: dict[str, Any] = {
    "workflow": Manifest,
    "activity": Activity,
    "condition": Condition,
    "technique": Technique,
    "state": SavedSession,
}

NAMES = {ROOT: "schemas"} | {f"{ROOT}/{name}": f"{name}-schema" for name in _SHAPES}


@cache
def read(uri: str) -> str:
    """`uri` is one of `NAMES`."""
    if uri == ROOT:
        return as_text({name: _schema(name) for name in _SHAPES})
    return as_text(_schema(uri.removeprefix(f"{ROOT}/")))


def _schema(name: str) -> JsonObject:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | TypeAdapter(_SHAPES[name]).json_schema()
