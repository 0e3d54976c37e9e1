from typing import Any

from django.contrib.auth.backends import ModelBackend
from django.contrib.auth.models import User

from correx_site.accounts.selectors import ways_in
from events_app.common.actors import Role
from events_app.common.web.principals import roles_of, why_no_access


class RoleBackend(ModelBackend):
    """Signs people in by password.

    Django's permissions follow from roles alone: an auditor views all, and an admin also changes.
    """

    def user_can_authenticate(self, user: Any) -> bool:
        """Also asked of each cookie, so turning passwords off ends the sign-ins that used one."""
        return ways_in().passwords and not hasattr(user, "identity") and not why_no_access(user)

    def get_user(self, user_id: Any) -> User | None:
        user = User.objects.select_related("identity").filter(pk=user_id).first()
        return user if user and self.user_can_authenticate(user) else None

    def has_perm(self, user_obj: Any, perm: str, obj: Any = None) -> bool:
        roles = self._roles(user_obj)
        return Role.ADMIN in roles or (Role.AUDITOR in roles and perm.partition(".")[2].startswith("view_"))

    def has_module_perms(self, user_obj: Any, app_label: str) -> bool:
        return bool(self._roles(user_obj) & {Role.ADMIN, Role.AUDITOR})

    def _roles(self, user: Any) -> frozenset[Role]:
        # One admin page asks dozens of times, and the user object lasts for one request.
        if not hasattr(user, "cached_roles"):
            user.cached_roles = roles_of(user) if user.is_active else frozenset()
        return frozenset(user.cached_roles)


class VouchedBackend(RoleBackend):
    """Keeps the sign-ins that the provider or the command line vouched for."""

    def authenticate(self, *arguments: Any, **credentials: Any) -> None:
        return None

    def user_can_authenticate(self, user: Any) -> bool:
        return not why_no_access(user)
