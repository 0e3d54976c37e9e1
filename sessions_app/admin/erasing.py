"""The page on which an admin sees what an erasure would take, and confirms it."""

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse

from events_app.admin.base import MOST_SELECTED, as_uuid
from events_app.common.errors import BadInput
from events_app.common.web.parsing import validated
from events_app.common.web.principals import principal_of
from sessions_app.erasure import selection, services


def erase_page(request: HttpRequest) -> HttpResponse:
    principal, given = principal_of(request), request.GET.getlist("id")
    services.require_eraser(principal)
    ids = [found for found in map(as_uuid, given) if found]
    if not 0 < len(ids) == len(given) <= MOST_SELECTED:
        raise BadInput(f"Select from 1 to {MOST_SELECTED} sessions or outside requests.")
    reason, problem = request.POST.get("reason", ""), ""
    # The page has no other way to name those that must go with it.
    ids += [
        other
        for key in ids
        for other in sorted(selection.companions(selection.find(key)))
        if other not in ids
    ]
    is_confirmed = request.method == "POST" and set(request.POST.getlist("shown")) == set(map(str, ids))
    if is_confirmed and not 0 < len(reason.strip()) <= services.MAX_REASON:
        is_confirmed, problem = False, f"Say why, in at most {services.MAX_REASON} characters."
    if is_confirmed:
        reply = services.erase(principal, ids, validated(services.EraseRequest, {"reason": reason}))
    else:
        reply = services.preview(principal, ids)
    page = {
        "title": "Erased" if reply.erased else "Erase this content?",
        "reply": reply,
        "going": list(reply.going()),
        "reason": reason,
        "problem": problem,
        "longest": services.MAX_REASON,
    }
    context = admin.site.each_context(request) | page
    return TemplateResponse(request, "admin/erase.html", context, status=400 if problem else 200)
