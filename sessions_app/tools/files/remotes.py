"""Where a repository's remote is."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from sessions_app.tools.base import ToolError
from sessions_app.tools.files.git import Git
from sessions_app.tools.network.connections import PORTS

_HOST = r"(?P<host>[A-Za-z0-9][A-Za-z0-9._-]*|\[[0-9A-Fa-f:]+\])"
_URL = re.compile(rf"(?P<scheme>https?|ssh)://(?P<login>[^/@\s\\?#]+@)?{_HOST}(?::(?P<port>\d{{1,5}}))?/\S*")
_SCP_STYLE = re.compile(rf"(?:\w[\w.-]*@)?{_HOST}:(?!:|//)\S+")


@dataclass(frozen=True)
class Remote:
    url: str
    # With no credentials in it.
    shown: str
    host: str | None = None
    # The scheme, host and port, unless it is reached by ssh or is a folder.
    over_http: tuple[str, str, int] | None = None


def parse_remote(url: str, relative_to: Path) -> Remote:
    if found := _URL.fullmatch(url):
        shown = url.replace(found["login"], "", 1) if found["login"] and url.startswith("http") else url
        scheme, host = found["scheme"], found["host"].strip("[]").lower()
        over_http = (scheme, host, int(found["port"] or PORTS[scheme])) if scheme in PORTS else None
        return Remote(url, shown, host, over_http)
    if found := _SCP_STYLE.fullmatch(url):
        return Remote(url, url, found["host"].strip("[]").lower())
    path = unquote(url.removeprefix("file://")) if url.startswith("file:///") else url
    if ":" in path.partition("/")[0] or not path.isprintable():
        raise ToolError("The remote's URL is not supported: it must be https, http, ssh or a local path.")
    real = os.path.realpath(relative_to / path)
    return Remote(real, real)


def config_of(git_folder: Path, git: Git, name: str = "config") -> dict[str, str]:
    """A repository's config, read as data. Nothing in it is obeyed."""
    if (config := git_folder / name).is_symlink():
        raise ToolError("The repository's config is a link, which is not followed.")
    return listed(git, "--file", str(config))


def listed(git: Git, *source: str) -> dict[str, str]:
    items = (git.ask("config", *source, "--no-includes", "-z", "--list") or "").split("\0")
    return {key: value for key, _, value in (item.partition("\n") for item in items) if key}


def names_in(config: dict[str, str]) -> list[str]:
    return sorted({found[1] for key in config if (found := re.fullmatch(r"remote\.(.+)\.(push)?url", key))})


def find(name: str, config: dict[str, str], git_folder: Path, *, to_push: bool) -> Remote:
    url = (to_push and config.get(f"remote.{name}.pushurl")) or config.get(f"remote.{name}.url")
    if not url:
        known = ", ".join(names_in(config))[:500] or "none"
        raise ToolError(f"There is no remote {name!r}. The remotes are: {known}.")
    return parse_remote(url, git_folder.parent if git_folder.name == ".git" else git_folder)
