"""A session's state in the protocol's words."""

from collections import Counter
from collections.abc import Callable
from typing import Any
from uuid import UUID

from events_app.canonical import timestamp
from events_app.common.errors import NotFound
from events_app.common.values import JsonObject
from sessions_app.guided import usage
from sessions_app.guided.arguments import InspectSession
from sessions_app.guided.calls import given
from sessions_app.guided.state import Answer, HistoryEntry, State

Load = Callable[[UUID], State]

_SUMMARY = ("identity", "variables", "checkpoints", "activities", "history", "children")
_MILESTONES = {
    "activity_entered",
    "activity_exited",
    "checkpoint_reached",
    "checkpoint_response",
    "workflow_triggered",
    "workflow_completed",
}


def status(state: State, load: Load) -> JsonObject:
    gate = state.last_gate
    parent = load(state.ancestry[-1].session_id) if state.ancestry else None
    return given(
        status="blocked" if state.gate else "active" if state.status == "running" else state.status,
        current_activity=state.activity or "none",
        completed_activities=state.completed,
        variables=state.variables,
        workflow={"id": state.workflow_id, "version": state.workflow_version, "title": state.workflow_title},
        last_checkpoint=gate and {"activity_id": gate.activity, "timestamp": int(gate.at.timestamp())},
        parent=parent
        and {"session_index": parent.index, "workflow_id": parent.workflow_id, "activity": parent.activity},
        session_index=state.index,
        session_id=str(state.session_id),
    )


def inspection(state: State, asked: InspectSession, load: Load) -> Any:
    if asked.child_index is not None:
        if asked.child_index >= len(state.children):
            count = len(state.children)
            raise NotFound(
                f"child_index {asked.child_index} is out of range: the session has {count} children."
            )
        state = load(state.children[asked.child_index].link.child_id)
    if asked.view == "variables" and asked.variable is not None:
        return state.variables.get(asked.variable)
    views: dict[str, Callable[[], Any]] = {
        "identity": lambda: _identity(state),
        "variables": lambda: state.variables,
        "checkpoints": lambda: {key: _checkpoint(answer) for key, answer in state.responses.items()},
        "activities": lambda: _activities(state),
        "history": lambda: _history(state, asked.agent_id),
        "children": lambda: _children(state, load, with_cursor=True),
        "usage": lambda: (
            usage.report(state, asked.agent_id)
            | {"children_outside_totals": _children(state, load, with_cursor=False)}
        ),
    }
    return {name: views[name]() for name in _SUMMARY} if asked.view == "summary" else views[asked.view]()


def saved(state: State, load: Load) -> JsonObject:
    """What `session.json` holds: the session and its descendants, without their history."""
    triggered = []
    for child in state.children:
        nested = saved(load(child.link.child_id), load)
        triggered.append(
            _triggered(child.link.workflow_id, child.link.index)
            | {
                "triggeredAt": timestamp(child.at),
                "triggeredFrom": {"activityId": child.activity},
                "status": nested["status"],
                "state": nested,
            }
        )
    return _own(state) | {"triggeredWorkflows": triggered}


def replayed(state: State) -> JsonObject:
    """The session alone, with its history."""
    triggered = [_triggered(child.link.workflow_id, child.link.index) for child in state.children]
    history = [
        {"timestamp": timestamp(entry.at), **_line(entry), "data": entry.data or {}}
        for entry in state.history.items()
    ]
    return _own(state) | {"triggeredWorkflows": triggered, "history": history}


def _triggered(workflow_id: str, index: str) -> JsonObject:
    return {"workflowId": workflow_id, "sessionIndex": index}


def _own(state: State) -> JsonObject:
    gate = state.gate
    return given(
        schemaVersion=1,
        **_identity(state),
        ts=int(state.at.timestamp()),
        savedAt=timestamp(state.at),
        contextMode=state.context_mode,
        condition=state.condition,
        variables=state.variables,
        completedActivities=list(state.completed),
        skippedActivities=list(state.skipped),
        activeCheckpoint=gate
        and {
            "checkpointId": gate.raised.checkpoint_id,
            "activityId": gate.activity,
            "yieldedAt": timestamp(gate.at),
        },
        checkpointResponses={key: _response(answer) for key, answer in state.responses.items()},
        declaredArtifacts=[artifact.model_dump(exclude_none=True) for artifact in state.artifacts.values()],
    )


def _identity(state: State) -> JsonObject:
    return given(
        workflowId=state.workflow_id,
        workflowVersion=state.workflow_version,
        sessionIndex=state.index,
        agentId=state.agent_id,
        status=state.status,
        currentActivity=state.activity,
        currentTechnique=state.technique,
        startedAt=timestamp(state.started_at),
        seq=state.seq,
        repo=state.repo,
        planningFolderPath=state.planning.folder if state.planning else None,
    )


def _response(answer: Answer) -> JsonObject:
    effects = given(
        variablesSet=answer.effect.get("setVariable"),
        transitionedTo=answer.effect.get("transitionTo"),
        activitiesSkipped=answer.effect.get("skipActivities"),
    )
    return given(optionId=answer.option, respondedAt=timestamp(answer.at), effects=effects or None)


def _checkpoint(answer: Answer) -> JsonObject:
    variables = answer.effect.get("setVariable", {})
    return {"optionId": answer.option, "respondedAt": timestamp(answer.at), "variablesSet": variables}


def _activities(state: State) -> JsonObject:
    return {
        "completed": state.completed,
        "skipped": state.skipped,
        "current": state.activity,
        "outcomes": [
            given(activity=name, outcome=report.outcome, transitionCondition=report.transition_condition)
            for name, report in state.outcomes.items()
        ],
        "progress_mark_unpublished": [name for name, mark in state.progress.items() if mark is False],
        "progress_mark_unreported": [name for name, mark in state.progress.items() if mark is None],
    }


def _history(state: State, agent_id: str | None) -> JsonObject:
    entries = [
        entry for entry in state.history.items() if agent_id in (None, (entry.data or {}).get("agentId"))
    ]
    return {
        "count": len(entries),
        "byType": Counter(entry.type for entry in entries),
        "milestones": [_line(entry) for entry in entries if entry.type in _MILESTONES],
    }


def _line(entry: HistoryEntry) -> JsonObject:
    return given(type=entry.type, activity=entry.activity or None, checkpoint=entry.checkpoint or None)


def _children(state: State, load: Load, *, with_cursor: bool) -> list[JsonObject]:
    rows = []
    for position, child in enumerate(load(child.link.child_id) for child in state.children):
        cursor = {"currentActivity": child.activity, "completed": child.completed} if with_cursor else {}
        rows.append(
            {
                "index": position,
                "sessionIndex": child.index,
                "workflowId": child.workflow_id,
                "status": child.status,
                **cursor,
                "cost_known": child.usage.size > 0,
                "rows": child.usage.size,
                "totals": usage.totals(child.usage.items()),
            }
        )
    return rows
