from uuid import UUID

from django.http import HttpRequest

from approvals_app import selectors, services
from correx_site.console.frame import Context, console_page, page_of
from events_app import selectors as log
from events_app.common.actors import Principal


@console_page("grants", "inbox/grants.html")
def grants(request: HttpRequest, principal: Principal) -> Context:
    is_history = request.GET.get("show") == "ended"
    shown = selectors.grants(principal, "ended" if is_history else "active")
    rows, following = page_of(request, shown, "-created_event_id")
    return {
        "is_history": is_history,
        "grants": selectors.describe_grants(principal, rows),
        "following": following,
    }


def _revoke(request: HttpRequest, principal: Principal, grant_id: UUID) -> str:
    services.revoke_grant(principal, grant_id)
    return request.path


@console_page("grants", "inbox/grant.html", on_post=_revoke)
def grant(request: HttpRequest, principal: Principal, grant_id: UUID) -> Context:
    row = selectors.find_grant(principal, grant_id)
    uses, following = page_of(request, selectors.uses(principal).filter(grant=row), "-event_id")
    sequences = log.sequences(principal, [use.event_id for use in uses])
    listed = [(use, sequences[use.event_id]) for use in uses]
    return {"grant": selectors.describe_grants(principal, [row])[0], "uses": listed, "following": following}
