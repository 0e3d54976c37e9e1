"""What people can do to a session."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import NamedTuple
from uuid import UUID, uuid4

from events_app import audiences, canonical, store
from events_app.common.actors import Principal, Role
from events_app.common.config import sections
from events_app.common.errors import BadInput, Conflict, CorrexError
from events_app.encoding import encode_all
from events_app.envelope import SYSTEM_STREAM
from events_app.payloads import Payload
from events_app.payloads.chat import MessageReceived
from events_app.payloads.sessions import Budget, ChildFinished, SessionResumed, SessionStarted
from events_app.payloads.workspaces import Workspace
from events_app.replay import Replay
from sessions_app import selectors, teams, workspaces
from sessions_app.bodies import MessageRequest, StartRequest
from sessions_app.hosted import family, spending, state_cache
from sessions_app.hosted.rules import budgets, chat, resuming
from sessions_app.hosted.rules.state import SessionState
from sessions_app.models import ACTIVE, Session, Status
from sessions_app.tracing.spans import parent_in
from workflows_app import registry, versions
from workflows_app import selectors as workflows
from workflows_app.hosted.definition import WorkflowStage
from workflows_app.hosted.inputs import complete_inputs
from workflows_app.hosted.loader import Version

# Each takes a fold, and a page asks on every visit.
_MOST_FORESEEN = 10


class SessionIdTaken(Conflict):
    code = "session_id_taken"


class WrongStatus(Conflict):
    code = "wrong_status"


class CannotResume(Conflict):
    code = "cannot_resume"


class Started(NamedTuple):
    session_id: UUID
    created: bool


class PlannedStart(NamedTuple):
    session_id: UUID
    started: SessionStarted
    # The session's own workflow, and then each that it can start.
    versions: tuple[Version, ...]
    may_be_a_retry: bool


def start_session(
    principal: Principal,
    request: StartRequest,
    *,
    traceparent: str = "",
    also: Callable[[], None] | None = None,
    prepare: Callable[[str | None, UUID], Workspace] = workspaces.prepare,
) -> Started:
    """`also` runs in the transaction that stores the session. It may append, or raise to prevent that."""
    principal.require(Role.OPERATOR)
    session_id = request.session_id or uuid4()
    digest = canonical.digest([request.workflow_id, request.inputs, request.workspace])
    # Before anything that can fail, so that a retry still succeeds after the workflow's file is gone.
    if request.session_id and was_started(principal, session_id, digest):
        return Started(session_id, created=False)
    planned = plan_start(principal, request, session_id, digest, traceparent, prepare)
    return commit_start(principal, planned, also=also)


def plan_start(
    principal: Principal,
    request: StartRequest,
    session_id: UUID,
    digest: str,
    traceparent: str,
    prepare: Callable[[str | None, UUID], Workspace],
) -> PlannedStart:
    """Check a start against the files as they are now, and have `prepare` make its workspace."""
    sections.require_valid()
    version = workflows.hosted(principal, request.workflow_id)
    descendants = _reachable_from(version)
    reachable = [each.workflow for each in (version, *descendants.values())]
    kept_to = teams.for_session(principal, reachable, request.workspace)
    inputs = complete_inputs(version.workflow, request.inputs)
    started = SessionStarted(
        workflow_id=version.workflow.id,
        workflow_hash=version.hash,
        child_versions={workflow_id: child.hash for workflow_id, child in descendants.items()},
        inputs=inputs,
        workspace=prepare(request.workspace or version.workflow.workspace, session_id),
        hosts=version.workflow.hosts,
        starter=principal.actor,
        teams=kept_to,
        budgets=budgets.open_budget(session_id, version.workflow.budget, datetime.now(UTC), budgets.Spent()),
        request_digest=digest,
        checks_exit_codes=True,
        traceparent=traceparent[:55] if parent_in(traceparent) else "",
    )
    return PlannedStart(session_id, started, (version, *descendants.values()), bool(request.session_id))


def commit_start(
    principal: Principal, planned: PlannedStart, *following: Payload, also: Callable[[], None] | None
) -> Started:
    session_id, started = planned.session_id, planned.started
    append = store.Append(session_id, encode_all([started, *following]), principal.actor, after=0)
    if not (also or planned.may_be_a_retry) and all(map(versions.is_pinned, planned.versions)):
        # With nothing to do under the lock, starts that come together share their statements.
        store.together(append)
        return Started(session_id, created=True)

    def record() -> Started:
        if planned.may_be_a_retry and was_started(principal, session_id, started.request_digest):
            return Started(session_id, created=False)
        if also:
            also()
        for pinned in planned.versions:
            versions.pin(pinned)
        store.append(session_id, append.payloads, actor=principal.actor, after=0)
        return Started(session_id, created=True)

    return store.together(record)


def cancel_session(principal: Principal, session_id: UUID) -> None:
    """Needs no fold, so it also stops a session that this release cannot advance."""
    principal.require(Role.OPERATOR)
    with store.writing():
        session = selectors.find_to_change(principal, session_id)
        if session.status == Status.CANCELLED:
            return
        if session.status not in ACTIVE:
            raise WrongStatus(f"Session {session_id} has already {session.status}.")
        family.cancel(session_id, principal.actor)
        if session.parent_id and session.kind == "hosted":
            family.tell_parent(session.parent_id, ChildFinished(child_id=session_id, status="cancelled"))


def resume_session(principal: Principal, session_id: UUID) -> None:
    principal.require(Role.OPERATOR)
    session = _find_hosted(principal, session_id)
    if session.erased_at:
        raise store.Erased(session_id)
    if session.parent_id and session.status == Status.FAILED:
        raise WrongStatus(f"Session {session_id} is a child. Resume {session.root_id}, which resumes it too.")
    if session.status != Status.FAILED:
        raise WrongStatus(f"Session {session_id} is {session.status}. Only a failed session can be resumed.")
    # Folding long sessions must not hold the log's lock. Of two resumes, the fence refuses the second.
    resumptions = list(_resumptions(session_id, inherited=()))
    with store.writing():
        for replay, resumed in resumptions:
            store.append(replay.session_id, [resumed], actor=principal.actor, after=replay.sequence)


def can_resume(session: Session) -> bool:
    """Whether a resume would be taken, as far as the session and its first few descendants tell."""
    if session.status != Status.FAILED or session.parent_id or session.erased_at or session.kind != "hosted":
        return False
    try:
        return bool(list(islice(_resumptions(session.id, inherited=()), _MOST_FORESEEN)))
    except CorrexError:
        return False


def send_message(principal: Principal, session_id: UUID, request: MessageRequest) -> MessageReceived:
    principal.require(Role.OPERATOR)
    with store.writing():
        session = _find_hosted(principal, session_id)
        if session.status not in ACTIVE:
            raise WrongStatus(f"Session {session_id} is {session.status}, so it takes no messages.")
        workflow, stage = versions.load(session.workflow_hash), session.stage
        message = chat.received(request.text, principal.actor.name, request.route, workflow, stage)
        store.append(session_id, [message], actor=principal.actor, after=None)
    return message


def _resumptions(
    session_id: UUID, *, inherited: tuple[Budget, ...]
) -> Iterator[tuple[Replay[SessionState], SessionResumed]]:
    replay = state_cache.load(session_id)
    state = replay.state
    if state.status not in (Status.FAILED, Status.CANCELLED):
        raise WrongStatus(f"Session {session_id} is {state.status}. Only a failed session can be resumed.")
    workflow, now = versions.load(state.origin.workflow_hash), datetime.now(UTC)
    spent = spending.spent_by(session_id, root_id=state_cache.root_of(session_id, state))
    granted = inherited + budgets.open_budget(session_id, workflow.budget, now, spent)
    resumed = SessionResumed(budgets=granted, keeps_children=True)
    if state.failure and resuming.is_hopeless(state, resumed, workflow, now):
        raise CannotResume(
            f"Session {session_id} keeps its results and its version of the workflow, so it could only fail "
            f"the same way. Mend the workflow and fork it, or start anew. {state.failure.message}"
        )
    yield replay, resumed
    for child in state.run.children.values() if state.run else ():
        # A child that ended along with its parent was never reported as finished.
        if not (child.finished and child.finished.status == "completed"):
            yield from _resumptions(child.child_id, inherited=granted)


def was_started(principal: Principal, session_id: UUID, digest: str) -> bool:
    """Whether the request with this digest has already started a session under the caller's own id."""
    if session_id == SYSTEM_STREAM:
        raise BadInput("session_id: the nil UUID names the system stream.")
    for event in store.load(session_id, until=1):
        # The answer to a retry would let someone who cannot see the session test a guess at its inputs.
        is_known = event.actor == principal.actor or audiences.sees(
            principal, audiences.of_stream(session_id)
        )
        if is_known and isinstance(event.payload, SessionStarted) and event.payload.request_digest == digest:
            return True
        raise SessionIdTaken(f"The id {session_id} was already used for a different request.")
    return False


def _reachable_from(root: Version) -> dict[str, Version]:
    found: dict[str, Version] = {}
    unvisited = [root]
    while unvisited:
        for stage in unvisited.pop().workflow.stages.values():
            if isinstance(stage, WorkflowStage) and stage.workflow not in found:
                found[stage.workflow] = registry.get(stage.workflow)
                unvisited.append(found[stage.workflow])
    return found


def _find_hosted(principal: Principal, session_id: UUID) -> Session:
    session = selectors.find_to_change(principal, session_id)
    if session.kind != "hosted":
        raise WrongStatus(f"Session {session_id} is {session.kind}: its own agent drives it.")
    return session
