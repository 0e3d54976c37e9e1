"""Running a command under bubblewrap, where only the workspace can be written."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from django.conf import settings

from events_app.payloads.workspaces import Workspace
from sessions_app.tools.base import ToolUnavailable
from sessions_app.tools.config import TOOLS
from sessions_app.tools.sandbox import toolchains
from sessions_app.tools.sandbox.processes import Launch, bare_environment, supervised, system_program

_ISOLATION = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--hostname", "sandbox")
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
# Not all of /etc, which holds credentials.
_FROM_ETC = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "passwd", "group", "nsswitch.conf"),
    *("hosts", "resolv.conf", "services", "protocols", "localtime", "os-release", "mime.types", "fonts"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "pki/tls/certs", "pki/ca-trust"),
)
_NON_INTERACTIVE = {"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", "GIT_TERMINAL_PROMPT": "0"}

# A cached module would be committed with the fix, or outlive an edit made in the same second.
_NO_BYTECODE = {"PYTHONDONTWRITEBYTECODE": "1"}

HIDDEN_PROGRAM = (
    "The sandbox shows only the system's programs and the Python on the server's PATH. To show another "
    "toolchain, list its folder under `read_only` in the [tools] table of Correx's config.toml."
)

_working: set[str] = set()


@dataclass(frozen=True)
class Status:
    mode: str
    # Why commands do not run in a sandbox; empty if they do.
    problem: str = ""

    @property
    def active(self) -> bool:
        return not self.problem


@dataclass(frozen=True)
class Mount:
    descriptor: int
    place: str
    writable: bool


def status() -> Status:
    """Whether a sandbox really starts here: bubblewrap is often installed where namespaces are forbidden."""
    config = TOOLS.current()
    if config.sandbox == "off":
        return Status("off", "the config turns it off")
    program = system_program(config.bubblewrap)
    return Status(config.sandbox, _try(program) if program else "bubblewrap is not installed")


def permitted_status() -> Status:
    found = status()
    if found.mode == "required" and not found.active:
        raise ToolUnavailable(f"No command can run: the config requires a sandbox, and {found.problem}.")
    return found


def launch(
    argv: Sequence[str],
    workspace: Workspace,
    *,
    sandboxed: bool,
    network: bool = False,
    writable: bool = True,
    mounts: Sequence[Mount] = (),
    also_visible: Sequence[Path] = (),
) -> Launch:
    """How to start `argv` in a workspace."""
    config, root = TOOLS.current(), Path(workspace.path)
    identity = {
        f"GIT_{role}_{part}": value
        for role in ("AUTHOR", "COMMITTER")
        for part, value in (("NAME", config.git_name), ("EMAIL", config.git_email))
    }
    env = bare_environment("PYENV_VERSION") | _NON_INTERACTIVE | _NO_BYTECODE | identity
    if not sandboxed:
        return Launch(supervised(argv), root, env | config.env)
    env |= {"HOME": "/tmp", "TMPDIR": "/tmp"}
    # Git refuses another user's repository, and the global config that would permit it is hidden.
    env |= {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "safe.directory", "GIT_CONFIG_VALUE_0": str(root)}
    options = [*_ISOLATION, *(["--share-net"] if network else []), *_system_mounts()]
    borrowed = [Path(workspace.borrowed_objects)] if workspace.borrowed_objects else []
    visible = _visible(*also_visible, *borrowed)
    for path in visible:
        options += ["--ro-bind-try", str(path), str(path)]
    hidden = _own_folders_under([*map(Path, _SYSTEM), *visible])
    for path in hidden:
        options += ["--tmpfs", str(path)]
    options += ["--bind" if writable else "--ro-bind", str(root), str(root)]
    for mount in mounts:
        options += ["--bind-fd" if mount.writable else "--ro-bind-fd", str(mount.descriptor), mount.place]
    for path in (*hidden, Path("/")):
        options += ["--remount-ro", str(path)]
    # Through sh, so that a missing program is exit status 127, as it is with no sandbox.
    command = ["/bin/sh", "-c", 'exec "$@"', "sh", *argv]
    program = system_program(config.bubblewrap) or config.bubblewrap
    descriptors = tuple(mount.descriptor for mount in mounts)
    return Launch(
        [program, *options, "--chdir", str(root), "--", *command], Path("/"), env | config.env, descriptors
    )


def hidden_on_path() -> list[Path]:
    """The folders of PATH whose programs a sandboxed command cannot run."""
    shown = [*map(Path, _SYSTEM), *_visible()]
    folders = filter(os.path.isdir, toolchains.folders_of(_search_path()))
    return [folder for folder in folders if not any(map(folder.is_relative_to, shown))]


def _search_path() -> str:
    return (bare_environment() | TOOLS.current().env)["PATH"]


def _visible(*more: Path) -> list[Path]:
    """What to mount besides the system. One inside another is there already, and may be a link."""
    wanted = {*TOOLS.current().read_only, *toolchains.needed_by(_search_path()), *more}
    system = set(map(Path, _SYSTEM))
    return sorted(path for path in wanted - system if (wanted | system).isdisjoint(path.parents))


def _system_mounts() -> list[str]:
    options = ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    # Under a server that runs as root, these would be writable with no capability at all.
    options += ["--remount-ro", "/proc"]
    for path in map(Path, _SYSTEM):
        if path.is_symlink():
            options += ["--symlink", str(path.readlink()), str(path)]
        else:
            options += ["--ro-bind-try", str(path), str(path)]
    for name in _FROM_ETC:
        options += ["--ro-bind-try", f"/etc/{name}", f"/etc/{name}"]
    return options


def _own_folders_under(mounted: Sequence[Path]) -> list[Path]:
    """Where the config and data folders would show through a read-only mount."""
    places = {
        mount / own.relative_to(real)
        for mount in mounted
        for own in (settings.CORREX_CONFIG_DIR.resolve(), settings.CORREX_DATA_DIR.resolve())
        if own.is_relative_to(real := Path(os.path.realpath(mount)))
    }
    return sorted(places)


def _try(program: str) -> str:
    """Why it does not work, if it does not. Only success is remembered, as a failure may pass."""
    if program in _working:
        return ""
    root = os.open("/usr", os.O_RDONLY)
    options = [*_ISOLATION, *_system_mounts(), "--ro-bind-fd", str(root), "/usr"]
    try:
        trial = subprocess.run(
            [program, *options, "/bin/sh", "-c", ":"],
            env=bare_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            pass_fds=(root,),
            errors="replace",
            check=False,
        )
    except OSError as error:
        return f"bubblewrap cannot start ({error.strerror})"
    finally:
        os.close(root)
    if trial.returncode:
        return _explain(trial.stderr.strip()[:300])
    _working.add(program)
    return ""


def _explain(complaint: str) -> str:
    if "Unknown option" in complaint:
        return "bubblewrap is too old (it needs --bind-fd: install 0.10 or your system's security updates)"
    return (
        f"bubblewrap does not work here ({complaint or 'it gave no reason'}; it needs user namespaces, "
        "which a container or AppArmor may forbid)"
    )
