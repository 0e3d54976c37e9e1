"""`git_push`."""

import os
import re
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from pydantic import Field

from events_app.common import masking
from events_app.common.values import JsonObject
from events_app.payloads.calls import Capability, Intent, ProposedCall, Tier
from events_app.payloads.tools import BranchPushed
from sessions_app import workspaces
from sessions_app.tools.base import (
    InvalidArguments,
    Outdated,
    ToolCancelled,
    ToolContext,
    ToolError,
    ToolResult,
    ToolTimedOut,
)
from sessions_app.tools.config import TOOLS
from sessions_app.tools.files import git as gits
from sessions_app.tools.files import paths
from sessions_app.tools.files.git import Git, GitFailed
from sessions_app.tools.sandbox import processes
from sessions_app.tools.typed import Arguments, TypedTool

LONGEST_PREVIEW = 2**20
ASKING_SECONDS = 30
MOST_TIPS = 1000
EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"

_UP_TO_DATE = re.compile(r"^=\t", re.MULTILINE)
_MAY_ARRIVE = "The push may still reach the remote; look there before repeating it."
_HOST = r"(?P<host>[A-Za-z0-9][A-Za-z0-9._-]*|\[[0-9A-Fa-f:]+\])"
_URL = re.compile(rf"(?:https?|ssh)://(?P<login>[^/@\s\\?#]+@)?{_HOST}(?::\d+)?/\S*")
_SCP_STYLE = re.compile(rf"(?:\w[\w.-]*@)?{_HOST}:(?!:|//)\S+")
# The operator's own git config and ssh agent hold the credentials.
_CREDENTIAL_VARIABLES = ("SSH_AUTH_SOCK", "XDG_CONFIG_HOME", "GIT_SSH_COMMAND", "GIT_SSL_CAINFO")


class PushArguments(Arguments):
    remote: str = Field("origin", pattern=r"^[A-Za-z0-9][\w.-]{0,99}$", description="The name of a remote")
    branch: str = Field("", max_length=200, description="The branch to push to; by default the session's own")
    source: str = Field("", max_length=200, description="The local branch to push, if it has another name")


@dataclass(frozen=True)
class Remote:
    url: str
    # With no credentials in it.
    shown: str
    host: str | None = None


@dataclass(frozen=True)
class Push:
    remote: Remote
    branch: str
    base: str | None
    head: str

    @property
    def bound(self) -> dict[str, str]:
        facts: dict[str, str] = masking.clean(
            {
                "url": self.remote.shown,
                "branch": self.branch,
                "commit": self.head,
                "base": self.base or "none",
            }
        )
        return facts


class GitPush(TypedTool[PushArguments]):
    name = "git_push"
    description = (
        "Push to a branch of a remote, never by force: the local branch of that name if there is one, and "
        "otherwise HEAD. Commit first, with shell; changes that are not committed are not pushed."
    )
    shape = PushArguments
    tier = Tier.T4
    capabilities = (Capability.READS_FILES, Capability.USES_NETWORK, Capability.ACTS_OUTSIDE)

    def describe(self, given: PushArguments, context: ToolContext) -> JsonObject:
        with gits.repository_of(context.workspace, _deadline(context)) as git:
            push = _plan(given, git, context)
            span = f"{push.base}..{push.head}" if push.base else push.head
            commits = git.excerpt("log", "--format=  %H %s", span, limit=20_000)
            diff = git.excerpt(
                "diff", "--stat", "--patch", push.base or EMPTY_TREE, push.head, limit=LONGEST_PREVIEW
            )
            known = _known_to_the_remote(given.remote, push, git, context)
            carried = _paths_carried(push, known, git)
            earlier = push.base and git.excerpt(
                "log", "--format=  %H %s", push.base, "--not", *known, limit=20_000
            )
        if earlier:
            commits = (
                f"{commits or '  none'}\nEarlier commits that the remote is not known to have:\n{earlier}"
            )
        heading = f"Push {push.head}\nto {push.branch}\nat {push.remote.shown}\n\nCommits of this session:\n"
        return {
            "intent": Intent(hosts=(push.remote.host,) if push.remote.host else ()),
            "carries": carried,
            "bound": push.bound,
            "summary": f"Push {push.head[:12]} to {push.branch} at {push.remote.shown}",
            "preview": f"{heading}{commits or '  none'}\n{diff}",
            "preview_format": "diff",
        }

    def perform(self, given: PushArguments, call: ProposedCall, context: ToolContext) -> ToolResult:
        with gits.repository_of(context.workspace, _deadline(context)) as git:
            push = _plan(given, git, context)
            if push.bound != call.bound:
                raise Outdated("The commit or the remote's URL")
            _send(push, replace(git, env=_push_environment(git, context)))
        pushed = BranchPushed(
            remote=given.remote, url=push.remote.shown, branch=push.branch, base=push.base, head=push.head
        )
        return ToolResult(pushed.model_dump(), exit_status=0, events=(pushed,))


def _send(push: Push, git: Git) -> None:
    """A remote can take the commit and never say so, so after a failure it is asked what it has."""
    command = ("push", "--no-verify", "--no-follow-tags", "--recurse-submodules=no")
    target = ("--", push.remote.url, f"{push.head}:refs/heads/{push.branch}")
    try:
        git(*command, *target)
    except (GitFailed, ToolTimedOut) as error:
        report = ""
        with suppress(ToolError):
            asking = replace(git, deadline=processes.Deadline(ASKING_SECONDS, git.deadline.is_cancelled))
            report = asking.ask(*command, "--dry-run", "--porcelain", *target) or ""
        if _UP_TO_DATE.search(report):
            return
        if isinstance(error, ToolTimedOut):
            raise ToolTimedOut(f"{error} {_MAY_ARRIVE}") from error
        raise
    except ToolCancelled as error:
        raise ToolCancelled(f"{error} {_MAY_ARRIVE}") from error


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


def _deadline(context: ToolContext) -> processes.Deadline:
    return processes.Deadline(TOOLS.current().timeout.total_seconds(), context.is_cancelled)


def _plan(given: PushArguments, git: Git, context: ToolContext) -> Push:
    workspace = context.workspace
    branch = given.branch or workspace.branch or workspaces.branch_for(context.session_id)
    source = given.source or branch
    for name in dict.fromkeys((branch, source)):
        if not name.isprintable() or git.ask("check-ref-format", "--branch", name) != name:
            raise InvalidArguments(f"{name!r} is not a valid name for a branch.")
    head = git.commit(f"refs/heads/{source}")
    if head is None and given.source:
        raise ToolError(f"There is no local branch {source}.")
    head = head or git.commit("HEAD")
    if head is None:
        raise ToolError("The repository has no commit to push. Commit first, with shell.")
    base = git.ask("merge-base", workspace.base, head) if workspace.base else None
    return Push(_remote(given.remote, git, context), branch, base, head)


def _known_to_the_remote(remote: str, push: Push, git: Git, context: ToolContext) -> list[str]:
    """The newest commits from before the session that the remote had when it was last fetched.

    The remote itself is not contacted before a push is allowed. An agent can write its remote-tracking
    branches, so they never vouch for a commit of the session's own.
    """
    if push.base is None:
        return []
    listing = ("for-each-ref", "--format=%(objectname)", f"--count={MOST_TIPS}", "--sort=-committerdate")
    borrowed = context.workspace.borrowed_objects
    with (
        gits.stand_in(Path(borrowed).parent, b"ref: refs/heads/main\n", git.deadline)
        if borrowed
        else nullcontext(git)
    ) as fetched:
        tips = fetched(*listing, f"refs/remotes/{remote}/").split()
    return (git.ask("merge-base", "--all", push.base, *tips) or "").split() if tips else []


def _paths_carried(push: Push, known: list[str], git: Git) -> tuple[str, ...]:
    """Every path that a commit on its way changes, since a file that was removed again is pushed too."""
    names_only = ("--name-only", "--no-renames", "-z")
    names = git("log", "--format=", "--diff-merges=combined", *names_only, push.head, "--not", *known)
    # A merge can also take a whole file from one side, which the log does not list.
    names += "\0" + git("diff", *names_only, push.base or EMPTY_TREE, push.head)
    return tuple(sorted({paths.shown(name) for name in names.split("\0") if name}))


def _remote(name: str, git: Git, context: ToolContext) -> Remote:
    borrowed = context.workspace.borrowed_objects
    git_folder = Path(borrowed).parent if borrowed else context.root / ".git"
    if (config := git_folder / "config").is_symlink():
        raise ToolError("The repository's config is a link, which is not followed.")
    # Read as data. Nothing in it is obeyed.
    listing = git.ask(
        "config", "--file", str(config), "--no-includes", "-z", "--get-regexp", r"^remote\..*url$"
    )
    urls = {key: value for key, _, value in (item.partition("\n") for item in (listing or "").split("\0"))}
    url = urls.get(f"remote.{name}.pushurl") or urls.get(f"remote.{name}.url")
    if not url:
        known = sorted({key.removeprefix("remote.").rpartition(".")[0] for key in urls if key})
        raise ToolError(f"There is no remote {name!r}. The remotes are: {', '.join(known)[:500] or 'none'}.")
    remote = parse_remote(url, git_folder.parent if git_folder.name == ".git" else git_folder)
    if remote.host is None:
        _require_out_of_reach(Path(remote.url), context)
    return remote


def _require_out_of_reach(repository: Path, context: ToolContext) -> None:
    """A push runs the hooks of a local remote, here, so it must be one that no agent can write."""
    if not os.path.isdir(repository):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        raise ToolError(f"The remote's folder {repository} does not exist.")
    own = repository / ".git"
    if own.is_relative_to(context.root) or any(map(workspaces.is_open_to_agents, (repository, own))):
        raise ToolError(f"The remote {repository} lies in a workspace, where an agent can write its hooks.")


def _push_environment(git: Git, context: ToolContext) -> dict[str, str]:
    env = processes.bare_environment(*_CREDENTIAL_VARIABLES)
    for variable in ("HOME", "XDG_CONFIG_HOME"):
        if variable in env and Path(env[variable]).resolve().is_relative_to(context.root):
            raise ToolError(f"The workspace contains the server's {variable}, and so its git config.")
    return env | {"GIT_DIR": str(git.folder), "GIT_ALLOW_PROTOCOL": "file:ssh:https:http"}
