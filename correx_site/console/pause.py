"""The page on which an admin applies and releases the brake."""

from django.http import HttpRequest

from approvals_app.brake import services
from correx_site.console.frame import Context, console_page, typed
from events_app.common.actors import Principal, Role
from workflows_app import registry


def _press(request: HttpRequest, principal: Principal) -> str:
    workflow_id = request.POST.get("workflow_id") or None
    if request.POST.get("action") == "unpause":
        services.unpause(principal, workflow_id)
    else:
        services.pause(principal, typed(request, "reason"), workflow_id)
    return request.path


@console_page("brake", "pause.html", on_post=_press)
def pause(request: HttpRequest, principal: Principal) -> Context:
    principal.require(Role.ADMIN)
    return {"workflow_ids": [entry.id for entry in registry.entries()], "max_reason": services.MAX_REASON}
