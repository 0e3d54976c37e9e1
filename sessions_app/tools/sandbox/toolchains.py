"""What the sandbox must show for the machine's toolchains to run.

A command keeps the server's PATH. Were its Python installations hidden, `python3` would silently be the
system's instead.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from sessions_app import workspaces

# Never the whole folder: an environment can be made in a project's root, or in a home folder.
_OF_PYTHON = ("bin", "lib", "lib64", "include", "pyvenv.cfg")
_OF_PYENV = ("shims", "bin", "libexec", "plugins", "pyenv.d", "versions", "version")
_BASE = re.compile(r"^home *= *(/.*?)\s*$", re.MULTILINE)
# Distributions move these out of /usr and link to them. Files that may hold a credential, such as Maven's
# settings.xml, npmrc and jmxremote.password, are left out.
_IN_ETC = (
    *("java*/security", "java*/jfr", "java*/*.properties", "java*/*.cfg", "java*/*/management.properties"),
    *("java/*/*/lib", "java/*/*/conf/security", "java/*/*/conf/*.properties", "pki/java", "crypto-policies"),
    *("maven/m2.conf", "maven/logging", "groovy", "python3*/sitecustomize.py", "perl/Net", "mono"),
    *("php/*/mods-available", "php/*/cli", "R/Makeconf", "R/Renviron", "R/ldpaths", "R/repositories"),
    *("ghc*", "ocamlfind.conf", "texmf", "ImageMagick-*", "xml", "sgml", "groff", "magic", "locale.alias"),
    *("timezone", "debian_version"),
)


def settings_in_etc() -> list[str]:
    return _found_in_etc(Path("/etc").stat().st_mtime_ns)


@lru_cache(maxsize=1)
def _found_in_etc(changed_at: int) -> list[str]:
    return sorted({str(path.relative_to("/etc")) for name in _IN_ETC for path in Path("/etc").glob(name)})


def folders_of(search_path: str) -> list[Path]:
    return [Path(entry) for entry in dict.fromkeys(search_path.split(os.pathsep)) if entry.startswith("/")]


def needed_by(search_path: str) -> Iterator[Path]:
    """What must be readable for them to run. Some of these paths do not exist."""
    for folder in folders_of(search_path):
        with suppress(OSError):
            yield from _installation_of(folder)
            yield from _base_of(folder)


def _installation_of(folder: Path) -> Iterator[Path]:
    top = folder.parent
    if folder.name == "shims" and (top / "versions").is_dir():
        parts: tuple[str, ...] = _OF_PYENV
    elif folder.name == "bin" and ((top / "pyvenv.cfg").is_file() or any(top.glob("lib/python3*/os.py"))):
        parts = _OF_PYTHON
    else:
        return
    # There, an agent could put a link to any folder in the place of `lib`.
    if not workspaces.is_open_to_agents(top):
        yield from (place / part for place in (top, top.resolve()) for part in parts)


def _base_of(folder: Path) -> Iterator[Path]:
    """A virtual environment runs on the interpreter that it was made from."""
    about = folder.parent / "pyvenv.cfg"
    if about.is_file() and not workspaces.is_open_to_agents(about):
        for home in _BASE.findall(about.read_text(errors="replace")):
            yield from _installation_of(Path(home))
        yield from _installation_of(Path(os.path.realpath(folder / "python")).parent)
