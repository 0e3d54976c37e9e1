"""From a signed-in user to the principal that services take, and whether to let their call in."""

import threading
import time
from collections.abc import Callable
from uuid import UUID, uuid5

from django.conf import settings
from django.contrib.auth.models import User
from django.http import HttpRequest

from events_app.common.actors import Actor, Channel, Principal, Role
from events_app.common.errors import Forbidden
from events_app.common.web.errors import RateLimited, Unauthenticated

_USERS = UUID("6f0e3c1a-52b7-4d0c-9a55-0c7f4a1de9b3")
# Django's groups hold both roles and Correx's groups, so one query reads them all.
GROUP_PREFIX = "group:"

_access_checks: list[Callable[[User], str | None]] = []
_authenticate: Callable[[HttpRequest], Principal]

# For each user, the calls that they may still make and when that was worked out.
_allowances: dict[str, tuple[float, float]] = {}
_allowances_lock = threading.Lock()


def user_id(username: str) -> UUID:
    """A name is never changed or used again, so the id can follow from it."""
    return uuid5(_USERS, username.encode(errors="backslashreplace").decode())


def user_actor(username: str) -> Actor:
    return Actor(kind="user", id=str(user_id(username)), name=username)


def roles_of(user: User) -> frozenset[Role]:
    return principal_for(user).roles


def groups_of(user: User) -> frozenset[str]:
    return principal_for(user).groups


def principal_for(user: User, via: Channel = "browser", *, can_approve: bool = True) -> Principal:
    names = [group.name for group in user.groups.all()]
    roles = frozenset(Role(name) for name in names if name in tuple(Role))
    groups = frozenset(name.removeprefix(GROUP_PREFIX) for name in names if name.startswith(GROUP_PREFIX))
    return Principal(user_actor(user.username), roles, via, can_approve, groups)


def register_access_check(check: Callable[[User], str | None]) -> None:
    """`check` says why a user who is not disabled has no access at present, or gives None."""
    _access_checks.append(check)


def why_no_access(user: User) -> str | None:
    if not user.is_active:
        return f"{user.username} is disabled."
    return next(filter(None, (check(user) for check in _access_checks)), None)


def current_principal(actor: Actor) -> Principal | None:
    """The roles and groups that someone named in the log has now, or None if their access has ended."""
    if actor.kind == "local":
        return Principal(actor, frozenset({Role.ADMIN}), "local")
    user = User.objects.filter(username=actor.name).first() if actor.kind != "system" else None
    return None if user is None or why_no_access(user) else principal_for(user)


def members_of(group: str) -> list[Principal]:
    """Those in a group who have access now, by name."""
    users = User.objects.filter(groups__name=GROUP_PREFIX + group).order_by("username")
    return [principal_for(user) for user in users.prefetch_related("groups") if not why_no_access(user)]


def holders_of(role: Role) -> list[Principal]:
    """Those with a role, admins included, who have access now."""
    users = User.objects.filter(groups__name__in=[role, Role.ADMIN]).distinct().order_by("username")
    return [principal_for(user) for user in users.prefetch_related("groups") if not why_no_access(user)]


def principal_of(request: HttpRequest) -> Principal:
    """Whoever an API view authenticated or, on a page, whoever is signed in."""
    principal = getattr(request, "auth", None)
    if not isinstance(principal, Principal):
        if not isinstance(request.user, User):
            raise Unauthenticated
        principal = request.auth = principal_for(request.user)  # type: ignore[attr-defined]
    return principal


def require_role(principal: Principal, *, agents: bool = False) -> None:
    """Refuse a caller who has no role or, unless the route is one for `agents`, only the `agent` role."""
    if not principal.roles:
        raise Forbidden(f"{principal.actor.name} has no role. An admin can give one.")
    if not (agents or principal.may_read):
        raise Forbidden("The agent role can only make governed calls. /ui/connect shows how.")


def use_authentication(authenticate: Callable[[HttpRequest], Principal]) -> None:
    """`authenticate` checks a request's token or cookie afresh."""
    global _authenticate
    _authenticate = authenticate


def reauthenticated(request: HttpRequest, *, agents: bool = False) -> Principal:
    """The caller as of now, for a request that was held open. Their access may have ended meanwhile."""
    require_role(principal := _authenticate(request), agents=agents)
    return principal


def admit(principal: Principal, *, agents: bool = False) -> None:
    """Refuse a caller who lacks a role, or who has used up this process's rate for them."""
    require_role(principal, agents=agents)
    limit = settings.CORREX_REQUESTS_PER_MINUTE
    with _allowances_lock:
        now = time.monotonic()
        left, then = _allowances.get(principal.actor.id, (limit, now))
        left = min(limit, left + (now - then) * limit / 60)
        if left < 1:
            raise RateLimited(f"A user may make at most {limit:,} requests a minute.")
        _allowances[principal.actor.id] = (left - 1, now)
