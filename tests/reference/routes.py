"""The REST routes, with who may call each. Its docstring says so in a sentence that begins "Needs"."""

import re
from itertools import groupby

from correx_site.openapi.routes import Route, api_routes
from tests.reference.markdown import Undescribed, code, described, page, table

_OPENING = """\
[openapi.json](../../openapi.json) has each route's parameters, replies and errors, and a server shows
them at `/docs`. A reader is a user with any role but `agent`. An admin has every role, and operators and
approvers also have the `agent` role. Whatever the role, what is kept to a team is hidden from those who
may not see it."""
_NEEDS = re.compile(r" Needs (.*?)\.(?= |$)")
_FAMILIES = {
    "Sessions": ("sessions", "failures", "artifacts"),
    "Approvals and grants": ("approvals", "grants", "notifications"),
    "Governed calls": ("calls",),
    "Workflows and triggers": ("workflows", "triggers"),
    "The installation": (),
}


def routes() -> str:
    ordered = sorted(api_routes(), key=lambda route: ([*_FAMILIES].index(_family(route)), route.address.path))
    blocks = []
    for family, members in groupby(ordered, key=_family):
        rows = [_row(route) for route in members if route.method != "head"]
        blocks += [f"## {family}", table(("Route", "Does", "Who may call it"), rows)]
    return page("REST routes", "the routes' docstrings", _OPENING, *blocks)


def _family(route: Route) -> str:
    first = route.address.path.split("/")[1]
    return next((family for family, names in _FAMILIES.items() if first in names), "The installation")


def _row(route: Route) -> tuple[str, str, str]:
    name = f"{route.method.upper()} {route.address.path}"
    text = route.handler.__doc__ or ""
    summary = _NEEDS.sub("", described(text.partition("\n\n")[0], name))
    if needs := _NEEDS.search(described(text, name)):
        who = needs[1][0].upper() + needs[1][1:]
    elif route.is_open:
        who = "Anyone" if route.method == "get" else "Whoever has its secret"
    elif getattr(getattr(route.address.view, "view_class", None), "admits_agents", False):
        who = "Any role" if route.method == "get" else "The agent role"
    elif route.method == "get":
        who = "A reader"
    else:
        raise Undescribed(f"{name} does not say which role it needs.")
    return code(name), summary, who
