"""Reading and replacing whole files."""

import codecs
import hashlib
import os
import re
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from sessions_app.tools.base import ToolError
from sessions_app.tools.files.paths import explained, open_file, open_folder
from sessions_app.tools.output import spelled_out

LARGEST_FILE = 16 * 2**20

_LINE = re.compile(r".*\n|.+")


@dataclass(frozen=True)
class Style:
    """How a text file is saved. Tools work on text with neither a BOM nor CRLF, and put both back."""

    bom: bool = False
    crlf: bool = False

    @classmethod
    def of(cls, content: bytes) -> "Style":
        return cls(content.startswith(codecs.BOM_UTF8), 0 < content.count(b"\r\n") == content.count(b"\n"))

    def plain(self, text: str) -> str:
        return text.replace("\r\n", "\n") if self.crlf else text

    def encode(self, text: str) -> bytes:
        saved = self.plain(text).replace("\n", "\r\n") if self.crlf else text
        return saved.removeprefix("\ufeff").encode("utf-8-sig") if self.bom else saved.encode()


def sha256(content: bytes | None) -> str | None:
    return None if content is None else hashlib.sha256(content).hexdigest()


def is_binary(content: bytes) -> bool:
    return b"\0" in content[:8000]


def as_text(content: bytes) -> str:
    """A file's text to look at, with any byte that is not UTF-8 spelled out."""
    return spelled_out(decoded(content))


def decoded(content: bytes) -> str:
    """A file's text to compare, with any byte that is not UTF-8 kept as a surrogate."""
    return Style.of(content).plain(content.decode("utf-8-sig", "surrogateescape"))


def lines(text: str) -> Iterator[str]:
    """Lines with their ends. Unlike `str.splitlines`, it numbers them as editors and git do."""
    return (found[0] for found in _LINE.finditer(text))


def fitting(items: Iterable[str], room: int) -> list[str]:
    """As many whole items as fit, and at least one, so that paging always advances."""
    page: list[str] = []
    for item in items:
        room -= len(item)
        if room < 0 and page:
            break
        page.append(item)
    return page


def read_bytes(root: Path, path: str) -> bytes:
    with explained(path):
        return _read(root, path)


def read_if_present(root: Path, path: str) -> bytes | None:
    with explained(path), suppress(FileNotFoundError):
        return _read(root, path)
    return None


def require_text(content: bytes, path: str) -> str:
    """A file's exact text. No other encoding is guessed, since a wrong guess would be written back."""
    if is_binary(content):
        raise ToolError(
            f"{path} is not UTF-8 text: it is binary or UTF-16 ({len(content):,} bytes). "
            "Use shell to examine or convert it."
        )
    try:
        content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ToolError(
            f"{path} is not UTF-8 text: line {line:,} has the byte 0x{content[error.start]:02X}, so it is in "
            "another encoding, such as Latin-1. Use shell to examine it, or to convert it with iconv."
        ) from error
    return as_text(content)


def replace(root: Path, path: str, content: bytes, *, new_mode: int = 0o666) -> None:
    """Write in one step, so that a crash leaves the old file or the new one. An old file's mode is kept."""
    place = PurePosixPath(path)
    draft = f".correx-{uuid.uuid4().hex}"
    with explained(path), open_folder(root, place.parent, create=True) as folder:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, new_mode, dir_fd=folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                with suppress(FileNotFoundError):
                    _take_after(descriptor, os.stat(place.name, dir_fd=folder, follow_symlinks=False))
                file.write(content)
                file.flush()
                os.fsync(descriptor)
            os.replace(draft, place.name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            os.unlink(draft, dir_fd=folder)
            raise
        os.fsync(folder)


def _take_after(descriptor: int, old: os.stat_result) -> None:
    with suppress(PermissionError):
        os.fchown(descriptor, old.st_uid, old.st_gid)
    # As the kernel does on a write, setuid and setgid are dropped.
    os.fchmod(descriptor, stat.S_IMODE(old.st_mode) & 0o777)


def _read(root: Path, path: str) -> bytes:
    with open_file(root, path) as file:
        size = os.fstat(file.fileno()).st_size
        if size > LARGEST_FILE:
            raise ToolError(
                f"{path} is too large for the file tools: {size:,} bytes, and the limit is "
                f"{LARGEST_FILE:,}. Use shell with head, tail or grep."
            )
        return file.read(size)
