"""Starting, resuming and dispatching sessions. All of it runs under the log's lock, as it spans streams."""

import base64
import hmac
from dataclasses import dataclass
from itertools import count
from uuid import UUID, uuid4

from events_app import audiences, keys, store
from events_app.common.actors import Actor, Principal
from events_app.common.errors import BadInput, CorrexError
from events_app.common.masking import clean
from events_app.common.values import JsonObject
from events_app.payloads import Payload
from events_app.payloads.guided import (
    ChildAttached,
    GuidedOpened,
    GuidedResumed,
    Planning,
    PlanningBound,
    RepoBound,
)
from events_app.payloads.sessions import Ancestor, SessionStarted
from events_app.payloads.workspaces import Workspace
from sessions_app import restricting
from sessions_app.guided import planning, state_cache
from sessions_app.guided.arguments import DispatchChild, StartSession
from sessions_app.guided.calls import GuidedCall, Refused, Reply, as_text, given
from sessions_app.guided.models import GuidedSession
from sessions_app.guided.state import State
from workflows_app import selectors as workflows
from workflows_app.guided import versions
from workflows_app.guided.definition import TERMINAL, Definition
from workflows_app.guided.file_set import META

MAX_CHILDREN = 1000
MAX_DEPTH = 16
USUAL_DEPTH = 5


@dataclass(frozen=True)
class _Newcomer:
    session_id: UUID
    index: str


def require_usable(state: State) -> None:
    if state.is_cancelled:
        raise Refused(f"Session {state.index} was cancelled. Start a new one, with a new planning folder.")
    if state.unknown_type:
        raise Refused(f"Session {state.index} has an event from a newer Correx, {state.unknown_type}.")


def startable(principal: Principal, workflow_id: str) -> Definition:
    definition = workflows.guided(principal, workflow_id)
    audiences.require_member(principal, definition.manifest.team, f"The workflow {workflow_id}")
    return definition


def start(actor: Actor, asked: StartSession, definition: Definition) -> State:
    new = _newcomer()
    slug = _stored(asked.planning_folder or f"transition-{uuid4()}")
    # A meta session learns what its work is called only when it dispatches it.
    folder = None if definition.id == META else planning.new(slug, asked.repo, new.session_id)
    opened = _opened(new, definition, asked, given(user_request=asked.user_request), asked.repo, folder)
    chosen = {"slug": slug, "slug_was_chosen": asked.planning_folder is not None}
    return _open(actor, new, definition, opened.model_copy(update=chosen), parent=None)


def resume(
    principal: Principal, state: State, asked: StartSession | DispatchChild, request: JsonObject
) -> State:
    require_usable(state)
    events = _repo_events(state, asked.repo)
    newer = _newer_version(principal, state)
    defaults = newer.defaults if newer else {}
    resumed = GuidedResumed(
        agent_id=asked.agent_id,
        context_mode=asked.context_mode,
        workflow_hash=versions.pin(newer) if newer else state.workflow_hash,
        workflow_version=newer.manifest.version if newer else state.workflow_version,
        variables={name: value for name, value in defaults.items() if name not in state.variables} | request,
    )
    return _append(principal.actor, state, *events, resumed)


def describe(state: State) -> str:
    manifest = versions.load(state.workflow_hash).manifest
    body = given(
        workflow=given(
            id=manifest.id, version=manifest.version, title=manifest.title, description=manifest.description
        ),
        session_index=state.index,
        planning_slug=state.slug,
        planning_folder_path=state.planning.folder if state.planning else None,
        repo=state.repo,
        repo_unbound=True if state.planning is None and state.repo is None else None,
        context_mode=state.context_mode,
        session_id=str(state.session_id),
    )
    return as_text(body)


def dispatch_child(call: GuidedCall, asked: DispatchChild) -> Reply:
    actor, parent = call.principal.actor, call.state
    if len(parent.ancestry) >= MAX_DEPTH:
        raise Refused(f"Sessions may be nested at most {MAX_DEPTH} deep.")
    parent = _append(actor, parent, *_repo_events(parent, asked.repo))
    is_promotion, keeper = parent.planning is None, None
    if is_promotion:
        parent, keeper = _promoted(call, parent, asked)
    request = given(user_request=parent.variables.get("user_request"))
    if keeper and (earlier := _earlier_run(keeper, asked.workflow_id)):
        # Its own request says what the work is; the new one only says to go on with it.
        request = {} if "user_request" in earlier.variables else request
        child = resume(call.principal, earlier, asked.model_copy(update={"repo": parent.repo}), request)
    else:
        definition, new = startable(call.principal, asked.workflow_id), _newcomer()
        opened = _opened(new, definition, asked, request, parent.repo, parent.planning)
        child = _open(actor, new, definition, opened, parent=parent)
        if not parent.ancestry and parent.planning and parent.planning.keeper != parent.session_id:
            # A later resume looks for its run among the keeper's children.
            _attach(actor, state_cache.by_id(parent.planning.keeper), child)
    _attach(actor, parent, child)
    manifest = versions.load(child.workflow_hash).manifest
    body = given(
        session_index=child.index,
        workflow=given(id=manifest.id, version=manifest.version, initialActivity=manifest.initial_activity),
        current_activity=child.activity or None,
        planning_slug=parent.slug if is_promotion else None,
        planning_folder_path=parent.planning.folder if parent.planning else None,
        session_id=str(child.session_id),
    )
    depth = len(child.ancestry)
    warnings = [f"This child is nested {depth} deep, which is unusual."] if depth > USUAL_DEPTH else []
    return Reply(as_text(body), warnings=warnings, meta={"session_index": child.index})


def _promoted(call: GuidedCall, parent: State, asked: DispatchChild) -> tuple[State, State | None]:
    """The parent with a planning folder, and the session that had that folder before, if one did."""
    actor = call.principal.actor
    slug = asked.planning_slug or (parent.slug if parent.slug_was_chosen else None)
    slug = _stored(slug or _unused_slug(f"{call.now:%Y-%m-%d}-{asked.workflow_id[:40]}"))
    keeper = state_cache.by_slug(call.principal, slug)
    if keeper is None or keeper.session_id == parent.session_id:
        return _append(
            actor, parent, PlanningBound(planning=planning.new(slug, parent.repo, parent.session_id))
        ), None
    if keeper.repo and parent.repo and keeper.repo != parent.repo:
        raise Refused(f"The planning slug {slug!r} is in use for {keeper.repo}. Choose another.")
    for team in audiences.teams_in(audiences.of_stream(keeper.session_id)):
        restricting.restrict_families([parent.session_id], team, actor)
    bound = PlanningBound(planning=keeper.planning or planning.new(slug, parent.repo, keeper.session_id))
    if keeper.planning is None:
        keeper = _append(actor, keeper, bound)
    return _append(actor, parent, *_repo_events(parent, keeper.repo), bound), keeper


def _earlier_run(keeper: State, workflow_id: str) -> State | None:
    ids = [
        child.link.child_id for child in reversed(keeper.children) if child.link.workflow_id == workflow_id
    ]
    ids += [keeper.session_id] * (keeper.workflow_id == workflow_id != META)
    return next((run for run in map(state_cache.by_id, ids) if not run.is_cancelled), None)


def _unused_slug(stem: str) -> str:
    """Two runs that were given no name are not the same run."""
    taken = set(GuidedSession.objects.filter(slug__startswith=stem).values_list("slug", flat=True))
    return next(slug for n in count(1) if (slug := stem if n == 1 else f"{stem}-{n}") not in taken)


def _stored(slug: str) -> str:
    if clean(slug) != slug:
        raise BadInput("The planning slug contains the value of a configured secret.")
    return slug


def _newer_version(principal: Principal, state: State) -> Definition | None:
    """The installed workflow, if its author gave it another version and the session can stand in it."""
    try:
        installed = startable(principal, state.workflow_id)
    except CorrexError:
        return None
    fits = state.gate is None and state.activity in ("", TERMINAL, *installed.activities)
    return installed if fits and installed.manifest.version != state.workflow_version else None


def _repo_events(state: State, repo: str | None) -> list[Payload]:
    if repo is None or repo == state.repo:
        return []
    if state.repo:
        raise Refused(f"Session {state.index} is already bound to the repo {state.repo}, not {repo}.")
    return [RepoBound(repo=repo)]


def _newcomer() -> _Newcomer:
    while True:
        session_id = uuid4()
        signed = hmac.digest(keys.derive("session-index"), session_id.bytes, "sha256")
        index = base64.b32encode(signed).decode()[:6]
        if not GuidedSession.objects.filter(index=index).exists():
            return _Newcomer(session_id, index)


def _opened(
    new: _Newcomer,
    definition: Definition,
    asked: StartSession | DispatchChild,
    request: JsonObject,
    repo: str | None,
    folder: Planning | None,
) -> GuidedOpened:
    return GuidedOpened(
        index=new.index,
        workflow_title=definition.manifest.title,
        workflow_version=definition.manifest.version,
        agent_id=asked.agent_id,
        variables=definition.defaults | request,
        context_mode=asked.context_mode,
        repo=repo,
        planning=folder,
    )


def _open(
    actor: Actor, new: _Newcomer, definition: Definition, opened: GuidedOpened, *, parent: State | None
) -> State:
    above = (
        (*parent.ancestry, Ancestor(session_id=parent.session_id, workflow_id=parent.workflow_id))
        if parent
        else ()
    )
    started = SessionStarted(
        kind="guided",
        workflow_id=definition.id,
        workflow_hash=versions.pin(definition),
        workspace=Workspace(path=opened.planning.folder if opened.planning else ""),
        starter=parent.starter if parent else actor,
        teams=audiences.teams_in(definition.manifest.team or ""),
        ancestry=above,
    )
    root = above[0].session_id if above else None
    store.append(new.session_id, [started, opened], actor=actor, after=0, correlation_id=root)
    return state_cache.from_start(new.session_id).state


def _attach(actor: Actor, parent: State, child: State) -> None:
    if len(parent.children) >= MAX_CHILDREN:
        raise Refused(f"A session may have at most {MAX_CHILDREN:,} children.")
    # A parent shows its children's state, and all of a family share one planning folder.
    root_id = parent.ancestry[0].session_id if parent.ancestry else parent.session_id
    for team in audiences.teams_in(audiences.of_stream(child.session_id)):
        restricting.restrict_families([root_id], team, actor)
    _append(
        actor,
        parent,
        ChildAttached(child_id=child.session_id, index=child.index, workflow_id=child.workflow_id),
    )


def _append(actor: Actor, state: State, *events: Payload) -> State:
    if not events:
        return state
    store.append(state.session_id, events, actor=actor, after=state.sequence)
    return state_cache.caught_up(state)
