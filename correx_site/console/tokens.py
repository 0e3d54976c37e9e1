"""A person's own API tokens."""

from typing import Literal
from uuid import UUID, uuid4

from django.http import HttpRequest

from correx_site.accounts import selectors, services
from correx_site.console.frame import Context, console_page
from correx_site.models import Token
from events_app.common.actors import Principal, Role
from events_app.common.durations import Duration, format_duration
from events_app.common.errors import BadInput
from events_app.common.web.parsing import Body, validated

LIFETIMES = (("1d", "1 day"), ("7d", "7 days"), ("30d", "30 days"), ("365d", "1 year"), ("never", "Never"))
USUAL_LIFETIME = "30d"
MOST_ENDED = 20

_ROLES = {
    Role.AGENT: "Makes governed calls, and reads nothing else",
    Role.OPERATOR: "Starts, steers and cancels sessions",
    Role.APPROVER: "Reads, and decides if you also allow that below",
    Role.AUDITOR: "Reads everything, of every team",
    Role.ADMIN: "Does everything",
}


class _Chosen(Body):
    token_id: UUID


class _Wanted(_Chosen):
    roles: list[Role]
    expires: Literal["never"] | Duration


def _change(request: HttpRequest, principal: Principal) -> str | Context:
    posted = request.POST
    if "revoke" in posted:
        chosen = validated(_Chosen, {"token_id": posted["revoke"]})
        services.revoke_token(principal, selectors.own_token(principal, chosen.token_id).id)
        return request.path
    fields = {name: posted.get(name) for name in ("token_id", "expires")}
    wanted = validated(_Wanted, fields | {"roles": posted.getlist("role")})
    if not wanted.roles:
        raise BadInput("Choose at least one role for the token.")
    token, secret = services.create_token(
        principal,
        principal.actor.name,
        can_approve="can_approve" in posted,
        lifetime=None if wanted.expires == "never" else wanted.expires,
        roles=wanted.roles,
        token_id=wanted.token_id,
    )
    # An update of the page would take the secret away before it is copied.
    return {"made": token, "secret": secret, "frozen": True}


@console_page("tokens", "accounts/tokens.html", on_post=_change, agents=True)
def tokens(request: HttpRequest, principal: Principal) -> Context:
    own, is_live = selectors.own_tokens(principal), Token.is_live()
    offered = [role for role in _ROLES if principal.has(role)]
    # Unless another is chosen, a token gets the least that is of use over the API.
    ticked = request.POST.getlist("role") or [Role.OPERATOR if Role.OPERATOR in offered else offered[-1]]
    oidc = selectors.ways_in().oidc if hasattr(request.user, "identity") else None
    return {
        "frame": "console.html" if principal.may_read else "accounts/plain.html",
        "active": own.filter(is_live),
        "ended": own.exclude(is_live)[:MOST_ENDED],
        "roles": [(role, _ROLES[role], role in ticked) for role in offered],
        "lifetimes": LIFETIMES,
        "lifetime": request.POST.get("expires", USUAL_LIFETIME),
        "token_id": uuid4(),
        "max_age": oidc and format_duration(oidc.max_age),
    }
