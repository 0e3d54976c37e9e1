"""Talking to the OpenID Connect provider. Authlib checks the state, the nonce, PKCE and the ID token."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest, HttpResponse

from events_app.common.config.auth import AUTH, OidcSettings
from events_app.common.doctor import Finding
from events_app.common.errors import CorrexError, Forbidden
from events_app.common.masking import clean
from events_app.common.network import put_on_route, root_cause

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 10
LONGEST_SUBJECT = 255


class ProviderFailed(CorrexError):
    code = "sign_on_failed"
    status = 502


@dataclass(frozen=True)
class Person:
    """What the provider vouches for. `name` is only a proposal for a new account's name."""

    issuer: str
    subject: str
    name: str
    groups: frozenset[str]


def redirect(request: HttpRequest, settings: OidcSettings, callback: str) -> HttpResponse:
    with _explained(settings):
        client = _client(settings)
        offered = client.load_server_metadata().get("scopes_supported") or ()
        # Some providers send groups only when asked, and others refuse a scope that they do not know.
        usual = ["profile", "email", *[settings.groups_claim] * (settings.groups_claim in offered)]
        scopes = dict.fromkeys(["openid", *(usual if settings.scopes is None else settings.scopes)])
        response: HttpResponse = client.authorize_redirect(request, callback, scope=" ".join(scopes))
    return response


def returned(request: HttpRequest, settings: OidcSettings) -> Person:
    """The person whom the provider has sent back."""
    with _explained(settings):
        client = _client(settings)
        token = client.authorize_access_token(request)
        # Authlib puts the checked claims under this key, but only if there was an ID token to check.
        if "id_token" not in token:
            raise ProviderFailed("The provider sent no ID token.")
        claims = dict(token["userinfo"])
        if _claim(claims, settings.groups_claim) is None and "userinfo_endpoint" in client.server_metadata:
            claims = dict(client.userinfo(token=token)) | claims
    return person_in(claims, settings)


def person_in(claims: Mapping[str, Any], settings: OidcSettings) -> Person:
    subject, groups = claims["sub"], _claim(claims, settings.groups_claim)
    if not (isinstance(subject, str) and 0 < len(subject) <= LONGEST_SUBJECT and subject.isprintable()):
        raise ProviderFailed("The provider's `sub` claim is not a usable id.")
    if groups is None and settings.groups_claim in (claims.get("_claim_names") or ()):
        raise ProviderFailed(
            "You are in too many groups for the provider to send them. An admin can have it send only "
            "those that are assigned to Correx."
        )
    listed = groups if isinstance(groups, list) else [groups]
    names = (claims.get(key) for key in ("preferred_username", "email", "name"))
    return Person(
        issuer=claims["iss"],
        subject=subject,
        name=next((name for name in names if name and isinstance(name, str)), subject),
        groups=frozenset(str(group) for group in listed if isinstance(group, str | int)),
    )


def check_single_sign_on() -> Iterator[Finding]:
    if settings := AUTH.current().oidc:
        with _explained(settings):
            _client(settings).fetch_jwk_set()
        yield Finding("single sign-on", True, f"{settings.issuer} answers")


def _claim(claims: Mapping[str, Any], name: str) -> Any:
    """A name may be an address, with dots of its own, or a path such as `realm_access.roles`."""
    found: Any = claims
    for key in [name] if name in claims else name.split("."):
        found = found.get(key) if isinstance(found, Mapping) else None
    return found


def _client(settings: OidcSettings) -> Any:
    """A new client each time, so that a change of the config, or of the provider's keys, holds at once."""
    from authlib.integrations.django_client import OAuth

    if not (secret := os.environ.get(settings.client_secret_env, "").strip()):
        raise ProviderFailed(f"The server's variable {settings.client_secret_env} is not set.")
    client = OAuth().register(
        "oidc",
        client_id=settings.client_id,
        client_secret=secret,
        server_metadata_url=settings.discovery_url,
        client_kwargs={"code_challenge_method": "S256", "default_timeout": TIMEOUT_SECONDS},
    )
    client.client_cls = _session_class(settings)
    return client


def _session_class(settings: OidcSettings) -> type:
    """Authlib's HTTP client, on the route that the config gives and with nothing from the environment."""
    from authlib.integrations.requests_client import OAuth2Session

    route, headers = settings.route(), settings.request_headers()

    class Session(OAuth2Session):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, headers=headers, **options)
            put_on_route(self, route)

    return Session


@contextmanager
def _explained(settings: OidcSettings) -> Iterator[None]:
    from authlib.common.errors import AuthlibBaseError
    from authlib.integrations.base_client import MismatchingStateError
    from joserfc.errors import JoseError
    from requests import RequestException

    try:
        yield
    except MismatchingStateError as error:
        raise Forbidden("That sign-in was begun in another browser, or too long ago. Try again.") from error
    except AuthlibBaseError as error:
        logger.warning("Single sign-on failed: %s", clean(repr(str(error))[:500]))
        if error.error == "access_denied":
            raise Forbidden("The provider did not let you sign in.") from error
        # Anyone can put an error's words in a link, so only the log repeats them.
        raise ProviderFailed("The provider's answer was refused. The server's log has the cause.") from error
    except RequestException as error:
        raise ProviderFailed(clean(f"{settings.issuer} cannot be used: {root_cause(error)}")) from error
    except (JoseError, RuntimeError, LookupError, ValueError, TypeError, AttributeError) as error:
        logger.warning("Single sign-on failed", exc_info=True)
        raise ProviderFailed(f"{settings.issuer} does not answer as an OpenID Connect provider.") from error
