from django.db.models import Count
from django.http import HttpRequest
from django.template.response import TemplateResponse
from django.utils import timezone

from approvals_app.models import Approval
from approvals_app.models import Status as ApprovalStatus
from correx_site.console import charts
from correx_site.console.approvals.rows import describe_rows
from correx_site.console.frame import console_page, needs_a_model
from events_app.common.config import sections
from events_app.common.config.faults import FaultyFile
from sessions_app.inference import registry
from sessions_app.models import ACTIVE, Session

MOST_LISTED = 5


@console_page("overview")
def overview(request: HttpRequest) -> TemplateResponse:
    waiting = Approval.objects.filter(status=ApprovalStatus.PENDING).order_by("requested_event_id")
    active = Session.objects.filter(status__in=ACTIVE).values_list("status").annotate(Count("id"))
    try:
        providers = registry.health()
    except FaultyFile:
        providers = []
    context = {
        "requests": describe_rows(list(waiting[:MOST_LISTED])),
        "sessions": Session.objects.order_by("-started_event_id")[:MOST_LISTED],
        "active": dict(active),
        "providers": providers,
        "needs_a_model": needs_a_model(),
        "config_faults": sections.faults(),
        "config_path": sections.config_path(),
        "charts": charts.charts(timezone.now()),
        "days": charts.DAYS,
    }
    return TemplateResponse(request, "overview.html", context)
