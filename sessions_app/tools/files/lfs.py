"""Git LFS, in which a commit holds a pointer and the content travels apart from it."""

import hashlib
import re
import shutil
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sessions_app.tools.base import ToolError
from sessions_app.tools.files import paths, remotes
from sessions_app.tools.files.git import Git, GitFailed
from sessions_app.tools.files.remotes import Remote
from sessions_app.tools.sandbox import processes

BLOBS_A_CALL = 10_000

_POINTER = re.compile(
    r"^[0-9a-f]{40,64} blob \d+\nversion https://git-lfs\.github\.com/spec/v1\r?\n(?:ext-.*\n)*"
    r"oid sha256:([0-9a-f]{64})\r?\nsize [1-9]",
    re.MULTILINE,
)
_POINTER_SIZES = range(120, 1024)


def is_installed() -> bool:
    return processes.system_program("git-lfs") is not None


def pointed_at(git: Git, head: str, known: Sequence[str]) -> tuple[str, ...]:
    """The SHA-256 of each file that the commits up to `head`, other than the known ones, point at."""
    objects = git("rev-list", "--objects", "--no-object-names", "--missing=allow-any", head, "--not", *known)
    sizes = map(str.split, git("cat-file", "--batch-check", given=objects).splitlines())
    small = [name for name, kind, *size in sizes if kind == "blob" and int(size[0]) in _POINTER_SIZES]
    found: set[str] = set()
    for start in range(0, len(small), BLOBS_A_CALL):
        blobs = git("cat-file", "--batch", given="\n".join(small[start : start + BLOBS_A_CALL]))
        found.update(_POINTER.findall(blobs))
    return tuple(sorted(found))


def own_server(git: Git, commit: str, remote: str, config: dict[str, str], *, to_push: bool) -> Remote | None:
    """The server that the repository names for its content, if that is not the remote itself."""
    named = remotes.listed(git, "--blob", f"{commit}:.lfsconfig") | config
    keys = ("lfs.pushurl", "lfs.url", f"remote.{remote}.lfspushurl", f"remote.{remote}.lfsurl")
    url = next((named[key] for key in keys if named.get(key) and (to_push or "pushurl" not in key)), None)
    if url is None:
        return None
    server = remotes.parse_remote(url, Path("/"))
    if server.host is None:
        raise ToolError("The repository names a folder as its Git LFS server, which is not supported.")
    return server


def upload(
    git: Git, files: Sequence[str], head: str, to: Remote, server: Remote | None, git_folders: Sequence[Path]
) -> None:
    """Give the remote the content of `files`, or raise. `git` is a stand-in, with no content of its own."""
    if not is_installed():
        raise GitFailed("Nothing was pushed: the commits hold Git LFS files, and git-lfs is not installed.")
    # Git LFS obeys the `.lfsconfig` of HEAD, which could name a server that nobody was shown.
    (git.folder / "HEAD").write_text(f"ref: refs/heads/{uuid.uuid4()}\n")
    lacking = [name for name in files if not any(_copy(name, top, git.folder) for top in git_folders)]
    command = git.with_config(_reaching(to, server) | {"lfs.allowincompletepush": "false"})
    try:
        if lacking:
            # Only in this form does Git LFS ask the remote whether it has what is lacking here.
            command("lfs", "push", "content", head)
        else:
            for start in range(0, len(files), 500):
                command("lfs", "push", "--object-id", "content", *files[start : start + 500])
    except GitFailed as error:
        raise GitFailed(
            f"Nothing was pushed: it would point at Git LFS content that the remote lacks. {error}"
        ) from error


def download(git: Git, commit: str, source: Remote, server: Remote | None) -> None:
    git.with_config(_reaching(source, server))("lfs", "fetch", "content", commit)


def _reaching(remote: Remote, server: Remote | None) -> dict[str, str]:
    url = remote.url if remote.host else Path(remote.url).as_uri()
    own = {"lfs.url": server.url, "lfs.pushurl": server.url} if server else {}
    return own | {"remote.content.url": url, "lfs.locksverify": "false", "core.hooksPath": "/dev/null"}


def _copy(name: str, source: Path, target: Path) -> bool:
    """Copy a file's content if it is what its name says, since an agent could put anything there."""
    place = f"lfs/objects/{name[:2]}/{name[2:4]}/{name}"
    (target / place).parent.mkdir(parents=True, exist_ok=True)
    with (
        suppress(FileNotFoundError, NotADirectoryError),
        paths.open_file(source, place) as original,
        (target / place).open("w+b") as copy,
    ):
        shutil.copyfileobj(original, copy)
        copy.seek(0)
        if hashlib.file_digest(copy, "sha256").hexdigest() == name:
            return True
    (target / place).unlink(missing_ok=True)
    return False
