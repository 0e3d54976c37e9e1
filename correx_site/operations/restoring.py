"""The last step of a restore, which settles what was still open when the backup was made."""

from collections.abc import Callable

from django.utils import timezone

from approvals_app import services as approvals
from approvals_app.models import Approval, Grant, Status
from approvals_app.requests.stream import History
from correx_site.models import Token
from events_app import store
from events_app.audit.reports import counted
from events_app.common.actors import local_principal
from events_app.payloads.approvals import ApprovalResolved
from events_app.store import restore_marker
from sessions_app import services as sessions
from sessions_app.models import ACTIVE, Session


def finish(*, cancel: bool, say: Callable[[str], None]) -> int:
    """Make the installation usable, in one transaction, and count the sessions that had not ended."""
    principal = local_principal()
    with store.writing():
        active = Session.objects.filter(status__in=ACTIVE).order_by("started_event_id")
        unfinished = list(active.values_list("id", flat=True))
        if cancel:
            for session_id in unfinished:
                sessions.cancel_session(principal, session_id)
            # Any of these may have been decided, or revoked, after the backup.
            for request in list(Approval.objects.filter(status=Status.PENDING).only("id")):
                withdrawn = ApprovalResolved(approval_id=request.id, status="withdrawn")
                History.of(request.id).appended(withdrawn, actor=principal.actor)
            for grant in list(Grant.objects.filter(revoked_at=None, expires_at__gt=timezone.now())):
                approvals.revoke_grant(principal, grant.id)
        restore_marker.remove()
    if tokens := sum(token.status == "active" for token in Token.objects.filter(user__is_active=True)):
        say(f"The backup has {counted(tokens, 'live token')}. Revoke again any that were revoked after it.")
    say("Erasures that were made after the backup must be made again: it holds what they removed.")
    return len(unfinished)
