"""Changes to who may do what. All are in the system stream, and none holds a password or a token."""

from datetime import datetime
from uuid import UUID

from events_app.payloads.base import Payload


class UserAdded(Payload, name="user.added"):
    """An account was made. `user_id` is the `id` of its actor."""

    user_id: UUID
    username: str
    roles: tuple[str, ...]


class UserRolesChanged(Payload, name="user.roles_changed"):
    """A user's roles were replaced."""

    user_id: UUID
    username: str
    roles: tuple[str, ...]
    previous: tuple[str, ...]


class UserGroupsChanged(Payload, name="user.groups_changed"):
    """A user's groups were replaced."""

    user_id: UUID
    username: str
    groups: tuple[str, ...]
    previous: tuple[str, ...]


class UserPasswordChanged(Payload, name="user.password_changed"):
    """A user got a new password, which signed them out of every browser."""

    user_id: UUID
    username: str


class UserSignedOn(Payload, name="user.signed_on"):
    """A single sign-on provider vouched for a user. Their access lasts for `max_age` from now."""

    user_id: UUID
    username: str
    issuer: str
    subject: str


class UserLinkMade(Payload, name="user.link_made"):
    """A link was made that signs a user in once."""

    user_id: UUID
    username: str


class UserDisabled(Payload, name="user.disabled"):
    """A user can no longer sign in or use a token."""

    user_id: UUID
    username: str


class UserEnabled(Payload, name="user.enabled"):
    """A disabled user was let back in."""

    user_id: UUID
    username: str


class TokenCreated(Payload, name="token.created"):
    """An API token was made for a user."""

    token_id: UUID
    user_id: UUID
    username: str
    can_approve: bool
    expires_at: datetime | None
    # The roles that it is limited to. With none, it has all that its user has.
    roles: tuple[str, ...] = ()


class TokenRevoked(Payload, name="token.revoked"):
    """An API token no longer works."""

    token_id: UUID
    user_id: UUID
    username: str
