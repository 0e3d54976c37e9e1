"""Which streams an erasure takes, and whether they may be erased."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from uuid import UUID

from approvals_app.models import Approval, Kind, Status
from events_app import store
from events_app.common.errors import Conflict, NotFound
from events_app.models import StoredEvent
from events_app.payloads.guided import GuidedOpened, Planning, PlanningBound
from sessions_app.models import ACTIVE, Session


class CannotErase(Conflict):
    code = "cannot_erase"


@dataclass(frozen=True)
class Target:
    """A root session with its descendants, or an outside request."""

    id: UUID
    label: str
    streams: tuple[UUID, ...]
    is_erased: bool
    is_session: bool = True
    planning: tuple[Planning, ...] = ()


def select(ids: Iterable[UUID]) -> list[Target]:
    targets = {target.id: target for target in map(find, ids)}
    for target in targets.values():
        if unnamed := companions(target) - targets.keys():
            raise CannotErase(
                f"Session {target.id} shares its planning folder, and so its content, with "
                f"{', '.join(sorted(map(str, unnamed)))}. Erase them together."
            )
    return list(targets.values())


def find(key: UUID) -> Target:
    if session := Session.objects.filter(id=key).first():
        return _family(session)
    request = Approval.objects.filter(id=key).first() or Approval.objects.filter(stream_id=key).first()
    if request is None:
        raise NotFound(f"There is no session or outside request {key}.")
    if request.kind != Kind.OUTSIDE:
        raise CannotErase(
            f"Request {key} is part of a session. Erase {request.root_id}, which erases it too."
        )
    if request.status == Status.PENDING:
        raise CannotErase(f"Request {key} still waits for a decision. Reject it first.")
    label = f"outside request, {request.status}"
    return Target(request.id, label, (request.stream_id,), request.erased_at is not None, is_session=False)


def companions(target: Target) -> set[UUID]:
    """The other root sessions that work in one of its planning folders. Each reads the others' events."""
    sharing = set[UUID]()
    for keeper in {planning.keeper for planning in target.planning}:
        bound = StoredEvent.objects.filter(
            type=PlanningBound.type_name, payload__contains=f'"keeper":"{keeper}"'
        )
        sharing |= {keeper, *bound.values_list("session_id", flat=True)}
    roots = Session.objects.filter(id__in=sharing, erased_at=None).values_list("root_id", flat=True)
    return set(roots) - {target.id}


def _family(root: Session) -> Target:
    if root.parent_id:
        raise CannotErase(f"Session {root.id} is a child. Erase {root.root_id}, which erases it too.")
    family = list(Session.objects.filter(root_id=root.id).order_by("started_event_id"))
    for live in (session for session in family if session.status in ACTIVE):
        which = f"Session {root.id}" if live == root else f"Session {root.id} has a child {live.id} that"
        raise CannotErase(f"{which} is still {live.status}. Cancel it first, or wait until it ends.")
    is_erased = root.erased_at is not None
    planning = () if is_erased else _planning([session.id for session in family if session.kind == "guided"])
    label = ", ".join(filter(None, (root.workflow_id, root.status)))
    return Target(root.id, label, tuple(session.id for session in family), is_erased, planning=planning)


def _planning(guided: Sequence[UUID]) -> tuple[Planning, ...]:
    types = [GuidedOpened.type_name, PlanningBound.type_name]
    # Checked, as these say which folders are removed.
    payloads = (
        store.load_event(event.id).payload
        for session_id in guided
        for event in store.read_everything(session_id=session_id, types=types)
    )
    found = (each.planning for each in payloads if isinstance(each, GuidedOpened | PlanningBound))
    return tuple(dict.fromkeys(filter(None, found)))
