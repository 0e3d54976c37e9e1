"""`[credentials.NAME]`: a header that the server adds for certain hosts, and that nobody else sees."""

import os
from typing import Annotated, Self

from pydantic import Field, model_validator

from events_app.common import masking
from events_app.common.actors import GroupName
from events_app.common.config.faults import suggest
from events_app.common.config.sections import ConfigSection
from events_app.common.config.toml import Table
from events_app.common.network import HEADER_NAME
from sessions_app import stand_ins
from sessions_app.tools.base import ToolError
from sessions_app.tools.config import HostEntry, VariableName
from sessions_app.tools.network import egress

# These decide where a request goes or where it ends, so only Correx sets them.
OWN_HEADERS = frozenset(
    (
        *("host", "content-length", "transfer-encoding", "connection", "upgrade", "te", "expect"),
        *("accept-encoding", "proxy-authorization", "proxy-connection"),
    )
)

CredentialName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=100)]


class CredentialUnusable(ToolError):
    code = "credential_unusable"


class Credential(Table):
    """A header that the server adds for certain hosts, and that nobody else sees."""

    hosts: Annotated[tuple[HostEntry, ...], Field(min_length=1)]
    """The only hosts that it is sent to."""
    bearer_env: VariableName | None = None
    """The environment variable that holds a bearer token."""
    header: Annotated[str, Field(pattern=HEADER_NAME)] | None = None
    """The name of another header, in place of `bearer_env`."""
    value_env: VariableName | None = None
    """The environment variable that holds that header's value."""
    team: GroupName | None = None
    """Only a session that is kept to this group can use it."""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if {bool(self.header), bool(self.value_env)} != {not self.bearer_env}:
            raise ValueError("give either `bearer_env`, or both `header` and `value_env`")
        if self.header_name.lower() in OWN_HEADERS:
            raise ValueError(f"{self.header} is not a header that can be set")
        return self

    @property
    def variable(self) -> str:
        return self.bearer_env or self.value_env or ""

    @property
    def header_name(self) -> str:
        return self.header or "Authorization"

    def secret(self) -> str:
        if stand_ins.world:
            return "a case sends nothing"
        value = os.environ.get(self.variable, "").strip()
        if not value:
            raise CredentialUnusable(f"The server's variable {self.variable} is not set.")
        if not (value.isascii() and value.isprintable()):
            raise CredentialUnusable(f"The variable {self.variable} holds characters that no header can.")
        if len(value) < masking.SHORTEST:
            raise CredentialUnusable(
                f"The value of {self.variable} is too short to mask: it needs {masking.SHORTEST} characters."
            )
        return value

    def as_header(self) -> tuple[str, str]:
        return self.header_name, f"Bearer {self.secret()}" if self.bearer_env else self.secret()

    def refusal(self, scheme: str, host: str, port: int) -> str:
        """Why it may not be sent there, if it may not."""
        ports = egress.AllowList(self.hosts).ports_of(host)
        if ports.isdisjoint((None, port)):
            return f"is only for {', '.join(self.hosts)}, and not for {egress.entry_for(host, port)}"
        address = egress.literal(host)
        is_internal = host == "localhost" or (address is not None and not egress.is_public(address))
        # Whoever makes the call chooses the scheme, and could otherwise have the secret sent in the clear.
        if scheme != "https" and not is_internal and (port not in ports or port == 443):
            return f'is sent only over https, unless its `hosts` name the port, as in "{host}:80"'
        return ""


CREDENTIALS = ConfigSection("credentials", dict[CredentialName, Credential])


def find(name: str) -> Credential:
    configured = CREDENTIALS.current()
    if name not in configured and stand_ins.world and (hosts := stand_ins.world.credentials.get(name)):
        return Credential(hosts=hosts, bearer_env="UNUSED")
    if name not in configured:
        open_to_all = [known for known, table in configured.items() if not table.team]
        hint = suggest(name[:100], open_to_all) or "add [credentials.NAME] to config.toml"
        raise CredentialUnusable(f"There is no credential {name[:100]!r} ({hint}).")
    return configured[name]


def usable_for(name: str, scheme: str, host: str, port: int) -> Credential:
    """The credential, if it is set and may be sent there."""
    credential = find(name)
    if refusal := credential.refusal(scheme, host, port):
        raise CredentialUnusable(f"The credential {name!r} {refusal}.")
    credential.secret()
    return credential
