"""The server's own use of git.

An agent can write a repository's config and hooks, and both name programs. So git is never pointed at such a
repository, only at a bare stand-in that shares its objects and refs and has nothing else.
"""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from events_app.payloads.workspaces import Workspace
from sessions_app.tools.base import ToolError
from sessions_app.tools.files import disk, paths
from sessions_app.tools.output import capped
from sessions_app.tools.sandbox import processes
from sessions_app.tools.sandbox.processes import Deadline, Launch

LARGEST_OUTPUT = 32 * 2**20

_ISOLATED = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ALLOW_PROTOCOL": "none",
}
_ALWAYS = {"GIT_TERMINAL_PROMPT": "0", "GIT_NO_REPLACE_OBJECTS": "1", "LC_ALL": "C"}
# A commit graph is a cache that the agent can write, and git would believe it over the commits.
_STAND_IN_CONFIG = "[core]\nbare = true\ncommitGraph = false\nmultiPackIndex = false\n"
_SHA256 = "repositoryFormatVersion = 1\n[extensions]\nobjectFormat = sha256\n"
_LACKING = re.compile(r"unable to read|promisor remote|bad (tree )?object|missing (blob|tree)")


class GitFailed(ToolError):
    pass


@dataclass(frozen=True)
class Git:
    folder: Path
    deadline: Deadline
    env: Mapping[str, str] = field(default_factory=lambda: _ISOLATED)
    largest_output: int = LARGEST_OUTPUT

    def __call__(self, *arguments: str, given: str = "") -> str:
        code, output, errors = self._run(arguments, given)
        if code:
            raise GitFailed(f"git {arguments[0]} failed: {capped(errors or output, 4000).strip()}")
        return output.removesuffix("\n")

    def ask(self, *arguments: str) -> str | None:
        """The output of a command whose failure means no."""
        code, output, _ = self._run(arguments)
        return None if code else output.removesuffix("\n")

    def excerpt(self, *arguments: str, limit: int) -> str:
        """Output for people to read: masked, and cut to its head and tail."""
        done = processes.run(self._launch(arguments), self.deadline, limit=limit, what="git")
        if done.exit_code:
            raise GitFailed(f"git {arguments[0]} failed: {capped(done.stderr, 4000).strip()}")
        return done.stdout

    def with_config(self, values: Mapping[str, str]) -> "Git":
        """The settings go in variables, since any user can read a command line."""
        env, count = dict(self.env), int(self.env.get("GIT_CONFIG_COUNT", 0))
        for number, (key, value) in enumerate(values.items(), count):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        return replace(self, env=env | {"GIT_CONFIG_COUNT": str(count + len(values))})

    def commit(self, revision: str) -> str | None:
        return self.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")

    def _launch(self, arguments: tuple[str, ...]) -> Launch:
        env = processes.bare_environment() | _ALWAYS | dict(self.env) | {"PATH": processes.system_path()}
        return Launch(processes.supervised(["git", *arguments]), self.folder, env)

    def _run(self, arguments: tuple[str, ...], given: str = "") -> tuple[int, str, str]:
        output, errors = bytearray(), bytearray()
        with tempfile.TemporaryFile() as stdin:
            stdin.write(os.fsencode(given))
            stdin.seek(0)
            with processes.started(self._launch(arguments), stdin=stdin.fileno()) as process:
                for stream, chunk in processes.chunks(process, self.deadline, "git"):
                    (output if stream is process.stdout else errors).extend(chunk)
                    if len(output) + len(errors) > self.largest_output:
                        raise GitFailed(
                            f"git {arguments[0]} printed more than {self.largest_output:,} bytes."
                        )
        return process.returncode, os.fsdecode(bytes(output)), errors.decode(errors="replace")


def id_hash(kind: str, size: int, digits: int) -> "hashlib._Hash":
    """The hash that gives an object's id once it is fed the content, where ids have that many digits."""
    return hashlib.new("sha1" if digits == 40 else "sha256", f"{kind} {size}\0".encode())


def empty_id(kind: str, digits: int) -> str:
    return id_hash(kind, 0, digits).hexdigest()


def is_partial(git_folder: Path) -> bool:
    return any(git_folder.glob("objects/pack/*.promisor"))


@contextmanager
def explaining_partial(git_folder: Path) -> Iterator[None]:
    """Name the cause when git fails for want of an object that a partial clone has left on its remote."""
    try:
        yield
    except GitFailed as error:
        if not (_LACKING.search(error.message) and is_partial(git_folder)):
            raise
        raise GitFailed(
            f"{git_folder.parent} is a partial clone, and lacks files that this needs. Set `worktree` and "
            f"`fetch` on the workspace, or run `git fetch --refetch --no-filter` there. {error}"
        ) from error


@contextmanager
def stand_in(common: Path, head: bytes, deadline: Deadline) -> Iterator[Git]:
    """Git, on the objects and refs in the git folder `common`."""
    with tempfile.TemporaryDirectory(prefix="correx-git-") as name:
        folder = Path(name)
        (folder / "config").write_text(_STAND_IN_CONFIG + _SHA256 * uses_sha256(common))
        (folder / "HEAD").write_bytes(head)
        for shared in ("objects", "refs", "packed-refs", "shallow"):
            if (common / shared).exists():
                (folder / shared).symlink_to(common / shared)
        yield Git(folder, deadline, _ISOLATED | {"GIT_DIR": name})


def uses_sha256(common: Path) -> bool:
    with suppress(OSError), paths.open_file(common, "config") as config:
        return b"objectformat = sha256" in config.read(100_000).lower()
    return False


def source_of(workspace: Workspace) -> Path:
    """The git folder that names a workspace's remotes."""
    borrowed = workspace.borrowed_objects
    return Path(borrowed).parent if borrowed else Path(workspace.path, ".git")


@contextmanager
def repository_of(workspace: Workspace, deadline: Deadline) -> Iterator[Git]:
    """Git, on a workspace's repository, once it is known to hold no way into another one."""
    root = Path(workspace.path)
    own = root / ".git"
    if own.is_symlink() or not own.is_dir():
        raise GitFailed(
            "The workspace has no .git folder of its own. For a linked worktree or a submodule, the config "
            "must set `worktree = true`."
        )
    shared = [own / name for name in ("objects", "refs", "packed-refs", "shallow")]
    inner = (
        Path(top, name) for path in shared for top, *groups in os.walk(path) for g in groups for name in g
    )
    borrowed = os.fsdecode(disk.read_if_present(root, ".git/objects/info/alternates") or b"").strip()
    if any(map(Path.is_symlink, (*shared, *inner))) or borrowed not in ("", workspace.borrowed_objects):
        raise GitFailed(
            "The repository reaches outside the workspace, by a link or an alternates file. For a clone "
            "made with --shared or --reference, the config must set `worktree = true`."
        )
    with (
        stand_in(own, disk.read_bytes(root, ".git/HEAD"), deadline) as git,
        explaining_partial(source_of(workspace)),
    ):
        yield git
