from uuid import UUID

from django.db.models import Q
from django.http import HttpRequest

from correx_site.console.frame import Context, console_page, page_of
from events_app.common.actors import Principal
from events_app.common.errors import BadInput
from events_app.common.masking import column_text
from sessions_app import selectors
from sessions_app.models import Status

LONGEST_SEARCH = 200


@console_page("sessions", "sessions/list.html")
def sessions(request: HttpRequest, principal: Principal) -> Context:
    search, status, workflow, parent = (
        column_text(request.GET.get(name, "").strip()) for name in ("q", "status", "workflow", "parent")
    )
    if len(search) > LONGEST_SEARCH:
        raise BadInput(f"A search may be at most {LONGEST_SEARCH} characters long.")
    if status and status not in Status.values:
        raise BadInput(f"status must be one of: {', '.join(Status.values)}.")
    wanted = {"status": status, "workflow_id": workflow, "parent_id": parent and _session_id(parent)}
    visible = selectors.sessions(principal)
    matching = visible.filter(_matching(search), **{name: value for name, value in wanted.items() if value})
    rows, following = page_of(request, matching, "-started_event_id")
    return {
        "sessions": rows,
        "following": following,
        "statuses": Status.values,
        "workflow_ids": visible.order_by("workflow_id").values_list("workflow_id", flat=True).distinct(),
        "is_filtered": bool(search or status or workflow or parent),
    }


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
