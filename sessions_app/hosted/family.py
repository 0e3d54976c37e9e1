"""Changes that span a session and its parent or children. Each is one transaction, so none is half done."""

from datetime import UTC, datetime
from uuid import UUID, uuid4

from approvals_app.services import withdraw_open
from events_app import audiences, store
from events_app.common.actors import SYSTEM, Actor
from events_app.payloads.approvals import ApprovalResolved
from events_app.payloads.sessions import (
    Ancestor,
    ChildFinished,
    ChildStarted,
    SessionCancelled,
    SessionCompleted,
    SessionFailed,
    SessionStarted,
)
from sessions_app.hosted import spending
from sessions_app.hosted.rules.budgets import Spent, exhausted, open_budget
from sessions_app.hosted.rules.steps import End, StartChildren, fail
from sessions_app.hosted.state_cache import root_of
from sessions_app.hosted.writer import Writer
from sessions_app.models import ACTIVE, Session
from workflows_app import versions
from workflows_app.hosted.definition import Workflow, WorkflowStage
from workflows_app.hosted.inputs import InvalidInputs, complete_inputs


def start_children(writer: Writer, workflow: Workflow, step: StartChildren) -> End | None:
    state = writer.state
    parent, run = state.origin, state.current
    stage = workflow.stages[run.started.stage]
    assert isinstance(stage, WorkflowStage)
    child_hash = parent.child_versions[stage.workflow]
    child = versions.load(child_hash)
    # A child works where its parent does, which the starter may have chosen in place of what both name.
    if child.workspace not in (None, parent.workspace.name, workflow.workspace):
        return fail(
            "child_invalid",
            f"Stage {run.started.stage}: {child.id} needs the workspace {child.workspace!r}, and a child "
            "shares its parent's. Start the parent in that workspace.",
        )
    # Before the first child starts, so that a bad item does not leave the others half run.
    checked = step.indexes if run.children else range(len(run.started.children))
    try:
        inputs = {index: complete_inputs(child, run.started.children[index]) for index in checked}
    except InvalidInputs as error:
        return fail("child_invalid", f"Stage {run.started.stage}: {error}")
    ids = {index: uuid4() for index in step.indexes}
    writer.record(*(ChildStarted(child_id=child_id, index=index) for index, child_id in ids.items()))
    with writer.committing() as cause:
        for index, child_id in ids.items():
            started = SessionStarted(
                workflow_id=child.id,
                workflow_hash=child_hash,
                child_versions=parent.child_versions,
                inputs=inputs[index],
                workspace=parent.workspace,
                hosts=child.hosts,
                starter=parent.starter,
                teams=audiences.teams_in(audiences.of_stream(writer.session_id)),
                lineage_id=state.lineage_id,
                earlier_starters=parent.earlier_starters,
                checks_exit_codes=parent.checks_exit_codes,
                ancestry=(*parent.ancestry, Ancestor(session_id=writer.session_id, workflow_id=workflow.id)),
                budgets=state.budgets + open_budget(child_id, child.budget, datetime.now(UTC), Spent()),
            )
            root_id = root_of(writer.session_id, state)
            store.append(child_id, [started], actor=SYSTEM, after=0, caused_by=cause, correlation_id=root_id)
    return None


def end(writer: Writer, step: End) -> None:
    """Record the ending. It is committed here only if relatives must learn of it in the same transaction."""
    before = writer.state
    withdrawals = [
        ApprovalResolved(approval_id=request.approval_id, status="withdrawn")
        for request in before.pending_requests
    ]
    ending = SessionFailed(failure=step.failure, stage=step.stage) if step.failure else SessionCompleted()
    writer.record(*step.first, *withdrawals, ending)
    ancestry = before.origin.ancestry
    running = before.run.live_children if before.run else []
    if not (ancestry or running):
        return
    with writer.committing() as cause:
        for child in running:
            cancel(child.child_id, SYSTEM)
        if ancestry:
            finished = ChildFinished(
                child_id=writer.session_id,
                status="failed" if step.failure else "completed",
                outputs={} if step.failure else writer.state.outputs,
                failure=step.failure,
                spent_shared_budget=_spent_shared_budget(writer, step),
            )
            tell_parent(ancestry[-1].session_id, finished, caused_by=cause)


def _spent_shared_budget(writer: Writer, step: End) -> bool:
    if step.failure is None or step.failure.reason != "budget_exhausted":
        return False
    root_id, now = root_of(writer.session_id, writer.state), datetime.now(UTC)
    return any(
        (budget.deadline is not None and now >= budget.deadline)
        or exhausted(budget, spending.spent_by(budget.owner, root_id=root_id), is_new_turn=True)
        for budget in writer.state.budgets
        if budget.owner != writer.session_id
    )


def cancel(session_id: UUID, actor: Actor) -> None:
    """Cancel a live session and its live descendants, inside the caller's `store.writing`."""
    root_id = Session.objects.values_list("root_id", flat=True).get(id=session_id)
    relatives = Session.objects.filter(root_id=root_id).order_by("started_event_id")
    doomed = {session_id}
    # A parent starts before its children, so one pass in that order finds every descendant.
    for relative, parent_id, status in relatives.values_list("id", "parent_id", "status"):
        if relative in doomed or parent_id in doomed:
            doomed.add(relative)
            if status in ACTIVE:
                withdraw_open(relative, actor=actor)
                store.append(relative, [SessionCancelled()], actor=actor, after=None)


def tell_parent(parent_id: UUID, finished: ChildFinished, *, caused_by: int | None = None) -> None:
    store.append(parent_id, [finished], actor=SYSTEM, after=None, caused_by=caused_by)
