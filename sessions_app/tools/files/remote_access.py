"""How the server's git reaches a remote: with which proxy, authorities and credential."""

import base64
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

from sessions_app.tools.base import ToolError
from sessions_app.tools.config import TOOLS
from sessions_app.tools.files.git import Git, GitFailed
from sessions_app.tools.files.remotes import Remote
from sessions_app.tools.network import connections, credentials, egress
from sessions_app.tools.sandbox import processes

# The operator's own git config and ssh agent hold the credentials that the config does not name.
_CREDENTIAL_VARIABLES = ("SSH_AUTH_SOCK", "XDG_CONFIG_HOME", "GIT_SSH_COMMAND", "GIT_SSL_CAINFO")
_PROXY_VARIABLES = tuple(
    spelling
    for name in ("https_proxy", "http_proxy", "all_proxy", "no_proxy")
    for spelling in (name, name.upper())
)
# Once it is refused it is given no more, or Git LFS would try it again without end.
_GIVE_PASSWORD = (
    """!f() { case "$1" in erase) : > "$CORREX_GIT_REFUSED";; """
    """get) [ -e "$CORREX_GIT_REFUSED" ] || printf 'password=%s\\n' "$CORREX_GIT_PASSWORD";; esac; }; f"""
)
_WANTS_A_PASSWORD = re.compile(
    r"could not read (Username|Password)|Authentication (failed|required)|credentials for .* not found"
)
_REDIRECTED = re.compile(r"returned error: 30\d")


@dataclass(frozen=True)
class Access:
    """On behalf of the workspace at `root`, with the credential that its settings name."""

    git: Git
    git_folder: Path
    root: Path
    credential: str | None

    def run(self, remote: Remote, work: Callable[[Git], object], *, is_lfs: bool = False) -> None:
        """Do `work` with a git that can reach the remote. It is done again if it could not sign in."""
        with tempfile.TemporaryDirectory(prefix="correx-git-") as scratch:
            git = replace(self.git, env=self._environment(remote, Path(scratch)))
            name = credential_for(remote, self.credential)
            try:
                if name is None:
                    work(git)
                else:
                    _sign_in(git, remote, credentials.find(name), work, is_lfs)
            except GitFailed as error:
                raise GitFailed(f"{error} {self._advice(remote, name, error)}".strip()) from error

    def _advice(self, remote: Remote, name: str | None, error: GitFailed) -> str:
        if name and _REDIRECTED.search(error.message):
            return "A credential follows no redirect: set the remote's URL to where it leads."
        if not (remote.over_http and _WANTS_A_PASSWORD.search(error.message)):
            return ""
        if name:
            return f"The remote did not accept the credential {name!r}."
        if self.credential:
            refusal = credentials.find(self.credential).refusal(*remote.over_http)
            return f"The workspace's credential {self.credential!r} {refusal}."
        return "The workspace can name a `credential` in Correx's config.toml."

    def _environment(self, remote: Remote, scratch: Path) -> dict[str, str]:
        env = processes.bare_environment(*_CREDENTIAL_VARIABLES)
        for variable in ("HOME", "XDG_CONFIG_HOME"):
            if variable in env and Path(env[variable]).resolve().is_relative_to(self.root):
                raise ToolError(f"The workspace contains the server's {variable}, and so its git config.")
        if remote.over_http and (authorities := connections.authorities()):
            (scratch / "authorities").write_bytes(authorities)
            env |= dict.fromkeys(("GIT_SSL_CAINFO", "GIT_PROXY_SSL_CAINFO"), str(scratch / "authorities"))
        own = {"GIT_DIR": str(self.git_folder), "GIT_ALLOW_PROTOCOL": "file:ssh:https:http"}
        own |= {"GIT_LFS_SKIP_SMUDGE": "1", "CORREX_GIT_REFUSED": str(scratch / "refused")}
        return _proxy_variables(remote) | env | own


def credential_for(remote: Remote, name: str | None) -> str | None:
    """The name of a workspace's credential, if it goes to this remote. One that is not set is an error."""
    if name is None or remote.over_http is None:
        return None
    credential = credentials.find(name)
    if credential.refusal(*remote.over_http):
        return None
    credential.secret()
    return name


def _sign_in(
    git: Git, remote: Remote, credential: credentials.Credential, work: Callable[[Git], object], is_lfs: bool
) -> None:
    """Some servers take a token as a header. Others, GitHub and GitLab among them, only as a password."""
    assert remote.over_http
    scheme, host, port = remote.over_http
    origin = f"{scheme}://{egress.joined(host, port)}".removesuffix(f":{connections.PORTS[scheme]}")
    # The operator's own helpers are left out, since git tells them to forget a password after a failure.
    git = git.with_config({"credential.helper": "", "core.askPass": "", "http.followRedirects": "false"})
    # Git LFS drops only this one header when it follows a redirect.
    if not is_lfs or credential.header_name.lower() == "authorization":
        try:
            work(git.with_config({f"http.{origin}/.extraHeader": ": ".join(credential.as_header())}))
        except GitFailed as error:
            if not _WANTS_A_PASSWORD.search(error.message):
                raise
        else:
            return
    git = replace(git, env={**git.env, "CORREX_GIT_PASSWORD": credential.secret().split()[-1]})
    keys = f"credential.{origin}"
    work(git.with_config({f"{keys}.helper": _GIVE_PASSWORD, f"{keys}.username": "x-access-token"}))


def _proxy_variables(remote: Remote) -> dict[str, str]:
    """The config's proxy or, if it has none, the one that git would use in the server's own shell."""
    config = TOOLS.current()
    if config.proxy is None:
        return processes.bare_environment(*_PROXY_VARIABLES)
    if not (address := remote.over_http and config.proxy_for(*remote.over_http[1:])):
        return {}
    if login := config.route().proxy_authorization:
        address = address.replace("://", f"://{_as_userinfo(login)}@", 1)
    return {"http_proxy": address, "https_proxy": address}


def _as_userinfo(authorization: str) -> str:
    scheme, _, encoded = authorization.partition(" ")
    with suppress(ValueError):
        if scheme.lower() == "basic":
            user, _, password = base64.b64decode(encoded.strip(), validate=True).partition(b":")
            return f"{quote(user, safe='')}:{quote(password, safe='')}"
    raise ToolError("Git can sign in to a proxy only if Proxy-Authorization is Basic and a login in Base64.")
