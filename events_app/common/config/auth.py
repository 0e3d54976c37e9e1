"""The `[auth]` table of config.toml: how people sign in."""

from datetime import timedelta
from ipaddress import ip_address
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, model_validator

from events_app.common.actors import GroupName, Role
from events_app.common.config.sections import ConfigSection
from events_app.common.config.toml import Table, as_list
from events_app.common.durations import Duration
from events_app.common.network import NetworkSettings

_DISCOVERY = "/.well-known/openid-configuration"


def _issuer(text: str) -> str:
    parts = urlsplit(text := text.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.fragment:
        raise ValueError('expected the address of the provider, such as "https://login.example.com"')
    if parts.scheme == "http" and not _is_loopback(parts.hostname):
        raise ValueError("a provider that is not on this machine needs https")
    if text.endswith(_DISCOVERY):
        raise ValueError(f"leave out {_DISCOVERY}")
    return text


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


Text = Annotated[str, Field(min_length=1, max_length=500)]


class OidcSettings(NetworkSettings):
    """The OpenID Connect provider that people sign in with."""

    issuer: Annotated[
        Text,
        AfterValidator(_issuer),
        Field(
            description="The provider's address, without `/.well-known/openid-configuration`. "
            "It needs `https`, unless it is on loopback."
        ),
    ]
    client_id: Text = Field(description="The id that the provider gave Correx.")
    client_secret_env: str = Field(
        pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", description="The variable that holds the client's secret."
    )
    groups_claim: Text = Field(
        "groups",
        description="The claim that lists a person's groups, or a path such as `realm_access.roles`. "
        "If the ID token lacks it, the userinfo endpoint is asked.",
    )
    roles: dict[Text, Annotated[tuple[Role, ...], BeforeValidator(as_list)]] = Field(
        min_length=1, description="The roles that each of the provider's groups gives."
    )
    groups: dict[Text, GroupName] = Field(
        {},
        description="Correx's name for a group of the provider's, such as one that is sent as an id or has "
        "a space in it. No other group of the provider's then counts under that name.",
    )
    scopes: tuple[Annotated[str, Field(pattern=r"^[!#-\[\]-~]+$")], ...] | None = Field(
        None,
        description="What to ask for besides `openid`. By default that is `profile`, `email` and, if the "
        "provider offers it, the scope that is named as `groups_claim`.",
    )
    max_age: Duration = Field(timedelta(days=7), description="How long access lasts after a sign-in.")

    @property
    def discovery_url(self) -> str:
        return self.issuer.rstrip("/") + _DISCOVERY

    def is_issuer(self, issuer: str) -> bool:
        """Providers differ on the closing slash, and people leave it out."""
        return issuer.rstrip("/") == self.issuer.rstrip("/")


class AuthSettings(Table):
    """How people sign in."""

    passwords: StrictBool = Field(True, description="Whether people can sign in with a password.")
    oidc: OidcSettings | None = Field(None, description="Single sign-on with OpenID Connect.")

    @model_validator(mode="after")
    def _some_way_in(self) -> Self:
        if not (self.passwords or self.oidc):
            raise ValueError("with `passwords = false` and no [auth.oidc], nobody could sign in")
        return self

    @property
    def secret_variables(self) -> list[str]:
        return [self.oidc.client_secret_env, *self.oidc.header_variables] if self.oidc else []


AUTH = ConfigSection("auth", AuthSettings)
