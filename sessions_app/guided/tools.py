"""The protocol's tools: what each accepts, what it does, and how the skeleton treats it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from events_app.common.actors import Principal
from sessions_app.guided import arguments, bootstrap, checkpoints, delivery, lifecycle, services
from sessions_app.guided.calls import GuidedCall, Reply


@dataclass(frozen=True)
class Tool:
    description: str
    shape: type[arguments.Arguments]


@dataclass(frozen=True)
class Lookup(Tool):
    """Needs no session."""

    answer: Callable[[Principal], str]


@dataclass(frozen=True)
class SessionTool(Tool):
    shape: type[arguments.OnSession]
    act: Callable[[GuidedCall, Any], Reply]
    # Refused while a checkpoint is open.
    is_gated: bool = True
    # Appends nothing, not even a trace, and works on a cancelled session.
    only_reads: bool = False
    # Appends for itself, and so runs under the log's lock.
    is_exclusive: bool = False
    # Changes what session.json shows.
    exports: bool = False


TOOLS: dict[str, Tool] = {
    "discover": Lookup(
        "Call this first. It tells you how to start and walk a workflow.",
        arguments.Arguments,
        bootstrap.discover,
    ),
    "list_workflows": Lookup(
        "The workflows that can be started.", arguments.Arguments, bootstrap.list_workflows
    ),
    "health_check": Lookup(
        "The server's version, uptime and number of workflows.", arguments.Arguments, bootstrap.health_check
    ),
    "start_session": Tool(
        "Start a session on a workflow, or resume the one that planning_folder names. "
        "Returns the session_index that every later call needs.",
        arguments.StartSession,
    ),
    "dispatch_child": SessionTool(
        "Start another workflow as a child, with its own session_index and variables and the same planning "
        "folder. When it resumes an earlier run, current_activity says where that run stands.",
        arguments.DispatchChild,
        lifecycle.dispatch_child,
        is_gated=False,
        is_exclusive=True,
        exports=True,
    ),
    "get_workflow": SessionTool(
        "The orchestrator's techniques and rules, a --- line, then the workflow's variables and activities.",
        arguments.OnSession,
        delivery.get_workflow,
    ),
    "next_activity": SessionTool(
        "Leave the current activity and enter another. Report the steps done and the variables set. "
        "When no transition applies, enter __terminal__, which completes the session.",
        arguments.NextActivity,
        services.next_activity,
        exports=True,
    ),
    "get_activity": SessionTool(
        "The worker's techniques and rules, a --- line, then the current activity's steps and transitions. "
        "Fetch each technique step's instructions with get_technique when you reach it.",
        arguments.GetActivity,
        delivery.get_activity,
    ),
    "get_technique": SessionTool(
        "The instructions for a step of the current activity or, with no step_id, for the activity itself.",
        arguments.GetTechnique,
        delivery.get_technique,
    ),
    "get_resource": SessionTool(
        "A markdown resource that a technique links to, or one section of it.",
        arguments.GetResource,
        services.get_resource,
    ),
    "yield_checkpoint": SessionTool(
        "Stop at a checkpoint and put it to a person. If the status is `replayed` it has an answer: go on.",
        arguments.YieldCheckpoint,
        services.yield_checkpoint,
        exports=True,
    ),
    "present_checkpoint": SessionTool(
        "The open checkpoint's message and options, to show to the user.",
        arguments.OnSession,
        checkpoints.present_checkpoint,
        is_gated=False,
    ),
    "respond_checkpoint": SessionTool(
        "Pass on the user's answer with one of option_id, auto_advance and condition_not_met. "
        "If a person has answered in the inbox, that answer stands and is returned, whatever you send.",
        arguments.RespondCheckpoint,
        services.respond_checkpoint,
        is_gated=False,
        is_exclusive=True,
        exports=True,
    ),
    "resume_checkpoint": SessionTool(
        "Confirm that the checkpoint is answered, and get the answer's effect, before going on.",
        arguments.OnSession,
        checkpoints.resume_checkpoint,
        exports=True,
    ),
    "get_workflow_status": SessionTool(
        "Whether the session is active, blocked, completed or aborted; its activity and its variables.",
        arguments.OnSession,
        services.get_workflow_status,
        is_gated=False,
        only_reads=True,
    ),
    "inspect_session": SessionTool(
        "One view of a session's record, or of a child's.",
        arguments.InspectSession,
        services.inspect_session,
        is_gated=False,
        only_reads=True,
    ),
    "record_usage": SessionTool(
        "Record the tokens that an activity used, once it is done.",
        arguments.RecordUsage,
        services.record_usage,
        is_gated=False,
        exports=True,
    ),
    "get_trace": SessionTool(
        "The calls made on a session, with their times, errors and warnings.",
        arguments.GetTrace,
        services.get_trace,
        only_reads=True,
    ),
}
