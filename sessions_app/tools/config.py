"""The tables of config.toml that concern tools."""

import os
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, HttpUrl, IPvAnyNetwork, model_validator

from events_app.common.actors import GroupName
from events_app.common.config.sections import ConfigSection
from events_app.common.config.toml import Table
from events_app.common.durations import Duration
from events_app.common.network import NetworkSettings
from events_app.payloads.calls import Tier
from sessions_app.tools.network import egress


def _absolute(path: Path) -> Path:
    text = str(path)
    if "\0" in text or not text.startswith(("/", "~/")):
        raise ValueError("expected a path that starts with / or ~/")
    return path.expanduser()


def _mountable(path: Path) -> Path:
    if Path(os.path.realpath(path)).parts[1:2] in ((), ("proc",), ("dev",)):
        raise ValueError("mounting /, /proc or /dev would undo the sandbox; list the folders that are needed")
    return path


def _with_unit(given: object) -> object:
    if not isinstance(given, str) or not given.strip().lower().endswith("b"):
        raise ValueError('expected a size with a unit, such as "512MiB" or "8GiB"')
    return given


def _usable_size(size: int) -> int:
    if not 2**20 <= size <= 2**50:
        raise ValueError("a size must be between 1 MiB and 1 PiB")
    return size


Size = Annotated[ByteSize, BeforeValidator(_with_unit), AfterValidator(_usable_size)]
AbsolutePath = Annotated[Path, AfterValidator(_absolute)]
VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Word = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Command = Annotated[tuple[Word, ...], Field(min_length=1)]
HostEntry = Annotated[str, AfterValidator(egress.checked_entry)]
# No double underscore: one separates a server's name from its tool's.
ServerName = Annotated[str, Field(pattern=r"^[A-Za-z0-9]+([_-][A-Za-z0-9]+)*$", max_length=32)]


class ToolSettings(NetworkSettings):
    sandbox: Literal["auto", "required", "off"] = "auto"
    bubblewrap: Word = "bwrap"
    read_only: tuple[Annotated[AbsolutePath, AfterValidator(_mountable)], ...] = ()
    env: dict[VariableName, Word] = {}
    timeout: Duration = timedelta(minutes=10)
    concurrency: Annotated[int, Field(ge=1, le=100_000, strict=True)] | None = None
    max_output: Annotated[int, Field(ge=1000, le=1_000_000, strict=True)] = 30_000
    # Unless they are set, these two follow from the machine's memory.
    max_memory: Size | None = None
    max_tmp: Size | None = None
    max_processes: Annotated[int, Field(ge=8, le=1_000_000, strict=True)] = 4096
    private_addresses: tuple[IPvAnyNetwork, ...] = ()
    # The hosts that are reached directly, though there is a `proxy`.
    no_proxy: tuple[HostEntry, ...] = ()
    ranking: Literal["lexical", "semantic"] = "lexical"
    git_name: Word = "Correx"
    git_email: Word = "correx@localhost"

    @model_validator(mode="after")
    def _headers_are_for_the_proxy(self) -> Self:
        if any(name.lower() != "proxy-authorization" for name in self.headers):
            raise ValueError("`headers` takes only Proxy-Authorization; for a host, add [credentials.NAME]")
        if (self.headers or self.no_proxy) and not self.proxy:
            raise ValueError("`headers` and `no_proxy` go with `proxy`")
        return self


class McpToolSettings(Table):
    tier: Tier | None = None
    idempotent: bool | None = None


class McpServer(NetworkSettings):
    command: Command | None = None
    url: HttpUrl | None = None
    env: dict[VariableName, Word] = {}
    pass_env: tuple[VariableName, ...] = ()
    token_env: VariableName | None = None
    timeout: Duration = timedelta(minutes=1)
    tier: Tier = Tier.T4
    idempotent: bool = False
    tools: dict[str, McpToolSettings] = {}
    # Whether outside MCP clients may call it through Correx.
    gateway: bool = False
    # Only this group starts sessions that use it, and sees them.
    team: GroupName | None = None

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("give either `command` or `url`")
        if self.url and (self.env or self.pass_env):
            raise ValueError("`env` and `pass_env` go with `command`; with `url`, use `token_env`")
        if self.command and self.token_env:
            raise ValueError("`token_env` goes with `url`; with `command`, use `pass_env`")
        if self.command and (self.ca_file or self.proxy or self.headers):
            raise ValueError("`ca_file`, `proxy` and `headers` go with `url`; with `command`, use `env`")
        return self


class LanguageServer(Table):
    command: Command
    extensions: Annotated[tuple[Annotated[str, Field(pattern=r"^\.[^./]+$")], ...], Field(min_length=1)]
    language: str | None = None
    timeout: Duration = timedelta(seconds=30)


TOOLS = ConfigSection("tools", ToolSettings)
MCP_SERVERS = ConfigSection("mcp_servers", dict[ServerName, McpServer])
LANGUAGE_SERVERS = ConfigSection("language_servers", dict[str, LanguageServer])
