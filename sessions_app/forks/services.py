"""Starting a fork."""

from collections.abc import Iterable
from uuid import UUID, uuid4

from approvals_app.models import Approval, Kind
from events_app import audiences, canonical, store
from events_app.common.actors import Principal, Role
from events_app.common.errors import Conflict
from events_app.payloads.forks import SessionForked
from sessions_app import selectors, services
from sessions_app.bodies import ForkRequest, StartRequest
from sessions_app.erasure import unborn
from sessions_app.forks import folders, planning
from sessions_app.hosted import state_cache
from sessions_app.models import Session
from workflows_app import versions


class CannotFork(Conflict):
    code = "cannot_fork"


def fork_session(
    principal: Principal, source_id: UUID, request: ForkRequest, *, traceparent: str = ""
) -> services.Started:
    principal.require(Role.OPERATOR)
    row = selectors.find_to_change(principal, source_id)
    fork_id, digest = request.session_id or uuid4(), canonical.digest(["fork", str(source_id), request.stage])
    if request.session_id and services.was_started(principal, fork_id, digest):
        return services.Started(fork_id, created=False)
    with unborn.starting(fork_id):
        return _fork(principal, row, request, fork_id, digest, traceparent)


def _fork(
    principal: Principal, row: Session, request: ForkRequest, fork_id: UUID, digest: str, traceparent: str
) -> services.Started:
    source_id = row.id
    if row.kind != "hosted":
        raise CannotFork(f"Session {source_id} is {row.kind}, and only a hosted session can be forked.")
    if row.parent_id:
        raise CannotFork(f"Session {source_id} is a child. Fork {row.root_id}, from the stage that runs it.")
    source = state_cache.load(source_id)
    state, origin = source.state, source.state.origin
    if not state.has_ended:
        raise services.WrongStatus(f"Session {source_id} is {state.status}. It must end before it is forked.")
    if state.unknown_type:
        raise CannotFork(f"Session {source_id} holds a newer release's {state.unknown_type} event.")
    events = store.load(source_id, until=source.sequence)
    entered = planning.entered_by((event.sequence, event.payload) for event in events)
    finished = planning.before(entered, request.stage)

    again = StartRequest(
        workflow_id=origin.workflow_id,
        inputs=origin.inputs,
        workspace=origin.workspace.name,
        session_id=request.session_id,
    )
    start = services.plan_start(
        principal,
        again,
        fork_id,
        digest,
        traceparent,
        lambda name, key: folders.prepare(origin.workspace, key),
    )
    then = planning.Definitions(
        versions.load(origin.workflow_hash),
        {name: versions.load(pinned) for name, pinned in origin.child_versions.items()},
    )
    root, *descendants = (version.workflow for version in start.versions)
    now = planning.Definitions(root, {workflow.id: workflow for workflow in descendants})
    forked = SessionForked(
        source_id=source_id,
        stage=request.stage,
        visits=planning.reusable(finished, then, now, _that_asked_people(source_id)),
        works_in="copy" if folders.is_own(origin.workspace) else "same_workspace",
        branch=state.branch,
        changes=tuple(state.changed_files.by_path.values()),
        changes_complete=state.changed_files.is_complete,
    )
    inherited = {
        "history_from": (source_id, *origin.history_from),
        "lineage_id": origin.lineage_id or source_id,
        "earlier_starters": tuple(dict.fromkeys((origin.starter, *origin.earlier_starters))),
        "teams": audiences.teams_in(audiences.of_teams((*start.started.teams, *origin.teams))),
    }

    def require_unchanged() -> None:
        # This also refuses a source that has been erased meanwhile.
        if not source.caught_up().state.has_ended:
            raise services.WrongStatus(f"Session {source_id} was resumed while it was being forked.")

    start = start._replace(started=start.started.model_copy(update=inherited))
    return services.commit_start(principal, start, forked, also=require_unchanged)


def _that_asked_people(root_id: UUID) -> set[UUID]:
    """The descendants in which, or below which, an `approval` stage ran."""
    parents = dict(Session.objects.filter(root_id=root_id).values_list("id", "parent_id"))
    asking: Iterable[UUID | None] = Approval.objects.filter(root_id=root_id, kind=Kind.STAGE).values_list(
        "session_id", flat=True
    )
    found = set()
    for session_id in asking:
        while session_id and session_id not in found:
            found.add(session_id)
            session_id = parents[session_id]
    return found
