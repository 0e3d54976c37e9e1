"""What every page of the console has around it, and how it takes a form."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponseBase, HttpResponseNotAllowed, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.utils import timezone

from approvals_app import inbox
from approvals_app import selectors as approvals
from approvals_app.models import Approval
from correx_site.accounts.selectors import ways_in
from correx_site.console.decorators import View, page
from events_app import store
from events_app.common.actors import Principal, Role
from events_app.common.config import sections
from events_app.common.errors import BadInput, CorrexError
from events_app.common.web.principals import principal_of
from sessions_app.inference import registry

ROWS = 50

Row = TypeVar("Row", bound=Model)
Context = dict[str, Any]
# Both take the request, the principal and the route's arguments. An `Act` gives the address to go to next, or
# more for the page to show.
Show = Callable[..., Context]
Act = Callable[..., str | Context]


class Tab(NamedTuple):
    name: str
    path: str
    key: str


TABS = (
    Tab("overview", "/ui/", "o"),
    Tab("inbox", "/ui/inbox", "i"),
    Tab("sessions", "/ui/sessions", "s"),
    Tab("workflows", "/ui/workflows", "w"),
    Tab("grants", "/ui/grants", "g"),
)


def console_page(
    tab: str, template: str, *, on_post: Act | None = None, agents: bool = False
) -> Callable[[Show], View]:
    """A form posts to its own page, so that a refusal shows that page again with the reason on top."""
    methods = ["GET", "HEAD", "POST"] if on_post else ["GET", "HEAD"]

    def decorate(show: Show) -> View:
        @wraps(show)
        def view(request: HttpRequest, **route: Any) -> HttpResponseBase:
            if request.method not in methods:
                return HttpResponseNotAllowed(methods)
            principal, status, added = principal_of(request), 200, dict[str, Any]()
            if on_post and request.method == "POST":
                try:
                    result = on_post(request, principal, **route)
                except CorrexError as error:
                    result, status = {"problem": error.message}, error.status
                if isinstance(result, str):
                    return _taken(request, result)
                added = result
            # Before the page's own reads, so that an event which they miss still reaches its socket.
            shell = _shell(tab, principal)
            context = show(request, principal, **route) | added | {"shell": shell}
            return TemplateResponse(request, template, context, status=status).render()

        return page(view, agents=agents)

    return decorate


def _taken(request: HttpRequest, address: str) -> HttpResponseRedirect:
    """Go on to `address`, and tell the browser that it need no longer keep what was typed on this page."""
    response = HttpResponseRedirect(address, status=303)
    response.set_cookie("correx_taken", quote(request.path, safe=""), samesite="Lax")
    return response


def _shell(tab: str, principal: Principal) -> dict[str, Any]:
    return {
        "cursor": store.last_id(),
        "now": timezone.now(),
        "tabs": TABS,
        "tab": tab,
        "waiting": awaiting(principal).count(),
        "name": principal.actor.name,
        "roles": sorted(principal.roles),
        "groups": sorted(principal.groups),
        "has_passwords": ways_in().passwords,
        "may": {role.value: principal.has(role) for role in Role},
    }


def awaiting(principal: Principal) -> QuerySet[Approval]:
    """What the inbox opens on: the requests that need an approver, or all that wait for anyone else."""
    return inbox.needing(principal) if principal.has(Role.APPROVER) else approvals.pending(principal)


def cursor(request: HttpRequest, name: str) -> int | None:
    given = request.GET.get(name, "")
    if given and not (given.isascii() and given.isdigit() and len(given) <= 18):
        raise BadInput(f"{name} must be a whole number of at most 18 digits.")
    return int(given) if given else None


def page_of(request: HttpRequest, rows: QuerySet[Row], ordering: str) -> tuple[list[Row], int | None]:
    """One page of rows, ordered by a column of event ids, and the cursor of the next page if there is one."""
    column = ordering.removeprefix("-")
    if (after := cursor(request, "after")) is not None:
        rows = rows.filter(**{f"{column}__{'gt' if column == ordering else 'lt'}": after})
    found = list(rows.order_by(ordering)[: ROWS + 1])
    return found[:ROWS], getattr(found[ROWS - 1], column) if len(found) > ROWS else None


def typed(request: HttpRequest, name: str) -> str:
    """What was typed into a field. A browser sends each line break as CRLF."""
    return request.POST.get(name, "").replace("\r\n", "\n")


def unsent(request: HttpRequest) -> list[tuple[str, str]]:
    """What a refused form held, by label, for a page that has lost the form and has no script."""
    names = [name for name in request.POST if name == "comment" or name.startswith("field.")]
    return [(name.removeprefix("field."), text) for name in names if (text := typed(request, name)).strip()]


def needs_a_model() -> bool:
    """A model is not asked for while the config has faults, since those must be mended first."""
    return not sections.faults() and not registry.names()
