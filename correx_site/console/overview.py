from django.http import HttpRequest
from django.utils import timezone

from correx_site.console import charts
from correx_site.console.approvals.rows import rows_for
from correx_site.console.frame import Context, awaiting, console_page, needs_a_model
from correx_site.console.sessions.listing import listed
from events_app.common.actors import Principal
from events_app.common.config import sections
from events_app.common.config.faults import FaultyFile
from sessions_app import selectors
from sessions_app.inference import registry
from sessions_app.models import ACTIVE

MOST_LISTED = 5


@console_page("overview", "overview.html")
def overview(request: HttpRequest, principal: Principal) -> Context:
    sessions = listed(principal)
    try:
        providers = registry.health()
    except FaultyFile:
        providers = []
    return {
        "requests": rows_for(principal, awaiting(principal)[:MOST_LISTED]),
        "sessions": sessions[:MOST_LISTED],
        "active": selectors.count_by(sessions.filter(status__in=ACTIVE), "status"),
        "providers": providers,
        "needs_a_model": needs_a_model(),
        "config_faults": sections.faults(),
        "config_path": sections.config_path(),
        "charts": charts.charts(principal, sessions, timezone.now()),
        "days": charts.DAYS,
    }
