"""The last step of a restore, which settles what was still open when the backup was made."""

from collections.abc import Callable

from django.utils import timezone

from approvals_app import services as approvals
from approvals_app.models import Approval, Grant, Status
from approvals_app.requests.stream import History
from correx_site.accounts import services as accounts
from events_app import store
from events_app.common.actors import local_principal
from events_app.payloads.approvals import ApprovalResolved
from events_app.store import restore_marker
from sessions_app import services as sessions
from sessions_app.models import ACTIVE, Session


def finish(*, cancel: bool, keep_access: bool, say: Callable[[str], None]) -> int:
    """Make the installation usable, in one transaction, and count the sessions that had not ended."""
    principal = local_principal()
    with store.writing():
        active = Session.objects.filter(status__in=ACTIVE).order_by("started_event_id")
        unfinished = list(active.values_list("id", flat=True))
        if cancel:
            for session_id in unfinished:
                sessions.cancel_session(principal, session_id)
            # Any of these may have been decided after the backup.
            for request in list(Approval.objects.filter(status=Status.PENDING).only("id")):
                withdrawn = ApprovalResolved(approval_id=request.id, status="withdrawn")
                History.of(request.id).appended(withdrawn, actor=principal.actor)
        # A backup cannot say which access ended after it, so all of it ends.
        if cancel or not keep_access:
            for grant in list(Grant.objects.filter(revoked_at=None, expires_at__gt=timezone.now())):
                approvals.revoke_grant(principal, grant.id)
        if not keep_access:
            accounts.end_all_credentials(principal)
        restore_marker.remove()
    if keep_access:
        say("Tokens, passwords and roles are as in the backup. End again any that were ended after it.")
    else:
        say(
            "Every token, password, sign-in and grant has ended, as any may have been ended after the backup."
        )
        say("Check `correx user list`. Then `correx user password` and `correx token create` let people in.")
    say("Erasures that were made after the backup must be made again: it holds what they removed.")
    return len(unfinished)
