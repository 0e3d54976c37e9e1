"""Keeping file access inside the workspace."""

import errno
import os
import stat
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path, PurePosixPath
from typing import Annotated

from pydantic import Field

from sessions_app.tools.base import InvalidArguments, Outdated, ToolError

PathArgument = Annotated[
    str, Field(min_length=1, max_length=1000, description="Relative to the workspace, such as src/app.py")
]

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def resolve(root: Path, given: str) -> str:
    """`given` relative to the workspace, with links and `..` resolved."""
    if "\0" in given:
        raise InvalidArguments("A path cannot contain a NUL character.")
    real = Path(os.path.realpath(_as_stored(root / given)))
    if not real.is_relative_to(root):
        raise InvalidArguments(f"{given} is outside the workspace. Use a path inside it, such as src/app.py.")
    return real.relative_to(root).as_posix()


def _as_stored(path: Path) -> Path:
    """A name such as `menü` has two spellings that look the same. If only the other exists, it is meant."""
    if str(path).isascii():
        return path
    found = Path(path.anchor)
    for part in path.parts[1:]:
        if not os.path.lexists(found / part):
            wanted = unicodedata.normalize("NFC", part)
            with suppress(OSError), os.scandir(found) as entries:
                alike = [
                    entry.name for entry in entries if unicodedata.normalize("NFC", entry.name) == wanted
                ]
                found /= min(alike, default=part)
                continue
        found /= part
    return found


def resolve_again(root: Path, given: str, judged: tuple[str, ...]) -> str:
    """Resolve a path, and refuse one that no longer leads where it did when the call was judged."""
    path = resolve(root, given)
    if (path,) != judged:
        raise Outdated(f"Where {given} leads")
    return path


def shown(name: str) -> str:
    """A file's name as text, with bytes that are not UTF-8 spelled out."""
    return os.fsencode(name).decode(errors="backslashreplace")


@contextmanager
def open_folder(root: Path, path: str | PurePosixPath, *, create: bool = False) -> Iterator[int]:
    """A descriptor of a resolved folder.

    No link is followed on the way, so a command that swaps one in after `resolve` gains nothing.
    """
    folder = os.open(root, _FOLDER)
    try:
        for part in PurePosixPath(path).parts:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=folder)
            parent, folder = folder, os.open(part, _FOLDER, dir_fd=folder)
            os.close(parent)
        yield folder
    finally:
        os.close(folder)


def open_file(root: Path, path: str) -> BufferedReader:
    """A resolved, regular file, for reading."""
    place = PurePosixPath(path)
    with open_folder(root, place.parent) as folder:
        # Without O_NONBLOCK, opening a named pipe waits for a writer.
        descriptor = os.open(place.name or ".", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    mode = os.fstat(descriptor).st_mode
    if not stat.S_ISREG(mode):
        os.close(descriptor)
        if stat.S_ISDIR(mode):
            raise OSError(errno.EISDIR, "It is a folder; list_dir shows what it holds")
        raise OSError(errno.EINVAL, "It is not a regular file")
    return os.fdopen(descriptor, "rb")


@contextmanager
def explained(path: str) -> Iterator[None]:
    """Turn the system's errors about `path` into ones that a model can act on."""
    try:
        yield
    except FileNotFoundError as error:
        raise ToolError(f"{path} does not exist. Use list_dir or search to find the right path.") from error
    except OSError as error:
        raise ToolError(f"Cannot use {path}. {error.strerror}.") from error
