"""Which grant, if any, covers a call. The table only finds candidates: the sealed events decide."""

from datetime import UTC, datetime
from uuid import UUID

from django.db.models import Q

from approvals_app.history import callers
from approvals_app.models import Grant
from approvals_app.requests import quorums
from approvals_app.requests.rules import call_key, loss
from events_app import audiences, store
from events_app.common.actors import Actor
from events_app.common.errors import NotFound
from events_app.common.web.principals import current_principal
from events_app.envelope import Event
from events_app.payloads.calls import ProposedCall, Verdict
from events_app.payloads.grants import GrantCreated, GrantRevoked


def covering(call: ProposedCall, verdict: Verdict, *, workflow_id: str, session_id: UUID) -> UUID | None:
    key = call_key(call)
    candidates = Grant.objects.filter(
        Q(scope="session", session_id=session_id) | Q(scope="workflow", workflow_id=workflow_id),
        Grant.is_active(),
        call_key=key,
    )
    for event_id in candidates.order_by("created_event_id").values_list("created_event_id", flat=True):
        if not (found := _in_force(event_id)):
            continue
        event, grant = found
        in_scope = _reaches(grant, workflow_id, session_id)
        groups = _groups_kept(event.actor, grant)
        is_by_a_member = all(set(groups) & set(quorum.groups) for quorum in quorums.named(verdict.quorums))
        # A grant of one's own would be approving one's own session.
        if (
            in_scope
            and grant.call_key == key
            and is_by_a_member
            and (groups or _is_in_team(event.actor, session_id))
            and (verdict.self_approval or not _started(event.actor, session_id))
        ):
            return grant.grant_id
    return None


def place_of(session_id: UUID) -> str | None:
    """What a workflow grant is bound to: a named workspace, or an outside agent's project."""
    start = callers.start_of(session_id)
    return start.workspace.path if start.kind == "governed" else start.workspace.name


def holds(grant_id: UUID) -> bool:
    event_id = Grant.objects.filter(id=grant_id).values_list("created_event_id", flat=True).first()
    found = _in_force(event_id) if event_id else None
    return found is not None and found[1].grant_id == grant_id


def why_ended(giver: Actor, grant: GrantCreated) -> str:
    """A grant lasts only while its giver could give it again."""
    reason, kept = loss(giver, current_principal(giver), grant.groups)
    if not (reason or grant.groups or _is_in_team(giver, grant.session_id)):
        return f"{giver.name} is not in the session's team."
    return "" if kept else reason


def _is_in_team(giver: Actor, session_id: UUID) -> bool:
    now = current_principal(giver)
    return now is not None and audiences.belongs(now, audiences.of_stream(session_id))


def _reaches(grant: GrantCreated, workflow_id: str, session_id: UUID) -> bool:
    if grant.scope == "session":
        return grant.session_id == session_id
    return grant.workflow_id == workflow_id and place_of(grant.session_id) == place_of(session_id)


def _in_force(event_id: int) -> tuple[Event, GrantCreated] | None:
    try:
        event = store.load_event(event_id)
    except (store.TamperedLog, NotFound):
        return None
    grant = event.payload
    if event.is_erased or not isinstance(grant, GrantCreated) or datetime.now(UTC) >= grant.expires_at:
        return None
    if why_ended(event.actor, grant):
        return None
    revocations = store.read_everything(after=event_id, types=[GrantRevoked.type_name])
    revoked = (later.payload for later in revocations)
    if any(isinstance(later, GrantRevoked) and later.grant_id == grant.grant_id for later in revoked):
        return None
    return event, grant


def _groups_kept(giver: Actor, grant: GrantCreated) -> tuple[str, ...]:
    return loss(giver, current_principal(giver), grant.groups)[1]


def _started(person: Actor, session_id: UUID) -> bool:
    start = callers.start_of(session_id)
    return any(map(person.is_same_person, (start.starter, *start.earlier_starters)))
