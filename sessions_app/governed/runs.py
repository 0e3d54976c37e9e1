"""Opening and ending governed sessions. A caller's name for its run outlasts any one of them."""

from typing import NamedTuple
from uuid import UUID, uuid4

from events_app import canonical, keys, store
from events_app.common.actors import Actor
from events_app.payloads.sessions import SessionCompleted, SessionStarted
from events_app.payloads.workspaces import Workspace
from events_app.store import sql
from sessions_app.governed import loading, rules
from sessions_app.governed.models import GovernedCall, GovernedSession

_LATEST = """
    SELECT id, status, erased_at IS NOT NULL FROM governed_sessions JOIN sessions USING (id)
    WHERE key = %s ORDER BY governed_sessions.started_event_id DESC LIMIT 1
"""


class Run(NamedTuple):
    starter: Actor
    agent: str
    name: str

    @property
    def key(self) -> UUID:
        """It outlasts an erasure, so it is keyed: nobody can test a guess at the name against it."""
        named = canonical.dumps(["governed run", self.starter.kind, self.starter.id, self.agent, self.name])
        return UUID(bytes=keys.seal(named.encode())[:16])


class Latest(NamedTuple):
    id: UUID
    status: str
    is_erased: bool = False


def workflow_id_of(agent: str) -> str:
    """What stands in a workflow's place in lists, rules and pauses. No workflow's id has a colon."""
    return f"agent:{agent}"


def latest(run: Run) -> Latest | None:
    found = sql.prepared(_LATEST, [run.key])
    return Latest(sql.as_uuid(found[0][0]), *found[0][1:]) if found else None


def current(run: Run, root: str) -> Latest:
    """The session that takes this run's calls, opened if need be. A cancelled one stays, to refuse them."""
    if (found := latest(run)) and found.status != "completed":
        return found
    with store.writing():
        if (found := latest(run)) and found.status != "completed":
            return found
        earlier = GovernedSession.objects.filter(key=run.key).order_by("started_event_id")
        started = SessionStarted(
            kind="governed",
            workflow_id=workflow_id_of(run.agent),
            workflow_hash="",
            inputs={"agent": run.agent, "session": run.name},
            workspace=Workspace(path=root),
            starter=run.starter,
            governed_run=run.key,
            history_from=tuple(earlier.values_list("id", flat=True)),
        )
        session_id = uuid4()
        store.append(session_id, [started], actor=run.starter, after=0)
        return Latest(session_id, "running")


def holds(run: Run, session_id: UUID) -> bool:
    return GovernedSession.objects.filter(id=session_id, key=run.key).exists()


def end(session_id: UUID, actor: Actor) -> None:
    """End a live session, inside the caller's `store.writing`. What it left open is closed first."""
    still_open = GovernedCall.objects.filter(session_id=session_id, phase__isnull=False).order_by("sequence")
    calls = filter(None, map(loading.find, still_open.values_list("id", flat=True)))
    closing = [payload for call in calls for payload in rules.giving_up(call.state, rules.ENDED)]
    store.append(session_id, [*closing, SessionCompleted()], actor=actor, after=None)
