"""Signing in, by password, single sign-on or a link; signing out; and changing one's own password."""

from contextlib import suppress
from ipaddress import ip_address
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.contrib.auth import login, update_session_auth_hash
from django.contrib.auth.forms import PasswordChangeForm
from django.contrib.auth.views import LoginView, LogoutView
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_GET, require_http_methods

from correx_site.accounts import links, provider, services, sign_on
from correx_site.accounts.selectors import ways_in
from correx_site.console.decorators import error_page, page
from events_app.common.config.auth import OidcSettings
from events_app.common.errors import Forbidden, NotFound
from events_app.common.web.access_log import audited
from events_app.common.web.errors import RateLimited
from events_app.common.web.principals import principal_for, principal_of, user_actor

SIGN_ON_SECONDS = 3600

_VOUCHED = "correx_site.accounts.backend.VouchedBackend"


class SignIn(LoginView):
    template_name = "sign_in.html"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(**kwargs) | {"ways_in": ways_in()}

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        with audited("page", "sign in", None) as call:
            _require_passwords()
            form = self.get_form()
            if not form.is_valid():
                # Not the name that was typed, which is sometimes a password.
                call.outcome = "refused"
                return self.form_invalid(form)
            call.actor = user_actor(form.get_user().get_username())
            return self.form_valid(form)


sign_in = SignIn.as_view()
sign_out = LogoutView.as_view()


@require_GET
def begin_sign_on(request: HttpRequest) -> HttpResponse:
    with audited("page", "begin single sign-on", None):
        response = provider.redirect(request, _oidc(), request.build_absolute_uri(reverse("finish_sign_on")))
        request.session["next"] = request.GET.get("next", "")
        if not request.user.is_authenticated:
            request.session.set_expiry(SIGN_ON_SECONDS)
        return response


@require_GET
def finish_sign_on(request: HttpRequest) -> HttpResponse:
    with audited("page", "single sign-on", None) as call:
        oidc = _oidc()
        user = sign_on.admit(provider.returned(request, oidc), oidc)
        call.actor, onward = user_actor(user.username), request.session.pop("next", "")
        login(request, user, _VOUCHED)
        # Or a sign-in in another browser would bring this one's cookie back to life.
        request.session.set_expiry(oidc.max_age)
        is_own = onward.startswith("/") and url_has_allowed_host_and_scheme(onward, allowed_hosts=None)
        if not principal_for(user).may_read and (not is_own or onward == settings.LOGIN_REDIRECT_URL):
            return redirect("/ui/connect")
        return redirect(onward if is_own else settings.LOGIN_REDIRECT_URL)


@require_http_methods(["GET", "POST"])
def sign_in_by_link(request: HttpRequest) -> HttpResponse:
    """Only the button spends the link, since chat programs open links to preview them."""
    with audited("page", "sign in by link", None) as call:
        key = request.GET.get("key", "")
        if request.method == "GET":
            return render(request, "accounts/link.html", {"name": links.holder(key).username})
        user = links.use(key)
        call.actor = user_actor(user.username)
        login(request, user, _VOUCHED)
        return redirect(settings.LOGIN_REDIRECT_URL)


def _oidc() -> OidcSettings:
    if oidc := ways_in().oidc:
        return oidc
    raise NotFound("Single sign-on is not set up. Add [auth.oidc] to config.toml.")


def _require_passwords() -> None:
    if not ways_in().passwords:
        raise Forbidden("Passwords are turned off. Use single sign-on.")


@sensitive_post_parameters()
@page
def change_password(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    _require_passwords()
    services.require_own_account(services.find_user(principal.actor.name))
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
