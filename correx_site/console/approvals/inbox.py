from datetime import timedelta

from django.db.models import Count, Max
from django.http import HttpRequest
from django.utils import timezone

from approvals_app import selectors
from approvals_app.inbox import needing
from approvals_app.models import Delivery, Status
from correx_site.console.approvals.rows import UNDELIVERED, rows_for
from correx_site.console.frame import Context, console_page, page_of
from events_app.common.actors import Principal, Role

FAILURES_SHOWN_FOR = timedelta(days=1)


@console_page("inbox", "inbox/list.html")
def inbox(request: HttpRequest, principal: Principal) -> Context:
    shown = request.GET.get("show")
    if shown not in ("mine", "waiting", "settled"):
        shown = "mine" if principal.has(Role.APPROVER) else "waiting"
    mine, waiting = needing(principal), selectors.pending(principal)
    if shown == "settled":
        settled = selectors.requests(principal).exclude(status=Status.PENDING)
        rows, following = page_of(request, settled, "-requested_event_id")
    else:
        # Oldest first, so that a new request never moves the row that a finger is about to touch.
        rows, following = page_of(request, mine if shown == "mine" else waiting, "requested_event_id")
    return {
        "shown": shown,
        "counts": {"mine": mine.count(), "waiting": waiting.count()},
        "requests": rows_for(principal, rows),
        "following": following,
        "undelivered": _undelivered(principal),
    }


def _undelivered(principal: Principal) -> list[tuple[Delivery, int]]:
    """Give each failing target's latest failure, and how many messages have not reached it."""
    since = timezone.now() - FAILURES_SHOWN_FOR
    failing = selectors.deliveries(principal).filter(status__in=UNDELIVERED, attempted_at__gte=since)
    totals = failing.values("target").annotate(latest=Max("id"), count=Count("id"))
    counts = {row["latest"]: row["count"] for row in totals}
    return [(latest, counts[latest.id]) for latest in failing.filter(id__in=counts).order_by("target")]
