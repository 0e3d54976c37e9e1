"""The tables of config.toml that concern tools."""

import os
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, HttpUrl, IPvAnyNetwork, model_validator

from events_app.common.actors import GroupName
from events_app.common.config.sections import ConfigSection
from events_app.common.config.toml import AbsolutePath, Table
from events_app.common.durations import Duration
from events_app.common.network import NetworkSettings
from events_app.payloads.calls import Tier
from sessions_app.tools.network import egress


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
VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Word = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Command = Annotated[tuple[Word, ...], Field(min_length=1)]
HostEntry = Annotated[str, AfterValidator(egress.checked_entry)]
# No double underscore: one separates a server's name from its tool's.
ServerName = Annotated[str, Field(pattern=r"^[A-Za-z0-9]+([_-][A-Za-z0-9]+)*$", max_length=32)]


class ToolSettings(NetworkSettings):
    """How tools run. Here `headers` takes only `Proxy-Authorization`."""

    sandbox: Literal["auto", "required", "off"] = "auto"
    """With no bubblewrap, `auto` asks before each command and `required` refuses it. With `off`,
    commands run with no sandbox, and the policy alone decides."""
    bubblewrap: Word = "bwrap"
    """The name or path of the bubblewrap program."""
    read_only: tuple[Annotated[AbsolutePath, AfterValidator(_mountable)], ...] = ()
    """More folders that commands can read in the sandbox."""
    env: dict[VariableName, Word] = {}
    """More environment variables for commands."""
    timeout: Duration = timedelta(minutes=10)
    """The longest that one call may run."""
    concurrency: Annotated[int, Field(ge=1, le=100_000, strict=True)] | None = None
    """The most calls that one process runs at once."""
    max_output: Annotated[int, Field(ge=1000, le=1_000_000, strict=True)] = 30_000
    """How many characters of a result a model is given."""
    max_memory: Size | None = None
    """A command's memory, such as `8GiB`. By default it is half of the machine's."""
    max_tmp: Size | None = None
    """The size of a command's `/tmp`. By default it is half of `max_memory`, and at most 4 GiB."""
    max_processes: Annotated[int, Field(ge=8, le=1_000_000, strict=True)] = 4096
    """How many processes and threads a command may have."""
    private_addresses: tuple[IPvAnyNetwork, ...] = ()
    """The private networks that calls may reach, such as `10.0.0.0/8`."""
    no_proxy: tuple[HostEntry, ...] = ()
    """The hosts that are reached directly, though there is a `proxy`."""
    ranking: Literal["lexical", "semantic"] = "lexical"
    """How `repo_map` orders files. `semantic` needs the extra `embeddings`."""
    git_name: Word = "Correx"
    """The name on the commits that commands make."""
    git_email: Word = "correx@localhost"
    """The email address on those commits."""

    @model_validator(mode="after")
    def _headers_are_for_the_proxy(self) -> Self:
        if any(name.lower() != "proxy-authorization" for name in self.headers):
            raise ValueError("`headers` takes only Proxy-Authorization; for a host, add [credentials.NAME]")
        if (self.headers or self.no_proxy) and not self.proxy:
            raise ValueError("`headers` and `no_proxy` go with `proxy`")
        return self

    def proxy_for(self, host: str, port: int) -> str | None:
        if self.proxy is None or egress.AllowList(self.no_proxy).lists(host, port):
            return None
        # To a proxy on another machine, loopback would be that machine's own.
        is_elsewhere = not egress.is_loopback(urlsplit(self.proxy).hostname or "")
        return None if is_elsewhere and egress.is_loopback(host) else self.proxy


class McpToolSettings(Table):
    """What differs for one of a server's tools."""

    tier: Tier | None = None
    """What it can do, from T0 (nothing) to T4 (act irreversibly outside)."""
    idempotent: bool | None = None
    """Whether a call can safely be made twice."""


class McpServer(NetworkSettings):
    """An MCP server, whose tools are named `server__tool`."""

    command: Command | None = None
    """The program to start, and its arguments. Give this or `url`."""
    url: HttpUrl | None = None
    """The address of a server that speaks HTTP."""
    env: dict[VariableName, Word] = {}
    """Environment variables for `command`."""
    pass_env: tuple[VariableName, ...] = ()
    """Those of Correx's own variables that `command` gets. Their values are masked."""
    token_env: VariableName | None = None
    """The environment variable that holds a bearer token for `url`."""
    timeout: Duration = timedelta(minutes=1)
    """The longest that one call may take."""
    tier: Tier = Tier.T4
    """What its tools can do, from T0 (nothing) to T4 (act irreversibly outside)."""
    idempotent: bool = False
    """Whether its calls can safely be made twice."""
    tools: dict[str, McpToolSettings] = {}
    """Settings for single tools, by the server's own name for each."""
    gateway: bool = False
    """Whether outside MCP clients may call it through Correx."""
    team: GroupName | None = None
    """Only this group starts sessions that use it, and sees them."""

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
    """A language server for the `diagnostics` tool."""

    command: Command
    """The program to start, and its arguments."""
    extensions: Annotated[tuple[Annotated[str, Field(pattern=r"^\.[^./]+$")], ...], Field(min_length=1)]
    """The files that it checks, such as `.py`."""
    language: str | None = None
    """The language id that it is told."""
    timeout: Duration = timedelta(seconds=30)
    """How long to wait for its findings."""


TOOLS = ConfigSection("tools", ToolSettings)
MCP_SERVERS = ConfigSection("mcp_servers", dict[ServerName, McpServer])
LANGUAGE_SERVERS = ConfigSection("language_servers", dict[str, LanguageServer])
