from typing import Any

from django.contrib.auth.backends import ModelBackend

from events_app.common.actors import Role
from events_app.common.web.principals import roles_of


class RoleBackend(ModelBackend):
    """Django's permissions follow from roles alone: an auditor views all, and an admin also changes."""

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
