from uuid import UUID

from django.db.models import Q
from django.http import HttpRequest
from django.template.response import TemplateResponse
from django.utils import timezone

from approvals_app import selectors, services
from approvals_app.models import Grant, GrantUse
from correx_site.console.frame import console_page, page_of
from events_app.common.actors import Principal
from events_app.models import StoredEvent


@console_page("grants")
def grants(request: HttpRequest) -> TemplateResponse:
    is_history = request.GET.get("show") == "ended"
    active = Q(revoked_at=None, expires_at__gt=timezone.now())
    rows, following = page_of(
        request, Grant.objects.filter(~active if is_history else active), "-created_event_id"
    )
    context = {"is_history": is_history, "grants": selectors.describe_grants(rows), "following": following}
    return TemplateResponse(request, "inbox/grants.html", context)


def _revoke(request: HttpRequest, principal: Principal, grant_id: UUID) -> str:
    services.revoke_grant(principal, grant_id)
    return request.path


@console_page("grants", on_post=_revoke)
def grant(request: HttpRequest, grant_id: UUID) -> TemplateResponse:
    described = selectors.describe_grant(grant_id)
    uses, following = page_of(request, GrantUse.objects.filter(grant_id=grant_id), "-event_id")
    events = StoredEvent.objects.filter(id__in=[use.event_id for use in uses])
    sequences = dict(events.values_list("id", "sequence"))
    context = {
        "grant": described,
        "uses": [(use, sequences[use.event_id]) for use in uses],
        "following": following,
    }
    return TemplateResponse(request, "inbox/grant.html", context)
