"""Which of the pending requests wait for one person in particular."""

from dataclasses import replace

from django.db.models import Exists, OuterRef, Q, QuerySet

from approvals_app import selectors
from approvals_app.models import Approval, Kind, Vote
from events_app import audiences
from events_app.common.actors import Principal, Role
from events_app.models import StoredEvent
from events_app.payloads.chat import MessageReceived


def needing(principal: Principal) -> QuerySet[Approval]:
    """The requests, oldest first, on which this person has yet to vote and their approval would count."""
    person = principal.actor
    own = Q(starter_id=person.id) | Q(starter_kind="local", starter_name__iexact=person.name)
    theirs = Q(id__in=[])
    if principal.has(Role.OPERATOR):
        theirs |= own & Q(kind=Kind.QUESTION, names_groups=False, required=1)
    if principal.has(Role.APPROVER):
        # An auditor sees every team's requests, which makes none of them theirs.
        as_member = audiences.visible(replace(principal, roles=principal.roles - {Role.AUDITOR}))
        theirs |= selectors.naming(principal, is_wanted=True) | (Q(names_groups=False) & as_member)
    voted = Vote.objects.filter(approval_id=OuterRef("id"), actor_id=person.id, voided=False)
    barred = (own | Q(earlier_starters__contains=f",{person.name.casefold()},")) & Q(self_approval=False)
    return selectors.pending(principal).filter(theirs).exclude(barred).exclude(Exists(voted))


def next_after(principal: Principal, current: Approval) -> Approval | None:
    """Go round the inbox in order, so that a request which was left for later comes up last."""
    others = needing(principal).exclude(id=current.id).only("id")
    return others.filter(requested_event_id__gt=current.requested_event_id).first() or others.first()


def was_written_to(row: Approval) -> bool:
    """Whether its session got a message while it waited. Whoever sees the request may know that much."""
    later = StoredEvent.objects.filter(session_id=row.stream_id, sequence__gt=row.sequence)
    return later.filter(type=MessageReceived.type_name).exists()
