"""Every change to a user, a role or a token, each with its event in the system stream."""

from collections.abc import Collection
from datetime import timedelta
from uuid import UUID

from axes.utils import reset as forget_failed_sign_ins
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import Group, User
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.utils import timezone

from correx_site.models import Token
from events_app import store
from events_app.common.actors import Principal, Role
from events_app.common.errors import BadInput, Conflict, NotFound
from events_app.common.web.principals import roles_of, user_id
from events_app.envelope import SYSTEM_STREAM
from events_app.payloads import Payload, accounts


def find_user(name: str) -> User:
    user = User.objects.filter(username=User.normalize_username(name)).first() if name.isprintable() else None
    if user is None:
        raise NotFound(f"There is no user {name!r}. `correx user add` makes one.")
    return user


def check_new_name(name: str) -> str:
    """The name as it will be stored."""
    name = User.normalize_username(name)
    try:
        User._meta.get_field("username").clean(name, None)
    except ValidationError as error:
        raise BadInput(
            f"{name!r} cannot be a user's name: use up to 150 letters, digits and @.+-_"
        ) from error
    # Two names that differ only in case would be taken for one person in the record.
    if taken := User.objects.filter(username__iexact=name).first():
        raise Conflict(f"There is already a user {taken.username}.")
    return name


def add_user(principal: Principal, name: str, roles: Collection[Role], password: str | None = None) -> User:
    principal.require(Role.ADMIN)
    hashed = _hashed(password)
    with store.writing():
        user = User.objects.create(username=check_new_name(name), password=hashed)
        _assign(user, roles)
        name = user.username
        _record(principal, accounts.UserAdded(user_id=user_id(name), username=name, roles=_names(roles)))
    return user


def set_roles(principal: Principal, name: str, roles: Collection[Role]) -> None:
    principal.require(Role.ADMIN)
    with store.writing():
        user = find_user(name)
        name, previous = user.username, _names(roles_of(user))
        if previous != _names(roles):
            _assign(user, roles)
            changed = accounts.UserRolesChanged(
                user_id=user_id(name), username=name, roles=_names(roles), previous=previous
            )
            _record(principal, changed)


def set_enabled(principal: Principal, name: str, *, enabled: bool) -> None:
    principal.require(Role.ADMIN)
    with store.writing():
        user = find_user(name)
        if user.is_active != enabled:
            User.objects.filter(pk=user.pk).update(is_active=enabled)
            change = accounts.UserEnabled if enabled else accounts.UserDisabled
            _record(principal, change(user_id=user_id(user.username), username=user.username))


def set_password(principal: Principal, name: str, password: str) -> User:
    """For an admin, or for the user themselves in a browser. It also lifts a lock-out."""
    if (principal.via, principal.actor.id) != ("browser", str(user_id(name))):
        principal.require(Role.ADMIN)
    hashed = _hashed(password)
    with store.writing():
        user = find_user(name)
        user.password = hashed
        user.save(update_fields=["password"])
        forget_failed_sign_ins(username=user.username)
        _record(
            principal, accounts.UserPasswordChanged(user_id=user_id(user.username), username=user.username)
        )
    return user


def create_token(
    principal: Principal, name: str, *, can_approve: bool = False, lifetime: timedelta | None = None
) -> tuple[Token, str]:
    """The token's row and its secret, which cannot be had again."""
    principal.require(Role.ADMIN)
    with store.writing():
        user = find_user(name)
        if not user.is_active:
            raise Conflict(f"{user.username} is disabled. `correx user enable` lets them back in.")
        token, secret = Token.objects.create(user=user, expiry=lifetime, can_approve=can_approve)
        created = accounts.TokenCreated(
            token_id=token.id,
            user_id=user_id(user.username),
            username=user.username,
            can_approve=can_approve,
            expires_at=token.expiry,
        )
        _record(principal, created)
    return token, secret


def revoke_token(principal: Principal, token_id: UUID) -> None:
    principal.require(Role.ADMIN)
    with store.writing():
        token = Token.objects.select_related("user").filter(id=token_id).first()
        if token is None:
            raise NotFound(f"There is no token {token_id}. `correx token list` shows them.")
        if token.revoked_at is None:
            Token.objects.filter(id=token_id).update(revoked_at=timezone.now())
            name = token.user.username
            _record(principal, accounts.TokenRevoked(token_id=token_id, user_id=user_id(name), username=name))


def _hashed(password: str | None) -> str:
    """Slow on purpose, so call it before taking the log's lock."""
    if password is not None:
        try:
            validate_password(password)
        except ValidationError as error:
            raise BadInput(" ".join(error.messages)) from error
    return make_password(password)


def _assign(user: User, roles: Collection[Role]) -> None:
    user.groups.set([Group.objects.get_or_create(name=name)[0] for name in _names(roles)])


def _names(roles: Collection[Role]) -> tuple[str, ...]:
    return tuple(sorted({Role(role).value for role in roles}))


def _record(principal: Principal, change: Payload) -> None:
    store.append(SYSTEM_STREAM, [change], actor=principal.actor, after=None)
