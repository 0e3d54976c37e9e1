"""The handlers that need more than the session's state: the disk, the key, the inbox or another stream."""

from dataclasses import replace
from uuid import uuid4

from approvals_app import services as approvals
from events_app import keys, store
from events_app.payloads.guided import ActivityEntered, CheckpointDismissed
from events_app.payloads.sessions import SessionCompleted
from sessions_app.guided import (
    arguments,
    checkpoints,
    delivery,
    planning,
    reports,
    state_cache,
    traces,
    transitions,
    usage,
)
from sessions_app.guided.calls import GuidedCall, Refused, Reply, as_text
from sessions_app.guided.state import DISMISSED, State
from sessions_app.guided.warnings import warnings_on_artifacts
from workflows_app import selectors as workflows
from workflows_app.guided import versions
from workflows_app.guided.config import GUIDED
from workflows_app.guided.folders import read_folder
from workflows_app.guided.resources import Resources, workflow_of


def next_activity(call: GuidedCall, move: arguments.NextActivity) -> Reply:
    state, reply = call.state, transitions.next_activity(call, move)
    warnings, meta = list(reply.warnings), dict(reply.meta)
    if state.planning and reply.events and isinstance(entered := reply.events[0], ActivityEntered):
        files, every = (
            planning.artifact_files(state.planning),
            [*state.artifacts.values(), *entered.artifacts],
        )
        warnings += warnings_on_artifacts(state.planning.folder, files, entered.artifacts, every)
    if token := traces.token(state, move.activity_id, call.now, keys.derive("trace-token")):
        meta["trace_token"] = token
    is_closing = reply.events and transitions.is_closing(call.definition, move.activity_id)
    ended = _children_that_can_end(state) if is_closing else []
    return replace(reply, warnings=warnings, meta=meta, ended=ended)


def record_usage(call: GuidedCall, asked: arguments.RecordUsage) -> Reply:
    """An activity's cost is the last thing that an agent reports of it."""
    reply = usage.record_usage(call, asked)
    if asked.activity == call.state.activity and transitions.can_end(call.state, call.definition):
        return replace(reply, events=[*reply.events, SessionCompleted()])
    return reply


def get_resource(call: GuidedCall, asked: arguments.GetResource) -> Reply:
    resources = call.definition.resources
    named = workflow_of(asked.resource_id, call.definition.id)
    if named not in call.definition.library and (path := workflows.guided_folders(call.principal).get(named)):
        # The workflow links to nothing in there, so it was not pinned.
        resources = Resources({named: read_folder(path)})
    return delivery.get_resource(call, asked, resources.get(asked.resource_id, call.definition.id))


def yield_checkpoint(call: GuidedCall, asked: arguments.YieldCheckpoint) -> Reply:
    timeout = GUIDED.current().checkpoint_timeout
    return checkpoints.yield_checkpoint(call, asked, approval_id=uuid4(), timeout=timeout)


def respond_checkpoint(call: GuidedCall, response: arguments.RespondCheckpoint) -> Reply:
    """Runs under the log's lock, so of an approver and the agent exactly one answers."""
    if answer := checkpoints.uncollected(call):
        return checkpoints.answered(call, answer)
    state, actor = call.state, call.principal.actor
    option, raised = checkpoints.relayed_option(call, response), checkpoints.open_gate(call).raised
    if option == DISMISSED:
        dismissed = CheckpointDismissed(checkpoint_id=raised.checkpoint_id)
        agent = actor.model_copy(update={"kind": "agent"})
        store.append(state.session_id, [dismissed], actor=agent, after=state.sequence)
        approvals.withdraw_open(state.session_id, actor=agent)
    else:
        comment = "Nobody chose: the agent took the default after its wait." if response.auto_advance else ""
        approvals.relay(call.principal, raised.approval_id, option=option, comment=comment)
    answer = state_cache.caught_up(state).visit.latest
    if answer is None:
        raise Refused("The answer could not be recorded.")
    return checkpoints.answered(call, answer)


def get_workflow_status(call: GuidedCall, _: arguments.OnSession) -> Reply:
    return Reply(as_text(reports.status(call.state, state_cache.by_id)))


def inspect_session(call: GuidedCall, asked: arguments.InspectSession) -> Reply:
    return Reply(as_text(reports.inspection(call.state, asked, state_cache.by_id)))


def get_trace(call: GuidedCall, asked: arguments.GetTrace) -> Reply:
    return Reply(as_text(traces.report(call.state, asked, keys.derive("trace-token"))))


def _children_that_can_end(parent: State) -> list[State]:
    children = map(state_cache.by_id, dict.fromkeys(child.link.child_id for child in parent.children))
    return [child for child in children if transitions.can_end(child, versions.load(child.workflow_hash))]
