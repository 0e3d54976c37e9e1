"""Tokens and cookies. Authenticating only reads, so it never waits for a writer."""

from dataclasses import replace

from django.contrib.auth import get_user
from django.contrib.auth.models import User
from django.contrib.sessions.backends.db import SessionStore
from django.http import HttpRequest
from knox.crypto import hash_token
from rest_framework.authentication import BaseAuthentication, SessionAuthentication
from rest_framework.exceptions import PermissionDenied
from rest_framework.request import Request

from correx_site.models import Token
from events_app.common.actors import Principal
from events_app.common.errors import Forbidden
from events_app.common.web.errors import Unauthenticated
from events_app.common.web.principals import principal_for, why_no_access


def by_header(authorization: str) -> tuple[User, Principal]:
    # Not knox's authenticator, which deletes expired tokens as it goes and leaves no event.
    scheme, _, secret = authorization.strip().partition(" ")
    if scheme.lower() != "bearer" or not secret.isascii():
        raise Unauthenticated("The Authorization header must be `Bearer TOKEN`.")
    try:
        token = Token.objects.select_related("user__identity").get(digest=hash_token(secret.strip()))
    except Token.DoesNotExist:
        raise Unauthenticated("This token is not known.") from None
    if (status := token.status) == "suspended":
        raise Unauthenticated(f"This token's user has no access: {why_no_access(token.user)}")
    if status != "active":
        raise Unauthenticated(f"This token is {status}.")
    principal = principal_for(token.user, "token", can_approve=token.can_approve)
    if token.limited_to:
        principal = replace(principal, roles=frozenset(filter(principal.has, token.limited_to)))
    return token.user, principal


def by_session_key(key: str) -> Principal:
    request = HttpRequest()
    request.session = SessionStore(key)
    user = get_user(request)
    if not isinstance(user, User):
        raise Unauthenticated
    return principal_for(user)


def afresh(request: HttpRequest) -> Principal:
    found = Bearer().authenticate(request)
    return found[1] if found else by_session_key(request.session.session_key or "")


class Bearer(BaseAuthentication):
    def authenticate(self, request: HttpRequest) -> tuple[User, Principal] | None:
        header = request.META.get("HTTP_AUTHORIZATION", "")
        # A proxy in front may use Basic authentication of its own, and the browser then has a cookie too.
        if not header or header.lower().startswith("basic "):
            return None
        return by_header(header)


class Cookie(SessionAuthentication):
    def authenticate(self, request: Request) -> tuple[User, Principal] | None:
        user = request._request.user
        if not isinstance(user, User):
            return None
        try:
            # On Django's own request: DRF's would parse the body to look for a form field.
            self.enforce_csrf(request._request)  # type: ignore[arg-type]
        except PermissionDenied as error:
            raise Forbidden(str(error.detail)) from error
        return user, principal_for(user)
