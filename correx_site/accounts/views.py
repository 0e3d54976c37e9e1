"""Signing in and out, and changing one's own password."""

from contextlib import suppress
from ipaddress import ip_address
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.forms import PasswordChangeForm
from django.contrib.auth.views import LoginView, LogoutView
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.debug import sensitive_post_parameters

from correx_site.accounts import services
from correx_site.console.decorators import error_page, page
from events_app.common.web.access_log import audited
from events_app.common.web.errors import RateLimited
from events_app.common.web.principals import principal_of, user_actor


class SignIn(LoginView):
    template_name = "sign_in.html"

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        with audited("page", "sign in", None) as call:
            form = self.get_form()
            if not form.is_valid():
                # Not the name that was typed, which is sometimes a password.
                call.outcome = "refused"
                return self.form_invalid(form)
            call.actor = user_actor(form.get_user().get_username())
            return self.form_valid(form)


sign_in = SignIn.as_view()
sign_out = LogoutView.as_view()


@sensitive_post_parameters()
@page
def change_password(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    form = PasswordChangeForm(services.find_user(principal.actor.name), request.POST or None)
    if not form.is_valid():
        return render(request, "accounts/change_password.html", {"form": form})
    request.user = services.set_password(principal, principal.actor.name, form.cleaned_data["new_password1"])
    update_session_auth_hash(request, request.user)
    messages.success(request, "Your password is changed.")
    return redirect(settings.LOGIN_REDIRECT_URL)


def client_address(request: HttpRequest) -> str | None:
    """Behind the proxy, the last forwarded address: a client can write all the others itself."""
    forwarded = request.headers.get("X-Forwarded-For", "") if settings.SECURE_PROXY_SSL_HEADER else ""
    for address in (forwarded.rpartition(",")[2].strip(), request.META.get("REMOTE_ADDR", "")):
        with suppress(ValueError):
            return str(ip_address(address.partition("%")[0]))
    return None


def locked_out(request: HttpRequest, *_: Any) -> HttpResponse:
    minutes = settings.AXES_COOLOFF_TIME.seconds // 60
    return error_page(request, RateLimited(f"Too many failed sign-ins. Try again in {minutes} minutes."))
