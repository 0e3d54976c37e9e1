"""Where a repository's remote is, and the environment in which the server's git reaches it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from sessions_app.tools.base import ToolError
from sessions_app.tools.files.git import Git
from sessions_app.tools.sandbox import processes

_HOST = r"(?P<host>[A-Za-z0-9][A-Za-z0-9._-]*|\[[0-9A-Fa-f:]+\])"
_URL = re.compile(rf"(?:https?|ssh)://(?P<login>[^/@\s\\?#]+@)?{_HOST}(?::\d+)?/\S*")
_SCP_STYLE = re.compile(rf"(?:\w[\w.-]*@)?{_HOST}:(?!:|//)\S+")
# The operator's own git config and ssh agent hold the credentials.
_CREDENTIAL_VARIABLES = ("SSH_AUTH_SOCK", "XDG_CONFIG_HOME", "GIT_SSH_COMMAND", "GIT_SSL_CAINFO")


@dataclass(frozen=True)
class Remote:
    url: str
    # With no credentials in it.
    shown: str
    host: str | None = None


def parse_remote(url: str, relative_to: Path) -> Remote:
    if found := _URL.fullmatch(url):
        shown = url.replace(found["login"], "", 1) if found["login"] and url.startswith("http") else url
        return Remote(url, shown, found["host"].strip("[]").lower())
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


def environment(git_folder: Path, root: Path) -> dict[str, str]:
    """For git to reach a remote from `git_folder`, on behalf of the workspace at `root`."""
    env = processes.bare_environment(*_CREDENTIAL_VARIABLES)
    for variable in ("HOME", "XDG_CONFIG_HOME"):
        if variable in env and Path(env[variable]).resolve().is_relative_to(root):
            raise ToolError(f"The workspace contains the server's {variable}, and so its git config.")
    return env | {"GIT_DIR": str(git_folder), "GIT_ALLOW_PROTOCOL": "file:ssh:https:http"}
