"""Who may see a stream. Every selector asks here, so this is the one place that decides it.

An audience is the sorted names of what a reader must hold, joined by commas: teams or, for a session that is
one person's own, that person. The empty audience is everyone.
"""

from collections.abc import Collection, Iterable, Sequence
from uuid import UUID

from django.db.models import Q, QuerySet

from events_app.common.actors import Actor, Principal, Role
from events_app.common.errors import Forbidden
from events_app.envelope import SYSTEM_STREAM, Event
from events_app.models import JointAudience, PrivateStream
from events_app.payloads.sessions import SessionStarted
from events_app.payloads.teams import SessionsRestricted
from events_app.projections import Untouched, projection
from events_app.store import sql

EVERYONE = ""
# No group's name can start with either mark.
APPROVERS = "!approvers"
AUDITORS = "!auditors"
_PERSON = "="

_PERSONAL_KINDS = {"governed"}


def of_teams(teams: Iterable[str | None]) -> str:
    return ",".join(sorted(set(filter(None, teams))))


def teams_in(audience: str) -> tuple[str, ...]:
    return tuple(name for name in _names(audience) if not name.startswith(("!", _PERSON)))


def of_stream(stream_id: UUID) -> str:
    return of_streams([stream_id])[stream_id]


def of_streams(stream_ids: Collection[UUID]) -> dict[UUID, str]:
    found = {key: AUDITORS if key == SYSTEM_STREAM else EVERYONE for key in stream_ids}
    for batch in sql.batches(list(found)):
        statement = f"SELECT id, audience FROM private_streams WHERE id IN ({','.join(['%s'] * len(batch))})"
        found |= {sql.as_uuid(key): audience for key, audience in sql.prepared(statement, batch)}
    return found


def of_request(stream_id: UUID) -> str:
    """A request has its session's audience, but one from a person's own session is for approvers."""
    audience = of_stream(stream_id)
    return (of_teams(teams_in(audience)) or APPROVERS) if _PERSON in audience else audience


def sees_everything(principal: Principal) -> bool:
    return principal.has(Role.AUDITOR)


def sees(principal: Principal, audience: str | None) -> bool:
    return not audience or sees_everything(principal) or _held_by(principal).issuperset(_names(audience))


def belongs(principal: Principal, audience: str | None) -> bool:
    """Whether someone may act on what a team keeps. An auditor sees it all, which is no leave to use it."""
    return principal.is_in(teams_in(audience or EVERYONE))


def reaches(groups: Collection[str], audience: str) -> bool:
    """Whether a place that these groups read, such as a chat channel, may be told of a stream."""
    return {*groups, APPROVERS}.issuperset(_names(audience))


def require_member(principal: Principal, audience: str | None, subject: str) -> None:
    if not belongs(principal, audience):
        missing = " and ".join(sorted(set(teams_in(audience or EVERYONE)) - principal.groups))
        raise Forbidden(f"{subject} is kept to the team {missing}, which {principal.actor.name} is not in.")


def visible(principal: Principal) -> Q:
    """The same rule as `sees`, for a table with an `audience` column."""
    if sees_everything(principal):
        return Q()
    held = _held_by(principal)
    # Someone may be in hundreds of groups, so only the combinations that are in use are tried.
    joint = JointAudience.objects.values_list("audience", flat=True) if principal.groups else ()
    return Q(audience__in=[EVERYONE, *sorted(held), *(key for key in joint if held.issuperset(_names(key)))])


def hidden_streams(principal: Principal) -> QuerySet[PrivateStream]:
    rows = PrivateStream.objects.all()
    return rows.none() if sees_everything(principal) else rows.exclude(visible(principal))


@projection(
    PrivateStream,
    JointAudience,
    on=[SessionStarted, SessionsRestricted],
    forgets=Untouched("An erased stream stays as private as it was."),
)
def project_audiences(events: Sequence[Event]) -> None:
    for event in events:
        match event.payload:
            case SessionStarted() as started:
                _keep(event.session_id, at_start(started))
            case SessionsRestricted(session_ids=ids, team=team, replaces=former):
                for stream_id, before in of_streams(ids).items():
                    _keep(stream_id, of_teams({*_names(before)} - {former} | {team}))


def at_start(started: SessionStarted) -> str:
    names = [*started.teams, *[_person(started.starter)] * (started.kind in _PERSONAL_KINDS)]
    # A child is at least as private as its parent, and a session as those whose history it carries.
    sources = [*(parent.session_id for parent in started.ancestry[-1:]), *started.history_from]
    return of_teams([*names, *(name for source in of_streams(sources).values() for name in _names(source))])


def _keep(stream_id: UUID, audience: str) -> None:
    if audience:
        replace = "ON CONFLICT (id) DO UPDATE SET audience = excluded.audience"
        sql.insert("private_streams", ("id", "audience"), [(stream_id, audience)], otherwise=replace)
    if "," in audience:
        sql.insert("joint_audiences", ("audience",), [(audience,)], otherwise="ON CONFLICT DO NOTHING")


def _held_by(principal: Principal) -> frozenset[str]:
    return principal.groups | {_person(principal.actor), *[APPROVERS] * principal.has(Role.APPROVER)}


def _person(actor: Actor) -> str:
    return _PERSON + actor.id


def _names(audience: str) -> list[str]:
    return audience.split(",") if audience else []
