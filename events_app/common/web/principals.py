"""From a signed-in user to the principal that services take, and whether to let their call in."""

import threading
import time
from uuid import UUID, uuid5

from django.conf import settings
from django.contrib.auth.models import User
from django.http import HttpRequest

from events_app.common.actors import Actor, Channel, Principal, Role
from events_app.common.errors import Forbidden
from events_app.common.web.errors import RateLimited, Unauthenticated

_USERS = UUID("6f0e3c1a-52b7-4d0c-9a55-0c7f4a1de9b3")

# For each user, the calls that they may still make and when that was worked out.
_allowances: dict[str, tuple[float, float]] = {}
_allowances_lock = threading.Lock()


def user_id(username: str) -> UUID:
    """A name is never changed or used again, so the id can follow from it."""
    return uuid5(_USERS, username)


def user_actor(username: str) -> Actor:
    return Actor(kind="user", id=str(user_id(username)), name=username)


def roles_of(user: User) -> frozenset[Role]:
    return frozenset(Role(name) for name in user.groups.values_list("name", flat=True) if name in tuple(Role))


def principal_for(user: User, via: Channel = "browser", *, can_approve: bool = True) -> Principal:
    return Principal(user_actor(user.username), roles_of(user), via, can_approve)


def principal_of(request: HttpRequest) -> Principal:
    """Whoever an API view authenticated or, on a page, whoever is signed in."""
    principal = getattr(request, "auth", None)
    if not isinstance(principal, Principal):
        if not isinstance(request.user, User):
            raise Unauthenticated
        principal = request.auth = principal_for(request.user)  # type: ignore[attr-defined]
    return principal


def admit(principal: Principal) -> None:
    """Refuse a caller who has no role, or who has used up this process's rate for them."""
    if not principal.roles:
        raise Forbidden(f"{principal.actor.name} has no role. An admin can give one.")
    limit = settings.CORREX_REQUESTS_PER_MINUTE
    with _allowances_lock:
        now = time.monotonic()
        left, then = _allowances.get(principal.actor.id, (limit, now))
        left = min(limit, left + (now - then) * limit / 60)
        if left < 1:
            raise RateLimited(f"A user may make at most {limit:,} requests a minute.")
        _allowances[principal.actor.id] = (left - 1, now)
