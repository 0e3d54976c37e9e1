"""The git settings of the server's user that decide what is committed.

They are read as data, and only those listed here pass, so no credential or program comes with them.
"""

import json
import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sessions_app.tools.sandbox import processes

LARGEST_FILE = 100_000
SECONDS = 10

_VALUES = re.compile(r"core\.(autocrlf|eol|safecrlf|filemode)|filter\.[\w-]+\.required")
_LINKS_FOLLOWED = 40

# Git LFS installs its hooks whenever it runs, and a command may not change a repository's hooks.
_LFS = "git -c core.hooksPath=/tmp/.lfs-hooks lfs"
LFS_FILTER = {
    "filter.lfs.clean": f"{_LFS} clean -- %f",
    "filter.lfs.smudge": f"{_LFS} smudge -- %f",
    "filter.lfs.process": f"{_LFS} filter-process",
    "filter.lfs.required": "true",
}
# Takes the place of a filter whose program is not there. It passes a file only if that is unchanged.
_UNCHANGED_ONLY = (
    'f() { t=$(mktemp); cat > "$t"; git cat-file blob ":$1" 2>/dev/null | cmp -s - "$t" && cat "$t" || '
    '{ echo "$1 needs the git filter NAME, which is not installed in the sandbox." >&2; exit 1; }; }; f %f'
)


@dataclass(frozen=True)
class Settings:
    values: Mapping[str, str]
    # The global ignore and attributes files, by the keys that name them.
    files: Mapping[str, Path]

    @property
    def ignore(self) -> bytes:
        return _content(self.files["core.excludesfile"])

    @property
    def attributes(self) -> bytes:
        return _content(self.files["core.attributesfile"])


def read(git_folder: Path, *, with_its_own: bool = False) -> Settings:
    """The settings for one repository. `with_its_own` adds those in the repository's own config."""
    home = Path(os.environ.get("HOME", "/"))
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config") / "git"
    personal = os.environ.get("GIT_CONFIG_GLOBAL")
    configs = [Path(os.environ.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig"))]
    configs += [Path(personal)] if personal else [folder / "config", home / ".gitconfig"]
    configs += [git_folder / "config"] if with_its_own else []
    files = {"core.excludesfile": folder / "ignore", "core.attributesfile": folder / "attributes"}
    values = {}
    for origin, key, value in _entries(list(filter(os.path.isfile, configs)), git_folder):
        if _VALUES.fullmatch(key):
            values[key] = value
        elif key in files and not _is_an_agents(origin):
            files[key] = home / value[2:] if value.startswith("~/") else git_folder.parent / value
    return Settings(values, files)


def for_sandbox(settings: Settings, *, has_lfs: bool) -> dict[str, str]:
    """A required filter never just goes missing, or git would commit a large file raw or a secret plain."""
    values = {**settings.values, "filter.lfs.required": "true"}
    for key, value in list(values.items()):
        if key.startswith("filter.") and value.lower() in ("true", "yes", "on", "1"):
            name = key.split(".")[1]
            values[f"filter.{name}.clean"] = _UNCHANGED_ONLY.replace("NAME", name)
            values[f"filter.{name}.smudge"] = "cat"
    return values | (LFS_FILTER if has_lfs else {})


def as_variables(settings: Settings) -> dict[str, str]:
    env = {"GIT_CONFIG_COUNT": str(len(settings.files))}
    for number, (key, path) in enumerate(settings.files.items()):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": str(path)}
    return env


def as_config(values: Mapping[str, str]) -> str:
    lines = []
    for key, value in values.items():
        section, *middle, name = key.split(".")
        heading = " ".join([section, *map(_quoted, middle)])
        lines.append(f"[{heading}]\n\t{name} = {_quoted(value)}\n")
    return "".join(lines)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _entries(configs: list[Path], git_folder: Path) -> Iterator[tuple[Path, str, str]]:
    """Each setting with the file that it is in. The repository is named only so that `includeIf` works."""
    if not configs or not (git := processes.system_program("git")):
        return
    including = "".join(as_config({"include.path": str(path)}) for path in configs)
    for repository in (git_folder, os.devnull):
        with suppress(subprocess.SubprocessError, OSError):
            listed = subprocess.run(
                [git, "config", "--includes", "--file", "-", "--list", "--show-origin", "-z"],
                input=os.fsencode(including),
                cwd="/",
                env=processes.bare_environment() | {"GIT_DIR": str(repository)},
                capture_output=True,
                timeout=SECONDS,
                check=True,
            )
            fields = os.fsdecode(listed.stdout).split("\0")
            for origin, entry in zip(fields[::2], fields[1::2], strict=False):
                key, has_value, value = entry.partition("\n")
                yield Path(origin.removeprefix("file:")), key, value if has_value else "true"
            return


def _content(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file() and not _has_an_agents_link(path):
            with path.open("rb") as file:
                return file.read(LARGEST_FILE)
    return b""


def _is_an_agents(path: Path) -> bool:
    # Making a workspace needs these settings, so the import has to wait.
    from sessions_app import workspaces

    return workspaces.is_open_to_agents(path)


def _has_an_agents_link(path: Path, left: int = _LINKS_FOLLOWED) -> bool:
    """Dotfiles often live in a repository, where an agent could put a link to any file of the server's."""
    for link in filter(Path.is_symlink, (path, *path.parents)):
        folder = link.parent.resolve()
        if not left or _is_an_agents(folder) or _has_an_agents_link(folder / link.readlink(), left - 1):
            return True
    return False
