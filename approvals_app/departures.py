"""Ending the pending votes and the grants of someone who has lost their account, their role or a group."""

import logging

from approvals_app import grants
from approvals_app.models import Approval, Grant, Status, Vote
from approvals_app.requests import rules
from approvals_app.requests.stream import History
from events_app import store
from events_app.common.actors import SYSTEM, Actor
from events_app.common.web.principals import current_principal
from events_app.envelope import SYSTEM_STREAM
from events_app.payloads.grants import GrantCreated, GrantRevoked

logger = logging.getLogger(__name__)


def record(person: Actor) -> None:
    """Call it in the transaction that changes an account, so that coming back revives nothing."""
    pending = Approval.objects.filter(status=Status.PENDING).values("id")
    votes = Vote.objects.filter(approval_id__in=pending, actor_id=person.id, voided=False)
    for approval_id in list(votes.values_list("approval_id", flat=True)):
        try:
            without_lapsed_votes(History.of(approval_id))
        except store.TamperedLog as error:
            # A damaged request cannot be approved, and must not keep anyone from being shut out.
            logger.error("A vote on request %s cannot be ended: %s", approval_id, error)
    active = Grant.objects.filter(Grant.is_active(), granter_name=person.name)
    for event in store.read_ids(list(active.values_list("created_event_id", flat=True))):
        if isinstance(grant := event.payload, GrantCreated) and (why := grants.why_ended(event.actor, grant)):
            revoked = GrantRevoked(grant_id=grant.grant_id, reason=why)
            store.append(SYSTEM_STREAM, [revoked], actor=SYSTEM, after=None, caused_by=event.id)


def without_lapsed_votes(history: History) -> History:
    """Call it under the log's lock. Access can also end with no event, as when a sign-on grows too old."""
    lapses = rules.lapses(history.request, current_principal)
    return history.appended(*lapses, actor=SYSTEM) if lapses else history
