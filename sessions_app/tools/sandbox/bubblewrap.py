"""Running a command under bubblewrap, where only the workspace can be written."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from django.conf import settings

from events_app.payloads.workspaces import Workspace
from sessions_app import stand_ins
from sessions_app.tools.base import ToolUnavailable
from sessions_app.tools.config import TOOLS
from sessions_app.tools.files import git_settings
from sessions_app.tools.sandbox import limits, toolchains
from sessions_app.tools.sandbox.processes import Launch, bare_environment, supervised, system_program

_ISOLATION = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--hostname", "sandbox")
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
# Not all of /etc, which holds credentials.
_FROM_ETC = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "passwd", "group", "nsswitch.conf"),
    *("hosts", "resolv.conf", "services", "protocols", "localtime", "os-release", "mime.types", "fonts"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "pki/tls/certs", "pki/ca-trust"),
)
_NON_INTERACTIVE = {
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_TERMINAL_PROMPT": "0",
    # An editor that saves the text as it was offered.
    **dict.fromkeys(("GIT_EDITOR", "EDITOR", "VISUAL"), "true"),
}

# A cached module would be committed with the fix, or outlive an edit made in the same second.
_NO_BYTECODE = {"PYTHONDONTWRITEBYTECODE": "1"}

HIDDEN_PROGRAM = (
    "The sandbox shows only the system's programs and the Python on the server's PATH. To show another "
    "toolchain, list its folder under `read_only` in the [tools] table of Correx's config.toml."
)

# The programs that work, each with whether it can limit the size of a tmpfs.
_working: dict[str, bool] = {}


@dataclass(frozen=True)
class Status:
    mode: str
    # Why commands do not run in a sandbox; empty if they do.
    problem: str = ""

    @property
    def active(self) -> bool:
        return not self.problem


def status() -> Status:
    """Whether a sandbox really starts here: bubblewrap is often installed where namespaces are forbidden."""
    config = TOOLS.current()
    if config.sandbox == "off":
        return Status("off", "the config turns it off")
    if stand_ins.world:
        return Status(config.sandbox, "" if stand_ins.world.has_sandbox else "the case has none")
    found = system_program(config.bubblewrap)
    return Status(config.sandbox, _try(found) if found else "bubblewrap is not installed")


def program() -> str:
    name = TOOLS.current().bubblewrap
    return system_program(name) or name


def caps_tmp() -> bool:
    return _working.get(program(), False)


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
    view: Sequence[str] = (),
    writable: bool = True,
    also_visible: Sequence[Path] = (),
) -> Launch:
    """How to start `argv` in a workspace. In a sandbox, that is read-only unless `view` mounts it."""
    config, root = TOOLS.current(), Path(workspace.path)
    identity = {
        f"GIT_{role}_{part}": value
        for role in ("AUTHOR", "COMMITTER")
        for part, value in (("NAME", config.git_name), ("EMAIL", config.git_email))
    }
    env = bare_environment("PYENV_VERSION") | _NON_INTERACTIVE | _NO_BYTECODE | identity
    if not sandboxed:
        if "XDG_CONFIG_HOME" in os.environ:
            # Git finds its global files through this variable, which a command does not inherit.
            env |= git_settings.as_variables(git_settings.read(root / ".git"))
        return Launch(supervised(argv), root, env | config.env)
    env |= {"HOME": "/tmp", "TMPDIR": "/tmp"}
    # Git refuses another user's repository, and the global config that would permit it is hidden.
    env |= {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "safe.directory", "GIT_CONFIG_VALUE_0": str(root)}
    # Otherwise `git status` would rewrite the index, and conflict with whoever else does.
    env |= {"GIT_OPTIONAL_LOCKS": "0"}
    options = [*_ISOLATION, *(["--share-net"] if network else []), *_system_mounts()]
    borrowed = [Path(workspace.borrowed_objects)] if workspace.borrowed_objects else []
    borrowed += [objects.parent / "lfs/objects" for objects in borrowed]
    visible = _visible(*also_visible, *borrowed)
    for path in visible:
        options += ["--ro-bind-try", str(path), str(path)]
    hidden = _own_folders_under([*map(Path, _SYSTEM), *visible])
    for path in hidden:
        options += ["--tmpfs", str(path)]
    options += view or ["--ro-bind", str(root), str(root)]
    for path in (*hidden, *([] if writable else [root]), Path("/")):
        options += ["--remount-ro", str(path)]
    # Through sh, so that a missing program is exit status 127, as it is with no sandbox.
    command = ["/bin/sh", "-c", 'exec "$@"', "sh", *argv]
    return Launch([program(), *options, "--chdir", str(root), "--", *command], Path("/"), env | config.env)


def hidden_on_path() -> list[Path]:
    """The folders of PATH whose programs a sandboxed command cannot run."""
    shown = [*map(Path, _SYSTEM), *_visible()]
    folders = filter(os.path.isdir, toolchains.folders_of(_search_path()))
    return [folder for folder in folders if not any(map(folder.is_relative_to, shown))]


def shows(name: str) -> bool:
    """Whether a sandboxed command finds a program on PATH."""
    shown = [*map(Path, _SYSTEM), *TOOLS.current().read_only]
    found = (folder / name for folder in toolchains.folders_of(_search_path()))
    return any(os.access(path, os.X_OK) and any(map(path.is_relative_to, shown)) for path in found)


def _search_path() -> str:
    return (bare_environment() | TOOLS.current().env)["PATH"]


def _visible(*more: Path) -> list[Path]:
    """What to mount besides the system. One inside another is there already, and may be a link."""
    wanted = {*TOOLS.current().read_only, *toolchains.needed_by(_search_path()), *more}
    system = set(map(Path, _SYSTEM))
    return sorted(path for path in wanted - system if (wanted | system).isdisjoint(path.parents))


def _system_mounts() -> list[str]:
    options = ["--proc", "/proc", "--dev", "/dev"]
    # Files in these take memory, and so would any in /dev itself.
    for folder in ("/tmp", "/dev/shm"):
        options += [*(["--size", str(limits.tmp_size())] if caps_tmp() else []), "--tmpfs", folder]
    options += ["--remount-ro", "/dev"]
    # Under a server that runs as root, these would be writable with no capability at all.
    options += ["--remount-ro", "/proc"]
    for path in map(Path, _SYSTEM):
        if path.is_symlink():
            options += ["--symlink", str(path.readlink()), str(path)]
        else:
            options += ["--ro-bind-try", str(path), str(path)]
    for name in (*_FROM_ETC, *toolchains.settings_in_etc()):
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


def complaint_about(options: Sequence[str]) -> str:
    """What bubblewrap says if a sandbox with these further options does not start."""
    try:
        trial = subprocess.run(
            [program(), *_ISOLATION, *_system_mounts(), *options, "/bin/sh", "-c", ":"],
            env=bare_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            check=False,
        )
    except OSError as error:
        return f"it cannot start: {error.strerror}"
    return (trial.stderr.strip()[:300] or "it gave no reason") if trial.returncode else ""


def _try(found: str) -> str:
    """Why it does not work, if it does not. Only success is remembered, as a failure may pass."""
    if found in _working:
        return ""
    complaint = complaint_about(["--size", "4096", "--tmpfs", "/tmp"])
    has_size = "Unknown option" not in complaint
    if complaint := complaint if has_size else complaint_about([]):
        if "Unknown option" in complaint:
            return "bubblewrap is too old (install 0.11 or later)"
        return (
            f"bubblewrap does not work here ({complaint}; it needs user namespaces, "
            "which a container or AppArmor may forbid)"
        )
    _working[found] = has_size
    return ""
