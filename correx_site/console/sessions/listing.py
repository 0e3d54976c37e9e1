import re
from uuid import UUID

from django.db.models import Q, QuerySet
from django.http import HttpRequest

from correx_site.console.frame import Context, console_page, cursor, page_of
from events_app.admin.base import id_span
from events_app.common.actors import Principal
from events_app.common.errors import BadInput
from events_app.common.masking import column_text
from sessions_app import captions, selectors
from sessions_app.models import Session, Status
from workflows_app import selectors as definitions

LONGEST_SEARCH = 200
# How many sessions one page searches. It then offers the older ones, so it stays quick on any log.
MOST_SEARCHED = 20_000
# Workflows that have no file any more are offered for as long as one of this many sessions ran them.
_RECENT = 1000

_KINDS = {
    "top": ("Without children", Q(parent_id=None)),
    "hosted": ("Hosted", Q(kind="hosted")),
    "governed": ("Governed", Q(kind="governed")),
    "guided": ("Guided", Q(kind="guided")),
    "fork": ("Forks", Q(forked_from__isnull=False)),
}
_START_OF_AN_ID = re.compile(r"[0-9a-f]{4}[0-9a-f-]*", re.IGNORECASE)


@console_page("sessions", "sessions/list.html")
def sessions(request: HttpRequest, principal: Principal) -> Context:
    search, status, workflow, kind, parent = (
        column_text(request.GET.get(name, "").strip())
        for name in ("q", "status", "workflow", "kind", "parent")
    )
    if len(search) > LONGEST_SEARCH:
        raise BadInput(f"A search may be at most {LONGEST_SEARCH} characters long.")
    if status and status not in Status.values:
        raise BadInput(f"status must be one of: {', '.join(Status.values)}.")
    if kind and kind not in _KINDS:
        raise BadInput(f"kind must be one of: {', '.join(_KINDS)}.")
    indexed = {"status": status, "workflow_id": workflow}
    visible = listed(principal)
    chosen = visible.filter(**{name: value for name, value in indexed.items() if value})
    if parent:
        parent_id = _session_id(parent)
        family = visible.filter(id=parent_id).values("root_id")
        chosen = chosen.filter(root_id__in=family, parent_id=parent_id)
    # An id, as whole or as short as the pages show it, is found however old its session is.
    if (span := id_span(search)) and chosen.filter(id__range=span).exists():
        chosen = chosen.filter(id__range=span)
    scanned = _matching(search) & (_KINDS[kind][1] if kind else Q())
    oldest = _end_of_the_stretch(chosen, cursor(request, "after")) if scanned else None
    matching = chosen.filter(scanned, started_event_id__gte=oldest or 0)
    rows, following = page_of(request, matching, "-started_event_id")
    return {
        "sessions": rows,
        "following": following,
        "older": None if following else oldest,
        "most_searched": MOST_SEARCHED,
        "statuses": Status.values,
        "kinds": {name: label for name, (label, _) in _KINDS.items()},
        "workflows": _workflows(principal, visible, workflow),
        "is_filtered": bool(search or status or workflow or kind or parent),
    }


def listed(principal: Principal) -> QuerySet[Session]:
    """The principal's sessions, with all that a row shows."""
    return selectors.sessions(principal).select_related("caption").defer("caption__words")


def _matching(search: str) -> Q:
    """Each word must be in the title, inputs, workflow, stage, starter or failure, or begin the id."""
    every = Q()
    for word in search.split():
        one = Q(caption__words__contains=captions.folded(word))
        for column in ("workflow_id", "stage", "starter_name", "failure_reason", "failure_message"):
            one |= Q(**{f"{column}__icontains": word})
        every &= one | Q(id__istartswith=word) if _START_OF_AN_ID.fullmatch(word) else one
    return every


def _end_of_the_stretch(rows: QuerySet[Session], after: int | None) -> int | None:
    """Where the oldest session that this page searches started, if there are still older ones."""
    starts = rows.values_list("started_event_id", flat=True)
    if after is not None:
        starts = starts.filter(started_event_id__lt=after)
    ends = list(starts[MOST_SEARCHED - 1 : MOST_SEARCHED + 1])
    return ends[0] if len(ends) == 2 else None


def _workflows(principal: Principal, visible: QuerySet[Session], chosen: str) -> list[tuple[str, str]]:
    """Each choice's id and its words."""
    recent = visible.values_list("workflow_id", flat=True)[:_RECENT]
    named = {key: key for key in (*recent, chosen) if key}
    named |= {entry.id: entry.title or entry.id for entry in definitions.entries(principal)}
    titles = list(named.values())
    choices = [
        (key, title if titles.count(title) == 1 else f"{title} ({key})") for key, title in named.items()
    ]
    return sorted(choices, key=lambda choice: choice[1].casefold())


def _session_id(text: str) -> UUID:
    try:
        return UUID(text)
    except ValueError:
        raise BadInput("parent must be a session's id.") from None
