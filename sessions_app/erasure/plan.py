"""All that an erasure will change, worked out before the log's lock is taken."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from uuid import UUID

from django.db.models import Q

from approvals_app.models import Grant
from approvals_app.policy import loader
from events_app import store
from events_app.audit.progress import Progress, unwatched
from events_app.envelope import SYSTEM_STREAM, Event
from events_app.payloads import Payload, UnknownPayload
from events_app.payloads.erasure import Outline
from events_app.payloads.inference import InferenceStarted
from events_app.payloads.outlines import outlines
from events_app.store.reading import PAGE
from sessions_app.erasure.files import Files
from sessions_app.erasure.selection import CannotErase, Target
from sessions_app.erasure.sharing import Sharing
from sessions_app.models import Session


@dataclass
class Plan:
    targets: Sequence[Target]
    summaries: dict[UUID, list[Outline]] = field(default_factory=dict)
    grants: list[Grant] = field(default_factory=list)
    forks: list[UUID] = field(default_factory=list)
    # Its sources and their other forks, whose requests to repeat a call may quote what it gave.
    relatives: list[UUID] = field(default_factory=list)
    files: Files = field(default_factory=Files)
    sharing: Sharing = field(default_factory=lambda: Sharing(set(), set(), set()))


def draw_up(targets: Sequence[Target], progress: Progress = unwatched) -> Plan:
    if not all(target.is_erased for target in targets):
        require_sound_policy()
    plan = Plan(targets)
    for target in targets:
        plan.files.add_folders(target)
        if target.is_erased:
            continue
        plan.forks += _forks_of(target)
        plan.relatives += _relatives_of(target)
        for stream_id in target.streams:
            plan.summaries[stream_id] = _summary(plan, _events(stream_id))
            plan.grants += Grant.objects.filter(approval__stream_id=stream_id)
    named = {target.id for target in targets}
    plan.forks = [fork for fork in dict.fromkeys(plan.forks) if fork not in named]
    named.update(plan.forks)
    plan.relatives = [other for other in dict.fromkeys(plan.relatives) if other not in named]
    if made := sorted(grant.created_event_id for grant in plan.grants):
        plan.summaries[SYSTEM_STREAM] = _summary(plan, map(store.load_event, made))
    plan.sharing.catch_up(progress)
    return plan


def require_sound_policy() -> None:
    if faults := loader.current().faults:
        raise CannotErase(
            "Nothing can be erased while the policy has a fault, as the amounts that count towards its "
            f"totals could not be kept. {faults[0]}"
        )


def _events(stream_id: UUID) -> Iterator[Event]:
    """Checked, since an erasure event would otherwise put a seal on whatever was planted."""
    after = 0
    while page := store.load(stream_id, after=after, until=after + PAGE):
        yield from page
        after = page[-1].sequence


def _summary(plan: Plan, events: Iterator[Event]) -> list[Outline]:
    return list(outlines(_noted(plan, events)))


def _noted(plan: Plan, events: Iterator[Event]) -> Iterator[tuple[int, Payload]]:
    for event in events:
        if isinstance(event.payload, UnknownPayload):
            raise CannotErase(
                f"{event.session_id} holds a newer release's event. Erase it with that release."
            )
        plan.sharing.erased_events.add(event.id)
        plan.sharing.addresses.update(event.artifacts)
        # Every session that offers a model the same tools shares their description.
        if not isinstance(event.payload, InferenceStarted):
            plan.sharing.telling.update(event.artifacts)
        plan.files.notice(event)
        yield event.sequence, event.payload


def _relatives_of(target: Target) -> list[UUID]:
    lineage = Session.objects.filter(id=target.id).values_list("lineage_id", flat=True).first()
    if lineage is None:
        return []
    related = Session.objects.filter(Q(id=lineage) | Q(lineage_id=lineage), parent_id=None, erased_at=None)
    return list(related.order_by("started_event_id").values_list("id", flat=True))


def _forks_of(target: Target) -> list[UUID]:
    """The target's forks that are not erased, forks of forks included."""
    lineage = Session.objects.filter(id=target.id).values_list("lineage_id", flat=True).first() or target.id
    related = Session.objects.filter(lineage_id=lineage, forked_from__isnull=False).order_by(
        "started_event_id"
    )
    sources, forks = set(target.streams), []
    for fork, source, erased_at in related.values_list("id", "forked_from", "erased_at"):
        if source in sources:
            sources.add(fork)
            forks += [fork] * (erased_at is None)
    return forks
