"""Keeping sessions to a team that they did not start with."""

from collections.abc import Collection, Iterator
from uuid import UUID

from django.conf import settings
from django.db.models import Max

from events_app import audiences, store
from events_app.common.actors import SYSTEM, Actor
from events_app.envelope import SYSTEM_STREAM
from events_app.payloads.teams import SessionsRestricted
from sessions_app.models import Session
from workflows_app import registry
from workflows_app.models import WorkflowVersion

FAMILIES_AT_ONCE = 200

# For each workflow of an installation, its team and the last session that was looked at for it.
_checked: dict[tuple[str, str], tuple[str, int]] = {}


def restrict_families(root_ids: Collection[UUID], team: str, actor: Actor, **details: str | None) -> None:
    """Call it under the log's lock. A family goes together, since parents hold what their children did."""
    family = Session.objects.filter(root_id__in=root_ids).order_by("started_event_id")
    if lacking := [row.id for row in family.only("audience") if team not in row.teams]:
        restricted = SessionsRestricted(session_ids=tuple(lacking), team=team, **details)
        store.append(SYSTEM_STREAM, [restricted], actor=actor, after=None)


def follow_workflows() -> None:
    """Keep the sessions from before a workflow named a team to the team that it names now."""
    for workflow_id, team in registry.teams().items():
        key = str(settings.CORREX_DATA_DIR), workflow_id
        known_team, since = _checked.get(key, (None, 0))
        last = Session.objects.aggregate(last=Max("started_event_id"))["last"] or 0
        if known_team not in (None, team):
            # The team that is lifted from a family may also be that of another workflow in it.
            _checked.clear()
        _take_in(workflow_id, team, since if known_team == team else 0)
        _checked[key] = team, last


def _take_in(workflow_id: str, team: str, since: int) -> None:
    teamless = WorkflowVersion.objects.filter(workflow_id=workflow_id, audience=audiences.EVERYONE)
    earlier = Session.objects.filter(
        workflow_id=workflow_id, workflow_hash__in=teamless.values("hash"), started_event_id__gt=since
    )
    roots = {
        row.root_id: None for row in earlier.only("root_id", "audience").iterator() if team not in row.teams
    }
    if not roots:
        return
    given = dict(_given_before(workflow_id))
    by_former: dict[str | None, list[UUID]] = {}
    for root_id in roots:
        by_former.setdefault(given.get(root_id), []).append(root_id)
    for former, ids in by_former.items():
        for start in range(0, len(ids), FAMILIES_AT_ONCE):
            with store.writing():
                batch = ids[start : start + FAMILIES_AT_ONCE]
                restrict_families(batch, team, SYSTEM, workflow_id=workflow_id, replaces=former)


def _given_before(workflow_id: str) -> Iterator[tuple[UUID, str | None]]:
    """Each session that an earlier team of this workflow took in, with that team, oldest first."""
    for event in store.read_everything(types=[SessionsRestricted.type_name]):
        if isinstance(done := event.payload, SessionsRestricted) and done.workflow_id == workflow_id:
            yield from ((session_id, done.team) for session_id in done.session_ids)
