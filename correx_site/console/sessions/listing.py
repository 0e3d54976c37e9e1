from uuid import UUID

from django.db.models import Q
from django.http import HttpRequest
from django.template.response import TemplateResponse

from correx_site.console.frame import console_page, page_of
from events_app.common.errors import BadInput
from events_app.common.masking import column_text
from sessions_app.models import Session, Status

LONGEST_SEARCH = 200


@console_page("sessions")
def sessions(request: HttpRequest) -> TemplateResponse:
    search, status, workflow, parent = (
        column_text(request.GET.get(name, "").strip()) for name in ("q", "status", "workflow", "parent")
    )
    if len(search) > LONGEST_SEARCH:
        raise BadInput(f"A search may be at most {LONGEST_SEARCH} characters long.")
    if status and status not in Status.values:
        raise BadInput(f"status must be one of: {', '.join(Status.values)}.")
    matching = Session.objects.filter(_matching(search))
    if status:
        matching = matching.filter(status=status)
    if workflow:
        matching = matching.filter(workflow_id=workflow)
    if parent:
        matching = matching.filter(parent_id=_session_id(parent))
    rows, following = page_of(request, matching, "-started_event_id")
    context = {
        "sessions": rows,
        "following": following,
        "statuses": Status.values,
        "workflow_ids": Session.objects.order_by("workflow_id")
        .values_list("workflow_id", flat=True)
        .distinct(),
        "is_filtered": bool(search or status or workflow or parent),
    }
    return TemplateResponse(request, "sessions/list.html", context)


def _matching(search: str) -> Q:
    """Each word must be in the workflow, stage, starter or failure, or begin the id."""
    every = Q()
    for word in search.split():
        one = Q(id__istartswith=word)
        for column in ("workflow_id", "stage", "starter_name", "failure_reason", "failure_message"):
            one |= Q(**{f"{column}__icontains": word})
        every &= one
    return every


def _session_id(text: str) -> UUID:
    try:
        return UUID(text)
    except ValueError:
        raise BadInput("parent must be a session's id.") from None
