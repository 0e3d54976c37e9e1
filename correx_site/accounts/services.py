"""Every change to a user, their roles and groups, or a token, each with its event in the system stream."""

from collections.abc import Collection
from datetime import timedelta
from uuid import UUID, uuid4

from axes.utils import reset as forget_failed_sign_ins
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import Group, User
from django.contrib.auth.password_validation import validate_password
from django.contrib.sessions.models import Session as BrowserSession
from django.core.exceptions import ValidationError
from django.utils import timezone

from approvals_app import departures
from correx_site.accounts.selectors import ways_in
from correx_site.models import Token
from events_app import store
from events_app.common.actors import SYSTEM, Principal, Role, check_group_name
from events_app.common.errors import BadInput, Conflict, Forbidden, NotFound
from events_app.common.web.principals import (
    GROUP_PREFIX,
    groups_of,
    principal_for,
    roles_of,
    user_actor,
    user_id,
    why_no_access,
)
from events_app.envelope import SYSTEM_STREAM
from events_app.payloads import Payload, accounts

MOST_TOKENS = 500


def find_user(name: str) -> User:
    user = User.objects.filter(username=User.normalize_username(name)).first() if name.isprintable() else None
    if user is None:
        raise NotFound(f"There is no user {name!r}. `correx user add` makes one.")
    return user


def require_own_account(user: User) -> None:
    """Another way into a provider's account would outlast the person's place in the company."""
    if hasattr(user, "identity"):
        raise Conflict(f"{user.username} signs in only through {user.identity.issuer}.")


def check_new_name(name: str) -> str:
    """The name as it will be stored."""
    name = User.normalize_username(name)
    try:
        User._meta.get_field("username").clean(name, None)
    except ValidationError as error:
        raise BadInput(
            f"{name!r} cannot be a user's name: use up to 150 letters, digits and @.+-_"
        ) from error
    if name.casefold() == SYSTEM.name.casefold():
        raise BadInput(f"{name!r} cannot be a user's name: the log gives it to what Correx does by itself.")
    # Two names that differ only in case would be taken for one person in the record.
    if taken := User.objects.filter(username__iexact=name).first():
        raise Conflict(f"There is already a user {taken.username}.")
    return name


def add_user(
    principal: Principal,
    name: str,
    roles: Collection[Role],
    password: str | None = None,
    *,
    groups: Collection[str] = (),
) -> User:
    principal.require(Role.ADMIN)
    hashed = _hashed(password)
    with store.writing():
        user = User.objects.create(username=check_new_name(name), password=hashed)
        _assign(user, roles, ())
        name = user.username
        _record(principal, accounts.UserAdded(user_id=user_id(name), username=name, roles=_names(roles)))
        if groups:
            set_groups(principal, name, groups)
    return user


def set_roles(principal: Principal, name: str, roles: Collection[Role]) -> None:
    principal.require(Role.ADMIN)
    with store.writing():
        user = find_user(name)
        name, previous = user.username, _names(roles_of(user))
        if previous != _names(roles):
            _assign(user, roles, groups_of(user))
            if Role.ADMIN in previous:
                _require_an_admin_left(principal)
            changed = accounts.UserRolesChanged(
                user_id=user_id(name), username=name, roles=_names(roles), previous=previous
            )
            _record(principal, changed)


def check_groups(groups: Collection[str]) -> tuple[str, ...]:
    """The names as they will be stored."""
    try:
        return tuple(sorted(set(map(check_group_name, groups))))
    except ValueError as error:
        raise BadInput(str(error)) from error


def set_groups(principal: Principal, name: str, groups: Collection[str]) -> None:
    principal.require(Role.ADMIN)
    groups = check_groups(groups)
    with store.writing():
        user = find_user(name)
        name, previous = user.username, tuple(sorted(groups_of(user)))
        if previous != groups:
            _assign(user, roles_of(user), groups)
            changed = accounts.UserGroupsChanged(
                user_id=user_id(name), username=name, groups=groups, previous=previous
            )
            _record(principal, changed)


def set_enabled(principal: Principal, name: str, *, enabled: bool) -> None:
    principal.require(Role.ADMIN)
    with store.writing():
        user = find_user(name)
        if user.is_active != enabled:
            User.objects.filter(pk=user.pk).update(is_active=enabled)
            if not enabled and Role.ADMIN in roles_of(user):
                _require_an_admin_left(principal)
            change = accounts.UserEnabled if enabled else accounts.UserDisabled
            _record(principal, change(user_id=user_id(user.username), username=user.username))


def set_password(principal: Principal, name: str, password: str) -> User:
    """For an admin, or for the user themselves in a browser. It also lifts a lock-out."""
    _require_self_or_admin(principal, name)
    hashed = _hashed(password)
    with store.writing():
        user = find_user(name)
        require_own_account(user)
        user.password = hashed
        user.save(update_fields=["password"])
        forget_failed_sign_ins(username=user.username)
        _record(
            principal, accounts.UserPasswordChanged(user_id=user_id(user.username), username=user.username)
        )
    return user


def create_token(
    principal: Principal,
    name: str,
    *,
    can_approve: bool = False,
    lifetime: timedelta | None = None,
    roles: Collection[Role] = (),
    token_id: UUID | None = None,
) -> tuple[Token, str]:
    """The token's row and its secret, which cannot be had again.

    A form chooses `token_id` when it is shown, so that sending it twice makes one token.
    """
    if principal.via == "token":
        raise Forbidden("A token cannot make another token.")
    _require_self_or_admin(principal, name)
    if can_approve and roles and not {Role.APPROVER, Role.ADMIN} & set(roles):
        raise BadInput("A token that can approve needs the approver role among its roles.")
    with store.writing():
        user = find_user(name)
        if not user.is_active:
            raise Conflict(f"{user.username} is disabled. `correx user enable` lets them back in.")
        if missing := [role for role in roles if not principal_for(user).has(role)]:
            raise BadInput(f"{user.username} does not have the {missing[0]} role, so their token cannot.")
        if token_id and Token.objects.filter(id=token_id).exists():
            raise Conflict(
                f"This form has already made the token {token_id}, whose secret is shown only once. "
                "If you did not copy it, revoke that token and make another."
            )
        if (held := Token.objects.filter(Token.is_live(), user=user).count()) >= MOST_TOKENS:
            raise Conflict(
                f"{user.username} has {held:,} active tokens, and a user may have at most {MOST_TOKENS}. "
                "Revoke those that are no longer used."
            )
        token, secret = Token.objects.create(
            id=token_id or uuid4(),
            user=user,
            expiry=lifetime,
            can_approve=can_approve,
            roles=",".join(_names(roles)),
        )
        created = accounts.TokenCreated(
            token_id=token.id,
            user_id=user_id(user.username),
            username=user.username,
            can_approve=can_approve,
            expires_at=token.expiry,
            roles=_names(roles),
        )
        _record(principal, created)
    return token, secret


def revoke_token(principal: Principal, token_id: UUID) -> None:
    with store.writing():
        token = Token.objects.select_related("user").filter(id=token_id).first()
        if token is None:
            raise NotFound(f"There is no token {token_id}. `correx token list` shows them.")
        _require_self_or_admin(principal, token.user.username)
        if token.revoked_at is None:
            Token.objects.filter(id=token_id).update(revoked_at=timezone.now())
            name = token.user.username
            _record(principal, accounts.TokenRevoked(token_id=token_id, user_id=user_id(name), username=name))


def end_all_credentials(principal: Principal) -> None:
    """Revoke every token, clear every password and sign every browser out. The accounts stay."""
    principal.require(Role.ADMIN)
    with store.writing():
        for token_id in list(Token.objects.filter(revoked_at=None).values_list("id", flat=True)):
            revoke_token(principal, token_id)
        for user in [user for user in User.objects.all() if user.has_usable_password()]:
            User.objects.filter(pk=user.pk).update(password=_hashed(None))
            name = user.username
            _record(principal, accounts.UserPasswordChanged(user_id=user_id(name), username=name))
        BrowserSession.objects.all().delete()


def _hashed(password: str | None) -> str:
    """Slow on purpose, so call it before taking the log's lock."""
    if password is not None:
        try:
            validate_password(password)
        except ValidationError as error:
            raise BadInput(" ".join(error.messages)) from error
    return make_password(password)


def _require_self_or_admin(principal: Principal, name: str) -> None:
    if (principal.via, principal.actor.id) != ("browser", str(user_id(name))):
        principal.require(Role.ADMIN)


def _require_an_admin_left(principal: Principal) -> None:
    """The command line is always a way back in, and the sign-on provider has the last word on its people."""
    if principal.actor.kind != "user":
        return
    for admin in User.objects.filter(groups__name=Role.ADMIN):
        can_sign_in = (admin.has_usable_password() and ways_in().passwords) or hasattr(admin, "identity")
        if (can_sign_in or admin.username == principal.actor.name) and not why_no_access(admin):
            return
    raise Conflict(
        "That would leave no admin who can sign in, so nothing was saved. Make another admin first."
    )


def _assign(user: User, roles: Collection[Role], groups: Collection[str]) -> None:
    names = [*_names(roles), *(GROUP_PREFIX + group for group in groups)]
    user.groups.set([Group.objects.get_or_create(name=name)[0] for name in names])


def _names(roles: Collection[Role]) -> tuple[str, ...]:
    return tuple(sorted({Role(role).value for role in roles}))


def _record(principal: Principal, change: Payload) -> None:
    store.append(SYSTEM_STREAM, [change], actor=principal.actor, after=None)
    if isinstance(change, accounts.UserRolesChanged | accounts.UserGroupsChanged | accounts.UserDisabled):
        departures.record(user_actor(change.username))
