"""A checkout and a branch for one session.

It is a repository that borrows the source's objects, not a linked `git worktree`: committing in one of those
needs write access to the source's .git, and with it to every branch and hook there.
"""

import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from events_app.payloads.workspaces import Workspace
from sessions_app.tools.base import ToolError
from sessions_app.tools.files import disk, git_settings, lfs, remotes
from sessions_app.tools.files import git as gits
from sessions_app.tools.files.git import Git, GitFailed
from sessions_app.tools.files.remote_access import Access
from sessions_app.tools.sandbox.processes import Deadline

SECONDS = 600

_BASE_FILE = ".git/correx-base"
_REMOTE_FILE = ".git/correx-remote"
# Git bears with missing objects only if a remote has promised them. This one has no address.
_PROMISOR = "remote.partial-clone"
_SPARSE = ("core.sparsecheckout", "core.sparsecheckoutcone")


@dataclass(frozen=True)
class _Source:
    # Its git folder. A linked worktree has a smaller one of its own as well.
    common: Path
    own: Path
    config: dict[str, str]
    credential: str | None

    @property
    def is_partial(self) -> bool:
        return gits.is_partial(self.common)


def head_of(folder: Path) -> str | None:
    """The commit that a folder has checked out, if it is a repository."""
    with suppress(ToolError), gits.repository_of(Workspace(path=str(folder)), Deadline(SECONDS)) as git:
        return git.commit("HEAD")
    return None


def check_out(
    source: Path,
    revision: str,
    folder: Path,
    *,
    name: str,
    branch: str,
    fetch: bool = False,
    credential: str | None = None,
) -> Workspace:
    """Build it aside and rename it, so that neither a crash nor a racing retry leaves half a checkout."""
    deadline = Deadline(SECONDS)
    finder = Git(
        source, deadline, {"GIT_CEILING_DIRECTORIES": str(source.parent), "GIT_ALLOW_PROTOCOL": "none"}
    )
    own, common = (source / line for line in finder("rev-parse", "--git-dir", "--git-common-dir").split("\n"))
    common = common.resolve()
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".draft-") as scratch:
            (draft := Path(scratch, "checkout")).mkdir()
            git = Git(draft, deadline)
            config = remotes.config_of(common, git) | remotes.config_of(own, git, "config.worktree")
            _build(git, _Source(common, own, config, credential), revision, branch, fetch)
            try:
                draft.rename(folder)
            except OSError:
                if not folder.is_dir():
                    raise
    return Workspace(
        path=str(folder),
        name=name,
        base=(folder / _BASE_FILE).read_text(),
        branch=branch,
        borrowed_objects=str(common / "objects"),
        fetched_from=(folder / _REMOTE_FILE).read_text() if (folder / _REMOTE_FILE).exists() else None,
    )


def _build(git: Git, source: _Source, revision: str, branch: str, fetch: bool) -> None:
    own = git.folder / ".git"
    with gits.stand_in(source.common, (source.own / "HEAD").read_bytes(), git.deadline) as original:
        base = original.commit(revision)
        refs = original("for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags")
    hashing = "sha256" if gits.uses_sha256(source.common) else "sha1"
    git("init", "--quiet", "--template=", f"--initial-branch={branch}", f"--object-format={hashing}")
    (own / "objects/info/alternates").write_bytes(os.fsencode(source.common / "objects") + b"\n")
    (own / "packed-refs").write_bytes(os.fsencode(refs) + b"\n" if refs else b"")
    if (source.common / "shallow").exists():
        shutil.copyfile(source.common / "shallow", own / "shallow")
    _take_settings(own, source)
    if fetch:
        base = _fetch(git, source, revision)
    if base is None:
        raise GitFailed(f"{source.common.parent} has no commit {revision}.")
    (git.folder / _BASE_FILE).write_text(base)
    with gits.explaining_partial(source.common):
        git("reset", "--quiet", "--hard", base)
        if (source.common / "objects/info/alternates").exists():
            # The sandbox shows the source's objects, but not a folder that the source in turn borrows from.
            git("repack", "-a", "-d", "--quiet")
            (own / "objects/info/alternates").unlink()
    if lfs.is_installed() and ((source.common / "lfs").exists() or (own / "lfs").exists()):
        git.with_config(git_settings.LFS_FILTER | {"core.hooksPath": os.devnull})("lfs", "checkout")


def _take_settings(own: Path, source: _Source) -> None:
    """Whatever decides what the source would commit, or check out, decides it here too."""
    settings = git_settings.read(source.common, with_its_own=True)
    # A filter's own program is not taken over, and git-lfs, where it is installed, needs no stand-in.
    values = git_settings.for_sandbox(settings, has_lfs=False)
    values = {key: value for key, value in values.items() if not key.startswith("filter.lfs.")}
    values |= {key: source.config[key] for key in _SPARSE if key in source.config}
    values |= {f"{_PROMISOR}.promisor": "true"} if source.is_partial else {}
    # Git LFS would write this on its first use, when a command may no longer change the config.
    values["lfs.repositoryformatversion"] = "0"
    with (own / "config").open("a") as config:
        config.write(git_settings.as_config(values))
    (own / "info").mkdir()
    for name, folder, first in (
        ("exclude", source.common, settings.ignore),
        ("attributes", source.common, b""),
        ("sparse-checkout", source.own, b""),
    ):
        with suppress(ToolError):
            first += b"\n" * bool(first) + (disk.read_if_present(folder, f"info/{name}") or b"")
        if first:
            (own / "info" / name).write_bytes(first)


def _fetch(git: Git, source: _Source, revision: str) -> str | None:
    """Fetch into the checkout, so that the source stays as it is. `origin/main` and `main` mean the same."""
    name, _, wanted = revision.partition("/")
    if name not in remotes.names_in(source.config) or not wanted:
        name, wanted = "origin", revision
    if git.ask("check-ref-format", "--allow-onelevel", wanted) is None:
        raise GitFailed(f"With `fetch`, `base` must name a branch or a tag, and {revision} does not.")
    remote = remotes.find(name, source.config, source.common, to_push=False)
    access = Access(git, git.folder / ".git", git.folder, source.credential)
    config = {f"{_PROMISOR}.url": remote.url, "core.hooksPath": os.devnull, "maintenance.auto": "false"}

    def online(*arguments: str) -> None:
        access.run(remote, lambda reaching: reaching.with_config(config)(*arguments))

    only_trees = ["--filter=blob:none"] if source.is_partial else []
    options = ("--quiet", "--no-tags", "--no-recurse-submodules", *only_trees)
    online("fetch", *options, "--", _PROMISOR.removeprefix("remote."), wanted)
    base = git.commit("FETCH_HEAD")
    # It holds the remote's URL.
    (git.folder / ".git/FETCH_HEAD").unlink()
    if base is None:
        return None
    (git.folder / _REMOTE_FILE).write_text(name)
    git("update-ref", f"refs/remotes/{name}/{wanted}", base)
    if git.commit(f"refs/heads/{wanted}"):
        git("update-ref", f"refs/heads/{wanted}", base)
    if source.is_partial:
        # Checking out is what fetches the files of a partial clone.
        online("reset", "--quiet", "--hard", base)
    if lfs.is_installed() and git.ask("grep", "--quiet", "filter=lfs", base, "--", ".gitattributes") == "":
        server = lfs.own_server(git, base, name, source.config, to_push=False)
        access.run(
            server or remote,
            lambda reaching: lfs.download(reaching.with_config(config), base, remote, server),
            is_lfs=True,
        )
    return base
