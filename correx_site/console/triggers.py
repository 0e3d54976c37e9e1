from uuid import uuid4

from django.http import HttpRequest

from correx_site.console.frame import Context, console_page, typed
from events_app.common.actors import Principal
from events_app.common.web.parsing import parse_json, validated
from sessions_app.triggers import selectors, services
from sessions_app.triggers.api import RunRequest


def _act(request: HttpRequest, principal: Principal) -> str:
    workflow_id, _, name = typed(request, "trigger").partition("/")
    if (action := typed(request, "action")) in ("pause", "unpause"):
        services.set_paused(principal, workflow_id, name, is_paused=action == "pause")
        return request.path
    body = parse_json(typed(request, "body").strip() or "{}")
    # The form carries the id, so a second press of the button starts nothing more.
    given = validated(RunRequest, {"body": body, "session_id": typed(request, "session_id") or None})
    started = services.run_by_hand(principal, workflow_id, name, given.body, given.session_id or uuid4())
    return f"/ui/sessions/{started.session_id}"


@console_page("workflows", "workflows/triggers.html", on_post=_act)
def triggers(request: HttpRequest, principal: Principal) -> Context:
    listed = selectors.visible(principal)
    return {"triggers": [(found, selectors.describe(principal, found), uuid4()) for found in listed]}
