"""The one path by which a tool runs: inspect, assess, judge, commit the intent, execute."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from uuid import UUID, uuid4

from approvals_app import gate, grants
from events_app import store
from events_app.common.values import JsonObject
from events_app.payloads.approvals import ApprovalRequested, Origin
from events_app.payloads.calls import Assessment, ProposedCall, Tier
from events_app.payloads.tools import ToolAssessed, ToolFailed, ToolRefused, ToolStarted
from sessions_app import teams
from sessions_app.hosted import earlier_runs, queues
from sessions_app.hosted.cancellation import Watch
from sessions_app.hosted.rules import repeats
from sessions_app.hosted.rules.calls import judge
from sessions_app.hosted.rules.state import Call, SessionState
from sessions_app.hosted.rules.steps import AskPeople, GateCall
from sessions_app.hosted.state_cache import load_state
from sessions_app.hosted.writer import Writer
from sessions_app.tools import executor
from sessions_app.tools.base import ToolContext, ToolError
from sessions_app.tools.config import TOOLS
from workflows_app import versions
from workflows_app.hosted.definition import AgentStage, ToolStage, Workflow


async def gate_and_run(writer: Writer, workflow: Workflow, step: GateCall, watch: Watch) -> None:
    call = step.call
    context = _context(writer.session_id, writer.state, workflow, watch.is_over)
    context = replace(context, call_id=f"{writer.session_id}:{writer.state.first_call_id or call.id}")
    try:
        proposed, assessment = _assess(call, context)
    except ToolError as error:
        writer.record(ToolFailed(call_id=call.id, tool=call.tool, reason=error.code, message=error.message))
        return
    seen = store.last_id() if writer.state.lineage_id else 0
    proposed, assessed = _minding_repeats(writer, call, proposed, assessment)
    match judge(call, proposed, assessed.assessment, datetime.now(UTC)):
        case ToolStarted() as started:
            limit = None if started.tier is Tier.T0 else TOOLS.current().concurrency
            if await watch.is_its_turn(writer, queues.TOOLS, limit):
                if await _commit_intent(writer, assessed, started, proposed, seen):
                    writer.record_result(await executor.executing(call.id, proposed, context))
                watch.place.close()
        case ToolRefused() as refused:
            writer.record(assessed, refused)
        case AskPeople() as asking:
            writer.record(assessed)
            ask(writer, asking)
            for later in step.behind:
                _ask_ahead(writer, later, replace(context, call_id=f"{writer.session_id}:{later.id}"))


def ask(writer: Writer, step: AskPeople) -> None:
    session, run = writer.state.origin, writer.state.current
    origin = Origin(
        starter=session.starter,
        workflow_id=session.workflow_id,
        stage=run.started.stage,
        ancestry=session.ancestry,
        earlier_starters=session.earlier_starters,
    )
    writer.record(
        ApprovalRequested(
            approval_id=uuid4(),
            kind=step.kind,
            origin=origin,
            terms=step.terms,
            call_id=step.call_id,
            agent_reason=run.agent.remark or "",
            replaces=step.replaces,
        )
    )


def inspect_edit(session_id: UUID, tool: str, arguments: JsonObject) -> ProposedCall:
    """What an approver's edit of a call would do."""
    state = load_state(session_id)
    context = _context(session_id, state, versions.load(state.origin.workflow_hash), lambda: False)
    return _inspect(tool, arguments, context)


def _minding_repeats(
    writer: Writer, call: Call, proposed: ProposedCall, assessment: Assessment
) -> tuple[ProposedCall, ToolAssessed]:
    own = None if proposed.idempotent else _earlier_run(writer, call)
    elsewhere = earlier_runs.among_forks(writer.state, proposed)
    is_allowed = assessment.verdict.action == "allow" and assessment.verdict.grant_id is None
    as_repeat = is_allowed and elsewhere is not None and own is None
    if elsewhere:
        assessment = repeats.knowing_of(assessment, elsewhere)
    latest = max(filter(None, (own, elsewhere)), key=lambda run: run.event_id, default=None)
    if latest:
        proposed, assessment = repeats.asking_first(proposed, assessment, latest)
    return proposed, ToolAssessed(
        call_id=call.id, tool=call.tool, assessment=assessment, asks_as_repeat=as_repeat
    )


def _earlier_run(writer: Writer, call: Call) -> repeats.EarlierRun | None:
    """The run that this call would repeat, other than by the workflow's own routes or retries."""
    last = writer.state.last_started
    if not (last and writer.state.repeats_last_call):
        return None
    return earlier_runs.in_session(writer.session_id, last.call_id) if last.tool == call.tool else None


async def _commit_intent(
    writer: Writer, assessed: ToolAssessed, started: ToolStarted, call: ProposedCall, seen: int
) -> bool:
    """`seen` is the last event that the look for an earlier run among forks can be sure to have covered."""
    if started.grant_id is None and not (writer.state.lineage_id and earlier_runs.matters_among_forks(call)):
        writer.record(assessed, started)
        await writer.commit()
        return True
    # Grants and forks live in other streams, so this session's fence notices no revocation and no rival.
    with writer.committing():
        holds = started.grant_id is None or grants.holds(started.grant_id)
        if holds := holds and not earlier_runs.among_forks(writer.state, call, after=seen):
            writer.record(assessed, started)
    return holds


def _ask_ahead(writer: Writer, call: Call, context: ToolContext) -> None:
    """Show people all of a reply's requests at once. Any other verdict waits for the call's turn."""
    try:
        proposed, assessment = _assess(call, context)
    except ToolError:
        return
    proposed, assessed = _minding_repeats(writer, call, proposed, assessment)
    if isinstance(asking := judge(call, proposed, assessed.assessment, datetime.now(UTC)), AskPeople):
        writer.record(assessed)
        ask(writer, asking)


def _assess(call: Call, context: ToolContext) -> tuple[ProposedCall, Assessment]:
    proposed = _inspect(call.tool, call.arguments, context)
    return proposed, gate.assess(proposed, workflow_id=context.workflow_id, session_id=context.session_id)


def _inspect(tool: str, arguments: JsonObject, context: ToolContext) -> ProposedCall:
    # Before, so that a refusal tells nothing of a credential, and after, when the arguments are as meant.
    teams.require_reach(tool, arguments, context)
    proposed = executor.inspect(tool, arguments, context)
    teams.require_reach(tool, proposed.arguments, context)
    return proposed


def _context(
    session_id: UUID, state: SessionState, workflow: Workflow, is_cancelled: Callable[[], bool]
) -> ToolContext:
    stage = workflow.stages[state.stage or workflow.start]
    return ToolContext(
        session_id=session_id,
        workflow_id=workflow.id,
        workspace=state.origin.workspace,
        allowed_hosts=state.hosts,
        task=state.run.started.prompt if state.run else "",
        diagnose_edits=isinstance(stage, AgentStage) and stage.diagnostics,
        wants_whole=isinstance(stage, ToolStage),
        is_cancelled=is_cancelled,
        starter=state.origin.starter,
        stage=state.stage or workflow.start,
        branch=state.branch,
    )
