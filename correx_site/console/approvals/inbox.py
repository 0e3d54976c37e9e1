from datetime import timedelta

from django.db.models import Count, Max
from django.http import HttpRequest
from django.template.response import TemplateResponse
from django.utils import timezone

from approvals_app.models import Approval, Delivery, Status
from correx_site.console.approvals.rows import UNDELIVERED, describe_rows
from correx_site.console.frame import console_page, page_of

FAILURES_SHOWN_FOR = timedelta(days=1)


@console_page("inbox")
def inbox(request: HttpRequest) -> TemplateResponse:
    is_history = request.GET.get("show") == "settled"
    if is_history:
        rows, following = page_of(
            request, Approval.objects.exclude(status=Status.PENDING), "-requested_event_id"
        )
    else:
        # Oldest first, so that a new request never moves the row that a finger is about to touch.
        rows, following = page_of(
            request, Approval.objects.filter(status=Status.PENDING), "requested_event_id"
        )
    context = {
        "is_history": is_history,
        "requests": describe_rows(rows),
        "following": following,
        "undelivered": _undelivered(),
    }
    return TemplateResponse(request, "inbox/list.html", context)


def _undelivered() -> list[tuple[Delivery, int]]:
    """Give each failing target's latest failure, and how many messages have not reached it."""
    failing = Delivery.objects.filter(
        status__in=UNDELIVERED, attempted_at__gte=timezone.now() - FAILURES_SHOWN_FOR
    )
    totals = failing.values("target").annotate(latest=Max("id"), count=Count("id"))
    counts = {row["latest"]: row["count"] for row in totals}
    return [(latest, counts[latest.id]) for latest in failing.filter(id__in=counts).order_by("target")]
