"""Accounts that a single sign-on provider vouches for: making them, following them, and their lapse."""

import re
from contextlib import suppress
from itertools import count

from django.contrib.auth.models import User
from django.utils import timezone

from approvals_app import departures
from correx_site.accounts import services
from correx_site.accounts.provider import Person
from correx_site.models import Identity
from events_app import store
from events_app.common.actors import SYSTEM, Principal, Role, check_group_name
from events_app.common.config.auth import AUTH, OidcSettings
from events_app.common.durations import format_duration
from events_app.common.errors import Forbidden
from events_app.common.web.principals import user_actor, user_id
from events_app.envelope import SYSTEM_STREAM
from events_app.payloads.accounts import UserSignedOn

LONGEST_NAME = 140

_PROVIDER = Principal(SYSTEM, frozenset({Role.ADMIN}), via="local")


def roles_for(person: Person, settings: OidcSettings) -> set[Role]:
    return {role for group in person.groups for role in settings.roles.get(group, ())}


def groups_for(person: Person, settings: OidcSettings) -> set[str]:
    """A name that Correx cannot hold is left out. Mending it could make two of the provider's groups one."""
    groups = {settings.groups[group] for group in person.groups if group in settings.groups}
    # Where the config says which group is `finance`, no other becomes it by having that name.
    for group in person.groups - settings.groups.keys() - set(settings.groups.values()):
        with suppress(ValueError):
            groups.add(check_group_name(group))
    return groups


def admit(person: Person, settings: OidcSettings) -> User:
    """The person's account, with the roles and groups that the provider gives now."""
    roles = roles_for(person, settings)
    with store.writing():
        user = User.objects.filter(identity__issuer=person.issuer, identity__subject=person.subject).first()
        if user is not None and why_lapsed(user):
            # Coming back revives their tokens, but no vote or grant.
            departures.record(user_actor(user.username))
        if user is None and roles:
            user = services.add_user(_PROVIDER, _unused_name(person.name), roles)
        # Also for someone who is then refused, so that their tokens lose what they have lost.
        if user is not None:
            services.set_roles(_PROVIDER, user.username, roles)
            services.set_groups(_PROVIDER, user.username, groups_for(person, settings) if roles else ())
        if user is not None and roles and user.is_active:
            _record_sign_in(user, person)
            return user
    if user is not None and not user.is_active:
        raise Forbidden("Your account is disabled. An admin can enable it.")
    if not person.groups:
        raise Forbidden(
            f"The provider sent no groups in the claim `{settings.groups_claim}`, so you have no role."
        )
    raise Forbidden("None of your groups has a role in Correx. Ask an admin for access.")


def why_lapsed(user: User) -> str | None:
    """Correx is never told that someone has left, but they never sign in again."""
    identity = getattr(user, "identity", None)
    if identity is None:
        return None
    settings = AUTH.current().oidc
    if settings is None or not settings.is_issuer(identity.issuer):
        return f"{user.username} signs in through {identity.issuer}, which the config no longer names."
    if timezone.now() >= identity.signed_in_at + settings.max_age:
        return f"{user.username} has not signed in for {format_duration(settings.max_age)}. Sign in again."
    return None


def _record_sign_in(user: User, person: Person) -> None:
    name, tie = user.username, {"issuer": person.issuer, "subject": person.subject}
    signed_on = UserSignedOn(user_id=user_id(name), username=name, **tie)
    [event] = store.append(SYSTEM_STREAM, [signed_on], actor=user_actor(name), after=None)
    Identity.objects.update_or_create(user=user, defaults={**tie, "signed_in_at": event.at})


def _unused_name(proposed: str) -> str:
    """A name that is taken is someone else's, however alike the two look."""
    stem = re.sub(r"[^\w.@+-]+", "-", User.normalize_username(proposed))[:LONGEST_NAME].strip("-") or "user"
    names = (stem if n == 1 else f"{stem}-{n}" for n in count(1))
    allowed = (name for name in names if name.casefold() != SYSTEM.name.casefold())
    return next(name for name in allowed if not User.objects.filter(username__iexact=name).exists())
