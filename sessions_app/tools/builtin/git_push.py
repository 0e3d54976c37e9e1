"""`git_push`."""

import os
import re
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pydantic import Field

from approvals_app import gate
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
from sessions_app.tools.files import lfs, paths, remote_access, remotes
from sessions_app.tools.files.git import Git, GitFailed
from sessions_app.tools.files.remotes import Remote
from sessions_app.tools.sandbox import hidden_in_git, processes
from sessions_app.tools.typed import Arguments, TypedTool

LONGEST_PREVIEW = 2**20
ASKING_SECONDS = 30
MOST_TIPS = 1000

_UP_TO_DATE = re.compile(r"^=\t", re.MULTILINE)
_MAY_ARRIVE = "The push may still reach the remote; look there before repeating it."


class PushArguments(Arguments):
    remote: str = Field("origin", pattern=r"^[A-Za-z0-9][\w.-]{0,99}$", description="The name of a remote")
    branch: str = Field("", max_length=200, description="The branch to push to; by default the session's own")
    source: str = Field("", max_length=200, description="The local branch to push, if it has another name")


@dataclass(frozen=True)
class Push:
    remote: Remote
    branch: str
    base: str | None
    head: str
    # The commits that the remote is known to have.
    known: tuple[str, ...] = ()
    # The Git LFS content that must go first, and its server if that is not the remote.
    large_files: tuple[str, ...] = ()
    lfs_server: Remote | None = None
    # The name of the workspace's credential.
    credential: str | None = None

    @property
    def uses_credential(self) -> bool:
        places = filter(None, (self.remote, self.lfs_server))
        return any(remote_access.credential_for(place, self.credential) for place in places)

    @property
    def bound(self) -> dict[str, str]:
        facts: dict[str, str] = masking.clean(
            {
                "url": self.remote.shown,
                "branch": self.branch,
                "commit": self.head,
                "base": self.base or "none",
            }
            | ({"lfs_url": self.lfs_server.shown} if self.lfs_server else {})
            | ({"credential": self.credential} if self.uses_credential else {})
        )
        return facts


class GitPush(TypedTool[PushArguments]):
    """The result has `remote`, `url`, `branch`, `base` and `head`."""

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
            _withhold_hidden_files(git, context)
            diff = git.with_config({"core.ignoreCase": "true"}).excerpt(
                "diff", "--stat", "--patch", _before(push), push.head, limit=LONGEST_PREVIEW
            )
            carried = _paths_carried(push, git)
            earlier = push.base and git.excerpt(
                "log", "--format=  %H %s", push.base, "--not", *push.known, limit=20_000
            )
        if earlier:
            commits = (
                f"{commits or '  none'}\nEarlier commits that the remote is not known to have:\n{earlier}"
            )
        heading = f"Push {push.head}\nto {push.branch}\nat {push.remote.shown}\n"
        if push.uses_credential:
            heading += f"with the credential {push.credential}\n"
        if push.large_files:
            server = push.lfs_server or push.remote
            heading += f"with the content of {len(push.large_files):,} Git LFS files, to {server.shown}\n"
        heading += "\nCommits of this session:\n"
        hosts = (place.host for place in (push.remote, push.lfs_server) if place and place.host)
        return {
            "intent": Intent(hosts=tuple(dict.fromkeys(hosts))),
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
            source = gits.source_of(context.workspace)
            access = remote_access.Access(git, git.folder, context.root, push.credential)
            if push.large_files:
                upload = partial(_upload, push, (context.root / ".git", source))
                access.run(push.lfs_server or push.remote, upload, is_lfs=True)
            # A partial clone can send only what is new, so it must find out what the remote has.
            config = {"push.negotiate": "true"} if gits.is_partial(source) else {}
            access.run(push.remote, lambda online: _send(push, online.with_config(config)))
        pushed = BranchPushed(
            remote=given.remote, url=push.remote.shown, branch=push.branch, base=push.base, head=push.head
        )
        return ToolResult(pushed.model_dump(), exit_status=0, events=(pushed,))


def _withhold_hidden_files(git: Git, context: ToolContext) -> None:
    """The preview goes into the log, so of a file that may not be read it says only that it changes."""
    hidden = gate.hidden_paths(context.workflow_id, context.session_id)
    (git.folder / "info").mkdir()
    (git.folder / "info/attributes").write_text(hidden_in_git.attributes(hidden))


def _upload(push: Push, stores: tuple[Path, ...], git: Git) -> None:
    lfs.upload(git, push.large_files, push.head, push.remote, push.lfs_server, stores)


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


def _deadline(context: ToolContext) -> processes.Deadline:
    return processes.Deadline(TOOLS.current().timeout.total_seconds(), context.is_cancelled)


def _plan(given: PushArguments, git: Git, context: ToolContext) -> Push:
    workspace = context.workspace
    branch = given.branch or workspace.branch or context.branch or workspaces.branch_for(context.session_id)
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
    git_folder = gits.source_of(workspace)
    config = remotes.config_of(git_folder, git)
    remote = remotes.find(given.remote, config, git_folder, to_push=True)
    if remote.host is None:
        _require_out_of_reach(Path(remote.url), context)
    known = _known_to_the_remote(given.remote, base, git, context)
    large_files = lfs.pointed_at(git, head, known)
    lfs_server = lfs.own_server(git, head, given.remote, config, to_push=True) if large_files else None
    settings = workspaces.WORKSPACES.current().get(workspace.name or "")
    credential = settings.credential if settings else None
    return Push(remote, branch, base, head, tuple(known), large_files, lfs_server, credential)


def _known_to_the_remote(remote: str, base: str | None, git: Git, context: ToolContext) -> list[str]:
    """The newest commits from before the session that the remote had when it was last fetched.

    The remote itself is not contacted before a push is allowed. An agent can write its remote-tracking
    branches, so they never vouch for a commit of the session's own.
    """
    if base is None:
        return []
    if context.workspace.fetched_from == remote:
        return [base]
    listing = ("for-each-ref", "--format=%(objectname)", f"--count={MOST_TIPS}", "--sort=-committerdate")
    borrowed = context.workspace.borrowed_objects
    with (
        gits.stand_in(Path(borrowed).parent, b"ref: refs/heads/main\n", git.deadline)
        if borrowed
        else nullcontext(git)
    ) as fetched:
        tips = fetched(*listing, f"refs/remotes/{remote}/").split()
    return (git.ask("merge-base", "--all", base, *tips) or "").split() if tips else []


def _before(push: Push) -> str:
    return push.base or gits.empty_id("tree", len(push.head))


def _paths_carried(push: Push, git: Git) -> tuple[str, ...]:
    """Every path that a commit on its way changes, since a file that was removed again is pushed too."""
    names_only = ("--name-only", "--no-renames", "-z")
    names = git("log", "--format=", "--diff-merges=combined", *names_only, push.head, "--not", *push.known)
    # A merge can also take a whole file from one side, which the log does not list.
    names += "\0" + git("diff", *names_only, _before(push), push.head)
    return tuple(sorted({paths.shown(name) for name in names.split("\0") if name}))


def _require_out_of_reach(repository: Path, context: ToolContext) -> None:
    """A push runs the hooks of a local remote, here, so it must be one that no agent can write."""
    if not os.path.isdir(repository):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        raise ToolError(f"The remote's folder {repository} does not exist.")
    own = repository / ".git"
    if own.is_relative_to(context.root) or any(map(workspaces.is_open_to_agents, (repository, own))):
        raise ToolError(f"The remote {repository} lies in a workspace, where an agent can write its hooks.")
