"""A checkout and a branch for one session.

It is a repository that borrows the source's objects, not a linked `git worktree`: committing in one of those
needs write access to the source's .git, and with it to every branch and hook there.
"""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from events_app.payloads.workspaces import Workspace
from sessions_app.tools.base import ToolError
from sessions_app.tools.files import git as gits
from sessions_app.tools.files.git import Git, GitFailed
from sessions_app.tools.sandbox.processes import Deadline

SECONDS = 600

_BASE_FILE = ".git/correx-base"


def head_of(folder: Path) -> str | None:
    """The commit that a folder has checked out, if it is a repository."""
    with suppress(ToolError), gits.repository_of(Workspace(path=str(folder)), Deadline(SECONDS)) as git:
        return git.commit("HEAD")
    return None


def check_out(source: Path, revision: str, folder: Path, *, name: str, branch: str) -> Workspace:
    deadline = Deadline(SECONDS)
    finder = Git(
        source, deadline, {"GIT_CEILING_DIRECTORIES": str(source.parent), "GIT_ALLOW_PROTOCOL": "none"}
    )
    own, common = (source / line for line in finder("rev-parse", "--git-dir", "--git-common-dir").split("\n"))
    common = common.resolve()
    if not folder.exists():
        with gits.stand_in(common, (own / "HEAD").read_bytes(), deadline) as git:
            base = git.commit(revision)
            refs = git("for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags")
        if base is None:
            raise GitFailed(f"{source} has no commit {revision}.")
        _build(folder, common, base, refs, branch, deadline)
    return Workspace(
        path=str(folder),
        name=name,
        base=(folder / _BASE_FILE).read_text(),
        branch=branch,
        borrowed_objects=str(common / "objects"),
    )


def _build(folder: Path, common: Path, base: str, refs: str, branch: str, deadline: Deadline) -> None:
    """Built aside and renamed, so that neither a crash nor a racing retry leaves half a checkout."""
    folder.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".draft-") as scratch:
        draft = Path(scratch, "checkout")
        draft.mkdir()
        git = Git(draft, deadline)
        git("init", "--quiet", "--template=", f"--initial-branch={branch}")
        (draft / ".git/objects/info/alternates").write_bytes(os.fsencode(common / "objects") + b"\n")
        (draft / ".git/packed-refs").write_bytes(os.fsencode(refs) + b"\n" if refs else b"")
        (draft / _BASE_FILE).write_text(base)
        if (common / "shallow").exists():
            shutil.copyfile(common / "shallow", draft / ".git/shallow")
        git("reset", "--quiet", "--hard", base)
        try:
            draft.rename(folder)
        except OSError:
            if not folder.is_dir():
                raise
