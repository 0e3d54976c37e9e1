from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib import admin
from django.contrib.admin.apps import AdminConfig
from django.http import HttpRequest, HttpResponse

from events_app.common.actors import Role
from events_app.common.errors import Forbidden


class RoleAdminConfig(AdminConfig):
    default_site = "correx_site.admin_site.RoleAdminSite"


class RoleAdminSite(admin.AdminSite):
    """Entered by role, through Correx's one sign-in page.

    Django loads this module before any model, hence the imports inside the methods.
    """

    site_header = site_title = "Correx"
    index_title = "The record"
    site_url = "/ui/"

    def has_permission(self, request: HttpRequest) -> bool:
        from events_app.common.web.principals import principal_of

        return request.user.is_active and principal_of(request).has(Role.AUDITOR)

    def admin_view(self, view: Callable[..., Any], cacheable: bool = False) -> Any:
        """Every view is also a `page`, with its audit line and rate limit."""
        from correx_site.console.decorators import page

        stock = super().admin_view(view, cacheable)

        @wraps(stock)
        def for_auditors(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
            if not self.has_permission(request):
                raise Forbidden("The admin needs the auditor role.")
            return stock(request, *args, **kwargs)

        return page(for_auditors)

    def login(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        from django.contrib.auth.views import redirect_to_login

        return redirect_to_login(request.GET.get("next", "/admin/"))

    def password_change(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> Any:
        from django.shortcuts import redirect

        return redirect("change_password")
